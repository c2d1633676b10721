"""Gemini replies to a Gemini client that the fuzzer found."""

import pytest

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.frames import gemini_chunk
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn


async def test_an_odd_part_or_count_spoils_neither_this_turn_nor_the_next(
    autojump_clock,
):
    counts = {"promptTokenCount": 9, "thoughtsTokenCount": "many"}
    odd = gemini_chunk({"executableCode": "1"}, counts)
    last = gemini_chunk({"text": "So."}, counts, {"finishReason": "STOP"})
    posted = GEMINI_CALLER.ask(Question())
    async with open_rig(config_for("gemini"), in_turn(Play([odd, last]))) as rig:
        for _ in range(2):
            seen = await rig.send(posted.body, path=posted.path)
            assert (seen.status, GEMINI_CALLER.violations(seen)) == (200, [])
            posted = GEMINI_CALLER.follow_up(posted, seen, "More.")


@pytest.mark.parametrize(
    "part",
    [
        {"text": "So.", "inline_data": "1"},
        {"fileData": {}},
        {"function_call": {"name": "read"}},
    ],
    ids=str,
)
async def test_a_part_that_could_not_come_back_is_asked_for_again(autojump_clock, part):
    stop = {"finishReason": "STOP"}
    replies = [Play([gemini_chunk(p, {}, stop)]) for p in (part, {"text": "Two."})]
    posted = GEMINI_CALLER.ask(Question())
    async with open_rig(config_for("gemini"), in_turn(*replies)) as rig:
        seen = await rig.send(posted.body, path=posted.path)
    assert GEMINI_CALLER.gist(seen).text == "Two."


@pytest.mark.parametrize(
    ("late", "reason"),
    [
        (b'{"candidates": [{"finishReason": ""}]}', "STOP"),
        (b'{"candidates": [{"finishReason": null, "safetyRatings": null}]}', "STOP"),
        (b'{"promptFeedback": {"blockReason": "OTHER"}}', "SAFETY"),
    ],
)
async def test_the_client_gets_the_ending_that_we_read(autojump_clock, late, reason):
    ending = {"finishReason": "STOP", "safetyRatings": [{"category": "ANY"}]}
    play = Play([gemini_chunk({"text": "So."}, {}, ending), b"data: %b\r\n\r\n" % late])
    posted = GEMINI_CALLER.ask(Question())
    async with open_rig(config_for("gemini"), in_turn(play)) as rig:
        seen = await rig.send(posted.body, path=posted.path)
    assert GEMINI_CALLER.violations(seen) == []
    assert b'"finishReason":"%b"' % reason.encode() in seen.body
    assert b'"category":"ANY"' in seen.body
