"""Responses streams on which the fuzzer found the checker and the decoder at odds."""

import pytest

from streamkeel.lab.frames import Think, responses_events
from streamkeel.lab.replay_run import Replay
from streamkeel.lab.responses_frames import numbered


@pytest.mark.parametrize("index", [None, 0, 9])
@pytest.mark.parametrize("kind", ["output_text.delta", "output_item.done"])
async def test_an_event_with_a_wrong_index_is_known_by_its_id(
    autojump_clock, kind, index
):
    events = responses_events([Think("Hm."), "One", " two", " three."])
    *_, last = (event for event in events if event["type"] == f"response.{kind}")
    last["output_index"] = index
    result = await Replay("responses", b"".join(numbered(events))).run()
    assert (result.violations, result.seen.text) == ([], "One two three.")
