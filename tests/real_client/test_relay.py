"""Claude Code over a relay pair whose link is cut every second."""

import pytest

from rig.claude import VERSIONS, Claude
from rig.processes import upstream
from rig.relay import real_pair
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call
from streamkeel.lab.rig import settings_for
from streamkeel.lab.slow_model import DONE, SlowModel

pytestmark = pytest.mark.real_client

FILE = "".join(f'line {number}: "größe"\t\\ ⛵\n' for number in range(4000))


@pytest.mark.parametrize("dialect", ["gemini", "anthropic"])
async def test_long_thinking_and_a_large_write_cost_one_request(tmp_path, dialect):
    claude = Claude(VERSIONS[-1], tmp_path)
    path = claude.folder / "large.txt"
    call = Call("Write", {"file_path": str(path), "content": FILE})
    model = SlowModel(
        4, "I will write it.", call=call, call_seconds=3, heeds_effort=False
    )
    with upstream(model) as provider:
        settings = settings_for(provider.url, dialect)
        with real_pair(tmp_path, settings, lambda: Mishap(seconds=1)) as ends:
            outcome = await claude.ask(ends.near.url, "Work.")
    assert (outcome.status, outcome.answer) == (0, DONE)
    assert path.read_bytes() == FILE.encode()
    assert len(ends.link.deaths) >= 5
    assert len(provider.requests) == 2  # the second brings the tool's result
    assert "[streamkeel" not in str(outcome.events)
