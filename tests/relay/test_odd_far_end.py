"""A far end that is not what the near end takes it for."""

import json

import pytest
from relay.pair import FAR_KEY, NEAR

from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import Play
from streamkeel.routing.config import Config

MARKED = {"x-streamkeel-relay": "1", "x-streamkeel-reply": "0"}
CALL = {"step": "call", "id": "a", "name": "read", "arguments": "{}"}


def near_end(script, more=""):
    return open_rig(Config(settings.parse(NEAR + more), {"FAR_KEY": FAR_KEY}), script)


def log_of(*steps):
    lines = [{"status": 200, "headers": []}, *steps]
    log = "".join(json.dumps(line) + "\n" for line in lines) + "\4"
    return lambda request: Play([log.encode()], headers=MARKED)


@pytest.mark.parametrize(
    "odd", [{"arguments": '{"pa'}, {"arguments": "[]"}, {"name": ""}], ids=str
)
async def test_a_call_that_is_not_whole_reaches_no_client(autojump_clock, odd):
    async with near_end(log_of("One.", CALL | odd), "[recovery]\nattempts = 0") as rig:
        seen = await rig.send(question())
    assert violations(seen, model="claude-test") == []
    assert [block["type"] for block in seen.blocks] == ["text"]


async def test_an_error_that_quotes_the_path_gives_no_id_away(autojump_clock, tmp_path):
    def quoting(request):
        return Play([f"Access to {request.path} is denied".encode()], status=403)

    async with near_end(quoting, f"[recording]\ndirectory = '{tmp_path}'") as rig:
        seen = await rig.send(question())
    reply_id = rig.upstream.requests[0].path.rpartition("/")[2].encode()
    [recording] = tmp_path.iterdir()
    assert b"is denied" in seen.body
    assert reply_id not in seen.body + recording.read_bytes()
