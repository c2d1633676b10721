"""Background mode, on a provider that writes on whether or not anybody reads."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs, urlsplit

import pytest
import trio
from core.helpers import gateway, goes_on_with
from frontends.responses_talk import ask, gist
from plays import error, says

from streamkeel.lab import client
from streamkeel.lab import responses_frames as write
from streamkeel.lab.callers.responses import response_of
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faults import Fault, broken, paced
from streamkeel.lab.frames import Call, Think, error_frame, responses_events
from streamkeel.lab.model import words_of
from streamkeel.lab.upstream import Play, json_play
from streamkeel.protocols.responses.background import BackgroundTether

ON = "background = true"
ANSWER = "Row row row your boat, gently gently down the stream, and so on: 龙骨 🌊."
CALL = Call("read", {"path": "a"})
JOB = f"/responses/{write.RESPONSE_ID}"


def job_frames(*items):
    _, *rest = responses_events(items)
    return write.numbered(
        [write.lifecycle("created", "queued", background=True), *rest]
    )


FRAMES = job_frames(Think("Hm, "), Think("hm."), *words_of(ANSWER), CALL)
IN_TEXT = len(b"".join(FRAMES[:20])) + 9


@dataclass
class Jobs:
    """Each connection in turn breaks after so many bytes, or gets another play."""

    breaks: list
    fault: Fault = Fault.RESET
    frames: list = field(default_factory=lambda: FRAMES)
    heeds_cursor: bool = True

    def __call__(self, request):
        if request.path.endswith("/cancel"):
            return json_play(200, {"status": "cancelled"})
        frames = self.frames
        if (query := parse_qs(urlsplit(request.path).query)) and self.heeds_cursor:
            assert query["stream"] == ["true"]
            frames = frames[int(query["starting_after"][0]) + 1 :]
        if not self.breaks:
            return Play(frames)
        at = self.breaks.pop(0)
        if isinstance(at, int):
            return broken("responses", frames, self.fault, at)
        return at if isinstance(at, Play) else at(request)


def paths(rig):
    return [request.path.partition("?")[0] for request in rig.upstream.requests]


async def asked(script, more=ON, **fields):
    async with gateway("responses", script, more=more) as rig:
        seen = await rig.send(question(**fields))
    assert violations(seen, model=question()["model"]) == []
    return seen, rig


def is_whole(seen):
    thinking, text, call = seen.blocks
    said = thinking["thinking"], text["text"], call["input"]
    return said == ("Hm, hm.", ANSWER, CALL.arguments)


async def test_it_is_off_unless_it_is_set(autojump_clock):
    for more, sent in (("", None), (ON, True)):
        seen, rig = await asked(Jobs([]), more)
        [request] = rig.upstream.requests
        assert (request.body.get("background"), request.body["store"]) == (sent, False)
        assert is_whole(seen)


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.EOF, Fault.STALL, Fault.GARBAGE])
async def test_a_cut_anywhere_loses_and_repeats_nothing(fault, autojump_clock):
    for at in range(len(FRAMES[0]), len(b"".join(FRAMES)) - 2, 97):
        seen, rig = await asked(Jobs([at], fault))
        assert is_whole(seen), at
        assert paths(rig) == ["/responses", JOB], at
        assert "c2lnbmF0dXJl" in seen.blocks[0]["signature"]


async def test_a_responses_client_notices_no_cut_and_no_background(autojump_clock):
    for count in range(1, len(FRAMES)):
        cut = Play(FRAMES[:count], "reset")
        async with gateway("responses", Jobs([cut]), more=ON) as rig:
            seen = await ask(rig)
        assert (gist(seen).text, len(gist(seen).calls)) == (ANSWER, 1)
        assert response_of(seen)["background"] is False
        assert paths(rig) == ["/responses", JOB]


async def test_any_number_of_cuts_uses_no_attempt(autojump_clock):
    more = f"{ON}\n[recovery]\nattempts = 0"
    seen, rig = await asked(Jobs([400] * 15), more)
    assert is_whole(seen)
    assert paths(rig) == ["/responses", *[JOB] * 15]
    assert len({r.headers["authorization"] for r in rig.upstream.requests}) == 1


async def test_events_that_come_again_are_dropped(autojump_clock):
    seen, _ = await asked(Jobs([IN_TEXT], heeds_cursor=False))
    assert is_whole(seen)


async def test_a_passing_error_is_waited_out(autojump_clock):
    seen, rig = await asked(Jobs([IN_TEXT, error(503), error(429)]))
    assert is_whole(seen)
    assert paths(rig) == ["/responses", JOB, JOB, JOB]


@pytest.mark.parametrize(
    "answer", [error(404), error(400, "Too old to stream."), json_play(200, {})]
)
async def test_a_forgotten_reply_is_resumed_as_any_other(answer, autojump_clock):
    seen, rig = await asked(Jobs([IN_TEXT, answer, goes_on_with(ANSWER)]))
    assert seen.text == ANSWER
    assert paths(rig) == ["/responses", JOB, "/responses"]


async def test_a_frame_that_is_always_broken_is_not_asked_for_for_ever(autojump_clock):
    bad = Play([b"data: {no\n\n"])
    seen, rig = await asked(Jobs([IN_TEXT, bad, bad, bad, goes_on_with(ANSWER)]))
    assert seen.text == ANSWER
    assert paths(rig) == ["/responses", JOB, JOB, JOB, f"{JOB}/cancel", "/responses"]


async def test_an_attempt_that_is_given_up_is_cancelled(autojump_clock):
    failing = Play([*FRAMES[:3], error_frame("responses")], "stall")
    seen, rig = await asked(Jobs([failing]))
    assert seen.text == ANSWER
    assert paths(rig) == ["/responses", f"{JOB}/cancel", "/responses"]


async def test_a_reply_that_meets_a_stop_sequence_is_cancelled(autojump_clock):
    seen, rig = await asked(Jobs([Play(paced(FRAMES, 1))]), stop_sequences=[" boat"])
    assert seen.text == "Row row row your"
    assert paths(rig) == ["/responses", f"{JOB}/cancel"]


async def test_a_client_that_leaves_cancels_the_reply(autojump_clock):
    async with gateway("responses", Jobs([Play(FRAMES[:9], "stall")]), more=ON) as rig:
        with trio.move_on_after(5), rig.connect() as sock:
            await client.exchange(sock, client.request_bytes(question()))
        await trio.sleep(10)
    assert paths(rig) == ["/responses", f"{JOB}/cancel"]


async def test_a_server_that_ignores_it_is_read_as_usual(autojump_clock):
    seen, rig = await asked(says(*words_of(ANSWER), every=70))
    assert (seen.text, paths(rig)) == (ANSWER, ["/responses"])


async def test_a_server_that_answers_with_a_document_is_read_too(autojump_clock):
    document = responses_events([ANSWER])[-1]["response"]
    seen, rig = await asked(json_play(200, document))
    assert (seen.text, paths(rig)) == (ANSWER, ["/responses"])


async def test_a_server_that_rejects_it_is_asked_without(autojump_clock):
    refusal = error(400, "Unsupported parameter: 'background'.")
    seen, rig = await asked(Jobs([refusal]))
    first, second = (request.body for request in rig.upstream.requests)
    assert first == {**second, "background": True} != second
    assert is_whole(seen)


def test_an_id_that_is_no_part_of_a_path_is_never_asked_for():
    tether = BackgroundTether()
    tether.answered(200, [])
    created = write.lifecycle("created", "queued", background=True, id="../files")
    [frame] = write.numbered([created])
    assert tether.take(frame[:9]) + tether.take(frame[9:]) == frame
    assert (tether.rejoin(), tether.farewell()) == (None, None)


async def test_the_recorded_reattachment(recorded_streams, autojump_clock):
    first, second = (
        (recorded_streams / f"responses/{name}.sse").read_bytes()
        for name in ("background", "background_resumed")
    )
    for at in range(first.index(b"\n\n") + 2, len(first) - 2, 211):
        seen, rig = await asked(Jobs([Play([first[:at]], "reset"), Play([second])]))
        assert seen.text == "2 + 2 equals 4.", at
        _, again = rig.upstream.requests
        whole_frames = first[:at].count(b"\n\n")
        assert again.path.startswith("/responses/resp_0850765c")
        assert again.path.endswith(f"?stream=true&starting_after={whole_frames - 1}")


async def test_a_reattachment_that_gets_no_answer_is_tried_again(autojump_clock):
    seen, rig = await asked(Jobs([IN_TEXT, Play(status=None, ending="stall")]))
    assert is_whole(seen)
    assert paths(rig) == ["/responses", JOB, JOB]


async def test_events_with_no_number_are_never_asked_for_again(autojump_clock):
    """There is no cursor past them, so they would come twice."""
    frames = [
        re.sub(rb',"sequence_number":\d+', b"", frame) if b".delta" in frame else frame
        for frame in FRAMES
    ]
    cut = Play(frames[:20], "reset")
    seen, rig = await asked(Jobs([cut, goes_on_with(ANSWER)], frames=frames))
    assert seen.text == ANSWER
    assert paths(rig) == ["/responses", f"{JOB}/cancel", "/responses"]


@pytest.mark.parametrize("nothing", [error(500), Play([]), Play([b": wait\n\n"])])
async def test_a_reply_that_cannot_be_had_is_soon_given_up(nothing, autojump_clock):
    def upstream(request):
        if request.path != "/responses":
            return nothing
        return next(replies)(request)

    replies = iter([Jobs([IN_TEXT]), goes_on_with(ANSWER)])
    seen, rig = await asked(upstream)
    assert seen.text == ANSWER
    assert paths(rig).count(JOB) == 60 and trio.current_time() < 70
