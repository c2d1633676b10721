"""The load check's judge, on replies of the real gateway, sound and spoilt."""

import sys
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

if sys.platform != "linux":
    pytest.skip("the load checks read /proc", allow_module_level=True)

from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import exchange
from streamkeel.lab.faults import Fault
from streamkeel.lab.rig import config_for, open_rig
from tools.load import descriptors, mixed, streams
from tools.load.case import Case
from tools.load.provider import Model


async def reply_to(case):
    async with open_rig(config_for(case.dialect), Model()) as rig:
        return await exchange(rig.connect(), case.request())


def test_each_check_can_be_imported():
    assert all(callable(each.check) for each in (descriptors, mixed, streams))


@pytest.mark.parametrize("protocol", CALLERS)
async def test_a_lost_or_foreign_word_shows(autojump_clock, protocol):
    case = Case(7, 30, protocol, thinks=True, calls=True, faults=(Fault.EOF,))
    seen = await reply_to(case)
    assert case.judge(seen, must_be_whole=True) == ("whole", [])

    foreign = replace(seen, chunks=[(0, seen.body.replace(b"s7v0w3", b"s8v0w3"))])
    assert case.judge(foreign, must_be_whole=False)[0] == "wrong"
    assert changed(case, words=31).judge(seen, must_be_whole=False)[0] == "wrong"


@pytest.mark.parametrize("protocol", CALLERS)
async def test_a_cut_passes_only_where_it_must_be(autojump_clock, protocol):
    case = Case(7, 30, protocol, faults=(Fault.EOF,), then_status=500)
    seen = await reply_to(case)
    assert case.judge(seen, must_be_whole=False) == ("cut", [])
    assert case.judge(seen, must_be_whole=True)[0] == "wrong"
