"""When the far end no longer has the reply, or the client no longer wants it."""

import itertools
from contextlib import closing

import pytest
import trio
from core.helpers import cut_after, goes_on_with
from plays import DIALECTS, error, says
from relay.pair import OUTAGE, in_order, open_pair

from streamkeel.core import marks
from streamkeel.core.notes import INTRODUCTION
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import question, read_response, request_bytes
from streamkeel.lab.contract import violations
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.model import turns, words_of
from streamkeel.net.wire import Wire

ANSWER = " ".join(f"word{number}" for number in range(200))
SLOWLY = says(*words_of(ANSWER), every=1)
OTHER = "Quite another answer, which shares no words with the first one at all."
TOOLS = [{"name": "Write", "input_schema": {"type": "object"}}]


def half_of_the_rest(request):
    play = goes_on_with(ANSWER)(request)
    return type(play)(play.steps[:60], "reset")


def falls_silent():
    """A link that works for its first 3 s."""
    if trio.current_time():
        return Mishap("silence", bytes_up=0)
    return Mishap("silence", seconds=3)


@pytest.mark.parametrize("down_for", [0, 60])
async def test_after_a_restart_the_answer_is_resumed(autojump_clock, down_for):
    async with open_pair("gemini", SLOWLY, goes_on_with(ANSWER)) as pair:
        pair.at(30.5, pair.restart_far, down_for)
        seen = await pair.send(question())
    assert (seen.text, seen.stop_reason) == (ANSWER, "end_turn")
    assert violations(seen, model="claude-test") == []
    assert (pair.near_trace.outcome, pair.near_trace.attempts) == ("recovered", 2)
    assert len(pair.provider.requests) == 2


async def test_after_the_grace_the_work_stops_and_is_resumed(autojump_clock):
    faults = in_order(Mishap(seconds=30.5), *[OUTAGE] * 15)
    plays, far = (SLOWLY, goes_on_with(ANSWER)), "[relay]\ngrace = 10"
    async with open_pair("gemini", *plays, mishaps=faults, far=far) as pair:
        seen = await pair.send(question())
    first = pair.far.monitor.recent[0]
    assert (first.outcome, first.ended - first.started) == ("client_left", 40.5)
    assert seen.text == ANSWER


@pytest.mark.parametrize(
    ("stops_at", "cut_at", "ending"),
    [
        (0, 30.5, ("client_left", 31.5)),
        (10, 30.5, ("client_left", 31.5)),
        (40, 30.5, ("client_left", 41)),
        (10, 1000, ("clean", 201)),
    ],
)
async def test_a_far_end_that_accepts_no_more_works_only_for_its_readers(
    autojump_clock, stops_at, cut_at, ending
):
    async def stop_accepting():
        pair.far.far_end.stop()

    faults = itertools.chain([Mishap(seconds=cut_at)], itertools.repeat(OUTAGE))
    async with open_pair("gemini", SLOWLY, mishaps=faults.__next__) as pair:
        pair.at(stops_at, stop_accepting)
        await pair.send(question())
    [trace] = pair.far.monitor.recent
    assert (trace.outcome, trace.ended) == ending


async def test_a_busy_far_end_that_stops_keeps_a_reader_that_has_just_come(
    autojump_clock, monkeypatch
):
    async with open_pair("gemini", says("whole", " reply", every=0.2)) as pair:
        answer = pair.far.generation.answer

        def answer_late(*arguments):
            autojump_clock.jump(2)
            return answer(*arguments)

        monkeypatch.setattr(pair.far.generation, "answer", answer_late)
        pair.far.far_end.stop()
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == ("whole reply", 1)


async def test_another_answer_is_never_joined_by_offset(autojump_clock):
    async with open_pair("gemini", SLOWLY, says(OTHER * 20)) as pair:
        pair.at(30.5, pair.restart_far)
        seen = await pair.send(question())
    assert seen.text.endswith(f"word29\n\n{marks.SEAM}\n\n{OTHER * 20}")


