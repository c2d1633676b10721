"""The checker must reject a stream that breaks any one rule."""

import json

import pytest
from core.helpers import cut_after, gateway
from frontends.responses_talk import READ, ask, request
from plays import NO_RECOVERY, error, says

from streamkeel.lab.callers.responses import RESPONSES_CALLER
from streamkeel.lab.client import Seen
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.responses_frames import numbered

HEALTHY = says(Think("Hm."), "Let me ", "look.", Call("read", {"path": "x"}))
CUT = cut_after("Half")


def without(kind):
    def bend(body):
        lines = [line[5:] for line in body.splitlines() if line.startswith(b"data:")]
        events = map(json.loads, lines)
        return b"".join(numbered(e for e in events if e["type"] != f"response.{kind}"))

    return bend


def swapped(old, new, count=-1):
    return lambda body: body.replace(old, new, count)


BROKEN = [
    (HEALTHY, without("created"), "does not begin"),
    (HEALTHY, without("completed"), "its one ending"),
    (HEALTHY, without("output_item.done"), "left open"),
    (HEALTHY, without("output_item.added"), "was not open"),
    (HEALTHY, without("output_text.delta"), "differs from its deltas"),
    (HEALTHY, lambda body: body[:-1], "torn"),
    (HEALTHY, lambda body: b": keepalive\n\n" + body, "no named event"),
    (HEALTHY, swapped(b'"sequence_number":3}', b'"sequence_number":2}'), "numbered"),
    (HEALTHY, swapped(b'"output_index":1', b'"output_index":0'), "output_index"),
    (HEALTHY, swapped(b'"id":"resp_', b'"id":"other_', 1), "changed its id"),
    (HEALTHY, swapped(b'_content":"', b'_content":"","x":"'), "not signed"),
    (HEALTHY, swapped(b'x\\"}', b"x"), "malformed"),
    (HEALTHY, swapped(b'"total_tokens":', b'"total_tokens":9'), "add up"),
    (CUT, swapped(b"failed", b"completed"), "passed off as completed"),
    (CUT, swapped(b'"server_error"', b"null"), "its cause"),
    (error(401), swapped(b'"type"', b'"kind"'), "malformed"),
]


def like(seen, chunks):
    return Seen(seen.status, seen.headers, 0, chunks, complete=True, closed=True)


@pytest.mark.parametrize(("play", "bend", "words"), BROKEN)
async def test_a_broken_reply_is_caught(autojump_clock, play, bend, words):
    async with gateway("anthropic", play, more=NO_RECOVERY) as rig:
        seen = await ask(rig, request(tools=[READ]))

    assert words in str(RESPONSES_CALLER.violations(like(seen, [(0, bend(seen.body))])))


async def test_a_silence_or_an_abort_is_caught(autojump_clock):
    async with gateway("anthropic", HEALTHY) as rig:
        seen = await ask(rig)

    assert "silence" in str(RESPONSES_CALLER.violations(like(seen, [(9, seen.body)])))
    seen.complete = False
    assert "did not end" in str(RESPONSES_CALLER.violations(seen))
