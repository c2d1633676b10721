"""Streams that the fuzzer found, for a client of another protocol."""

import pytest

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.frames import Think, frames
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn

THINKING_TO_A_SEQUENCE = b"".join(frames("anthropic", [Think("Hm.")])).replace(
    b"end_turn", b"stop_sequence"
)


async def gist_of(protocol, dialect, *bodies, **fields):
    path, headers, body = CALLERS[protocol].ask(Question(tools={"read": {}}))
    upstream = in_turn(*(Play([each]) for each in bodies))
    async with open_rig(config_for(dialect), upstream) as rig:
        seen = await rig.send(body | fields, path=path, headers=headers)
    assert CALLERS[protocol].violations(seen) == []
    return CALLERS[protocol].gist(seen)


@pytest.mark.parametrize("protocol", CALLERS)
async def test_a_stop_sequence_that_nobody_set_excuses_no_empty_reply(
    protocol, autojump_clock
):
    answer = b"".join(frames("anthropic", ["One."]))
    gist = await gist_of(protocol, "anthropic", THINKING_TO_A_SEQUENCE, answer)
    assert (gist.text, gist.ending) == ("One.", "end")


async def test_the_clients_own_stop_sequence_does(autojump_clock):
    answer = b"".join(frames("anthropic", ["One."]))
    gist = await gist_of(
        "openai", "anthropic", THINKING_TO_A_SEQUENCE, answer, stop=["END"]
    )
    assert (gist.thinking, gist.text, gist.ending) == ("Hm.", "", "end")