async def test_nor_is_one_that_was_begun_under_the_same_id(autojump_clock):
    faults = in_order(Mishap(seconds=30.5), *[OUTAGE] * 8)
    plays = SLOWLY, says(OTHER * 20), goes_on_with(ANSWER)
    async with open_pair("gemini", *plays, mishaps=faults) as pair:
        pair.at(31, pair.restart_far)
        pair.at(31.5, lambda: pair.send_to_far(bytes(pair.link.uploads[0])))
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == (ANSWER, 3)


async def test_a_far_restart_of_a_resumed_answer_loses_no_first_half(autojump_clock):
    plays = SLOWLY, half_of_the_rest, says(OTHER), says(OTHER), says(ANSWER)
    async with open_pair("gemini", *plays) as pair:
        pair.at(30.5, pair.restart_far)
        seen = await pair.send(question())
    assert seen.text.count(marks.SEAM) <= 1
    assert seen.text.rpartition(f"{marks.SEAM}\n\n")[2] == ANSWER


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_far_resume_of_a_resumed_answer_doubles_nothing(
    autojump_clock, dialect
):
    plays = SLOWLY, half_of_the_rest, goes_on_with(ANSWER)
    async with open_pair(dialect, *plays) as pair:
        pair.at(30.5, pair.restart_far)
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == (ANSWER, 3)


async def test_after_a_far_seam_only_the_new_answer_is_resumed(autojump_clock):
    plays = cut_after(OTHER), says("No."), SLOWLY, goes_on_with(ANSWER)
    async with open_pair("gemini", *plays) as pair:
        pair.at(40.5, pair.restart_far)
        seen = await pair.send(question())
    assert seen.text == f"{OTHER}\n\n{marks.SEAM}\n\n{ANSWER}"
    assert OTHER not in str(turns(pair.provider.requests[-1]))


async def test_forgotten_thinking_goes_on_from_notes(autojump_clock):
    thinking = says(*map(Think, words_of(ANSWER)), "Late.", every=1)
    async with open_pair("gemini", thinking, says("Soon.")) as pair:
        pair.at(100.5, pair.restart_far)
        seen = await pair.send(question(thinking={"type": "adaptive"}))
    [(_, asked)] = turns(pair.provider.requests[-1])
    assert seen.text == "Soon." and INTRODUCTION in asked and "word99" in asked


async def test_a_forgotten_call_is_asked_for_again_and_comes_once(autojump_clock):
    text, call = "I will write the file now, as you asked.", Call("Write", {"a": 1})
    plays = cut_after(text, call, silence=100), says(call)
    async with open_pair("anthropic", *plays) as pair:
        pair.at(20, pair.restart_far)
        seen = await pair.send(question(tools=TOOLS))
    assert (seen.text, seen.stop_reason) == (text, "tool_use")
    assert [block["input"] for block in seen.blocks[1:]] == [{"a": 1}]


async def test_a_link_that_stays_dead_ends_truthfully(autojump_clock):
    faults = itertools.chain([Mishap(seconds=5.5)], itertools.repeat(OUTAGE)).__next__
    async with open_pair("gemini", SLOWLY, mishaps=faults) as pair:
        seen = await pair.send(question())
    assert seen.text.endswith("this reply is incomplete]")
    assert violations(seen, model="claude-test") == []
    assert 120 < seen.end_time < 160 and len(pair.provider.requests) == 1


async def test_a_far_end_that_is_down_is_a_quick_error(autojump_clock):
    async with open_pair("gemini", SLOWLY) as pair:
        pair.far_is_up = False
        seen = await pair.send(question())
    assert seen.status == 502 and seen.end_time < 5
    assert '"relay": the upstream could not be reached' in seen.json["error"]["message"]


async def test_what_the_far_end_gave_up_goes_to_the_next_target(autojump_clock):
    near = """
        [upstreams.direct]
        kind = "openai"
        base_url = "http://localhost:2"
        [[routes]]
        match = "*"
        targets = ["relay", "direct/m"]
    """

    def provider(request):
        return says("Direct.")(request) if request.dialect == "openai" else error(503)

    async with open_pair("gemini", provider, near=near) as pair:
        seen = await pair.send(question())
    dialects = [request.dialect for request in pair.provider.requests]
    assert (seen.text, dialects) == ("Direct.", ["gemini"] * 4 + ["openai"])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("faults", [[], [Mishap("silence", seconds=1)]])
async def test_a_client_that_leaves_stops_the_provider_at_once(
    autojump_clock, stream, faults
):
    async with open_pair("gemini", SLOWLY, mishaps=in_order(*faults)) as pair:
        with trio.move_on_after(5.5):
            await pair.send(question(stream=stream))
        await trio.sleep(0.01)
        assert pair.provider.open_connections == 0
        assert pair.far.monitor.recent[-1].outcome == "client_left"


@pytest.mark.parametrize("kind", ["cut", "silence"])
@pytest.mark.parametrize(("outage", "stopped_by"), [(20, 24), (1000, 124)])
async def test_a_client_that_leaves_in_an_outage_is_missed_when_the_link_is_back(
    autojump_clock, kind, outage, stopped_by
):
    def link():
        now = trio.current_time()
        return Mishap(kind, bytes_up=0) if 0 < now < outage else Mishap(seconds=3)

    async with open_pair("gemini", SLOWLY, mishaps=link) as pair:
        with trio.move_on_at(200):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pair.near.tend)
                with trio.move_on_at(4):
                    await pair.send(question())
    [at_the_far_end] = pair.far.monitor.recent
    assert at_the_far_end.outcome == "client_left" and at_the_far_end.ended < stopped_by
    assert max(pair.link.deaths) < 140  # the tries end with the grace


async def test_the_close_does_not_wait_for_a_farewell(autojump_clock):
    near = "[timeouts]\ntotal = 20"
    async with open_pair("gemini", SLOWLY, mishaps=falls_silent, near=near) as pair:
        seen = await pair.send(question())
        assert "incomplete" in seen.text and seen.closed
        assert trio.current_time() == 20
        await trio.sleep(300)  # the far end has heard nothing, and finishes


async def test_nor_does_the_rest_for_a_client_that_is_behind(autojump_clock):
    large = says(*["word " * 10_000] * 200, every=0.2)
    near = "[timeouts]\ntotal = 20"
    async with open_pair("gemini", large, mishaps=falls_silent, near=near) as pair:
        with closing(Wire(pair.connect(pair.near.handle))) as wire:
            wire.write(request_bytes(question(max_tokens=10**7)))
            await trio.sleep(21)
            seen = await read_response(wire)
        assert "incomplete" in seen.text and seen.closed
        assert trio.current_time() == 21
        await trio.sleep(300)


async def test_a_request_that_arrives_after_its_withdrawal_begins_nothing(
    autojump_clock,
):
    async with open_pair("gemini", SLOWLY) as pair:
        with trio.move_on_after(2):
            await pair.send(question())
        await trio.sleep(1)
        request, withdrawal = map(bytes, pair.link.uploads)
        await pair.restart_far()
        await pair.send_to_far(withdrawal)
        late = await pair.send_to_far(request)
    assert (late.status, len(pair.provider.requests)) == (410, 1)


@pytest.mark.parametrize("protocol", sorted(CALLERS))
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [True, False])
async def test_any_client_gets_a_forgotten_answer_whole(
    autojump_clock, protocol, dialect, stream
):
    caller = CALLERS[protocol]
    path, headers, body = caller.ask(Question(stream=stream))
    async with open_pair(dialect, SLOWLY, goes_on_with(ANSWER)) as pair:
        pair.at(30.5, pair.restart_far, 5)
        seen = await pair.send(body, headers, path=path)
    gist = caller.gist(seen)
    assert (gist.text, gist.ending, caller.violations(seen)) == (ANSWER, "end", [])
    assert len(pair.provider.requests) == 2
