"""Time, slow clients and the one ending, on the mock clock."""

import logging
from itertools import pairwise

import pytest
import trio
from core.helpers import cut_after, gateway, kinds
from plays import DIALECTS, NO_RECOVERY, error, says

from streamkeel.core import marks
from streamkeel.core.turn import Turn
from streamkeel.lab import client
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faults import paced
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.upstream import Play
from streamkeel.net.wire import Wire
from streamkeel.protocols import sse
from streamkeel.runtime.reader import Reader

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def legal(seen, keepalive=3):
    return violations(seen, model="claude-test", keepalive=keepalive) == []


def tasks(rig):
    return len(rig.nursery.child_tasks)


@every_dialect
async def test_keepalives_come_every_three_seconds(dialect, autojump_clock):
    sent = frames(dialect, ["one", " two"])
    head = sent[: -2 if dialect == "gemini" else -4]
    async with gateway(dialect, Play([*head, 31.0, *sent[len(head) :]])) as rig:
        seen = await rig.send(question())
    assert [time for time, data in seen.chunks if data == b": keepalive\n\n"] == list(
        range(3, 31, 3)
    )
    assert seen.text == "one two"
    assert legal(seen)


async def test_the_head_waits_for_content_but_only_fifteen_seconds(autojump_clock):
    async with gateway(
        "gemini",
        Play([7.0, *frames("gemini", ["a"])]),
        Play([40.0, *frames("gemini", ["a"])]),
    ) as rig:
        assert (await rig.send(question())).head_time == 7
        late = await rig.send(question())
    assert late.head_time == 15
    assert late.text == "a"
    assert legal(late)


@pytest.mark.parametrize(
    "fault", [Play(ending="reset"), Play(), error(503, headers={"retry-after": "1"})]
)
async def test_a_fault_is_retried_while_the_head_is_overdue(
    fault, autojump_clock, monkeypatch
):
    """A busy gateway may come to the fault before its watchdog has had a turn."""
    attempt = Reader._attempt

    async def end_late(reader):
        failure = await attempt(reader)
        autojump_clock.jump(16)
        return failure

    monkeypatch.setattr(Reader, "_attempt", end_late)
    async with gateway("gemini", fault, says("whole")) as rig:
        seen = await rig.send(question())
    assert (seen.status, seen.text, rig.trace.outcome) == (200, "whole", "recovered")


async def test_an_early_failure_gets_a_true_status(autojump_clock):
    async with gateway("gemini", Play([10.0], "reset"), more=NO_RECOVERY) as rig:
        seen = await rig.send(question())
    assert seen.status == 502
    assert seen.headers["retry-after"] == "1"
    assert '"up": the upstream connection was lost' in seen.json["error"]["message"]
    assert rig.trace.outcome == "refused"


@every_dialect
async def test_a_stall_ends_after_the_idle_time(dialect, autojump_clock):
    async with gateway(
        dialect, cut_after("half", ending="stall"), more=NO_RECOVERY
    ) as rig:
        seen = await rig.send(question())
    assert seen.end_time == 300
    assert legal(seen)
    notice = "[streamkeel: the upstream went silent; this reply is incomplete]"
    assert seen.text == f"half\n\n{notice}"
    assert rig.upstream.open_connections == 0


async def test_the_total_deadline_ends_a_reply_that_never_would(autojump_clock):
    async with gateway("gemini", says(*["on "] * 100, every=70)) as rig:
        seen = await rig.send(question())
    assert seen.end_time == 3600
    assert seen.stop_reason == "max_tokens"
    assert legal(seen)
    assert "the time limit was reached" in seen.text
    assert len(rig.upstream.requests) == 1


@every_dialect
async def test_a_twenty_minute_reply_completes(dialect, autojump_clock):
    words = [f"{n} " for n in range(240)]
    async with gateway(dialect, says(*words, every=5)) as rig:
        seen = await rig.send(question())
    assert seen.end_time > 1200
    assert seen.text == "".join(words)
    assert legal(seen)
    assert rig.trace.outcome == "clean"


@pytest.mark.parametrize(
    "before", [[], ["Writing."], [Think("hm")], [Call("Read", {}, "first")]]
)
async def test_a_held_call_shows_real_deltas_well_within_ten_minutes(
    before, autojump_clock
):
    sent = frames("anthropic", [*before, Call("Write", {"text": "long"})])
    pings = paced([b'event: ping\ndata: {"type":"ping"}\n\n'] * 70, 10)
    async with gateway("anthropic", Play([*sent[:-4], *pings, *sent[-4:]])) as rig:
        seen = await rig.send(question())
    real = [time for time, data in seen.chunks if b"content_block_delta" in data]
    assert max(b - a for a, b in pairwise([0, *real])) < 200
    assert seen.blocks[-1]["input"] == {"text": "long"}
    assert legal(seen)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "play",
    [cut_after("a", ending="stall"), Play(status=None, ending="stall"), error(503)],
)
async def test_a_client_that_leaves_cancels_the_work_at_once(
    stream, play, autojump_clock
):
    async with gateway("gemini", play) as rig:
        with trio.move_on_after(0.1):
            await rig.send(question(stream=stream))
        await trio.sleep(0.001)
        await rig.gateway.upstreams.close_idle()
        await trio.sleep(0.001)
        assert tasks(rig) == 0
        assert rig.upstream.open_connections == 0
        assert rig.gateway.open_requests == 0
        assert rig.gateway.generation.budget.bytes == 0
        assert rig.trace.outcome == "client_left"
        assert len(rig.upstream.requests) == 1


@every_dialect
async def test_a_slow_first_word_is_still_the_first_block(dialect, autojump_clock):
    async with gateway(dialect, Play([200.0, *frames(dialect, ["late"])])) as rig:
        assert (await rig.send(question())).blocks == [{"type": "text", "text": "late"}]


async def test_a_client_that_stops_reading_is_dropped_and_nothing_piles_up(
    autojump_clock,
):
    async with gateway("gemini", says(*["x" * 50_000] * 200)) as rig:
        wire = Wire(rig.connect())
        wire.write(client.request_bytes(question()))
        await trio.sleep(290)
        assert rig.gateway.open_requests == 1
        await trio.sleep(20)
        assert tasks(rig) == rig.upstream.open_connections == 0
        assert rig.trace.outcome == "client_left"
        # The reader was slowed too.
        assert rig.trace.usage.output < 50_000 * 200 / 4 / 5
        wire.close()


class SlowWire(Wire):
    async def receive(self, *most):
        await trio.sleep(20)
        return await super().receive(*most)


async def test_a_slow_client_is_not_taken_for_a_silent_upstream(autojump_clock):
    async with gateway("gemini", says("x" * 3_000_000, "!")) as rig:
        wire = SlowWire(rig.connect())
        wire.write(client.request_bytes(question()))
        seen = await client.read_response(wire)
        wire.close()
    assert seen.end_time > 600
    assert seen.text == "x" * 3_000_000 + "!"
    assert rig.trace.outcome == "clean"


async def test_a_deadline_in_the_middle_of_a_write_tears_no_frame(autojump_clock):
    big = "x" * 2_000_000
    async with gateway(
        "gemini", cut_after(big, ending="stall"), more="[timeouts]\ntotal = 10"
    ) as rig:
        wire = Wire(rig.connect())
        wire.write(client.request_bytes(question()))
        await trio.sleep(15)
        assert rig.trace.ended == 10
        seen = await client.read_response(wire)
        wire.close()
    notice = "[streamkeel: the time limit was reached; this reply is incomplete]"
    assert seen.text == f"{big}\n\n{notice}"
    assert legal(seen, keepalive=None)


async def test_cancelling_the_handler_gives_the_terminal_sequence(autojump_clock):
    async with gateway("gemini", cut_after(Think("hm"), ending="stall")) as rig:
        handle = rig.gateway.handle

        async def until_shutdown(sock):
            with trio.move_on_after(10):
                await handle(sock)

        rig.gateway.handle = until_shutdown
        seen = await rig.send(question())
    assert kinds(seen) == ["thinking", "text"]
    assert seen.blocks[0]["signature"] == marks.OURS
    assert "shutting down" in seen.text
    assert legal(seen)


@pytest.mark.provokes_bug
async def test_a_bug_of_ours_ends_one_reply_well_and_logs_no_prompt(
    monkeypatch, caplog, autojump_clock
):
    feed = Turn.feed

    def buggy(self, data):
        if b"boom" in data:
            raise ValueError("private words")
        feed(self, data)

    monkeypatch.setattr(Turn, "feed", buggy)
    results = []
    async with gateway(
        "gemini", says("a", "boom", every=1), says("b", "c", every=2)
    ) as rig:

        async def ask(delay):
            await trio.sleep(delay)
            results.append(await rig.send(question()))

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, 0)
            nursery.start_soon(ask, 0.5)
    assert "internal error; this reply is incomplete" in results[0].text
    assert legal(results[0])
    assert results[1].text == "bc"
    assert "ValueError" in caplog.text
    assert "private" not in caplog.text


@every_dialect
async def test_a_collected_reply_equals_the_streamed_one(dialect, autojump_clock):
    async with gateway(
        dialect, says(Think("hm"), "a", "b", Call("Read", {"path": "é"}))
    ) as rig:
        rig.gateway.new_id = lambda: "0123"
        streamed, collected = (
            await rig.send(question()),
            await rig.send(question(stream=False)),
        )
    assert collected.json == streamed.message
    assert collected.stop_reason == "tool_use"


async def test_a_cut_collected_reply_is_an_http_error(autojump_clock):
    async with gateway(
        "gemini", cut_after("half", silence=100.0), more=NO_RECOVERY
    ) as rig:
        seen = await rig.send(question(stream=False))
    assert seen.status == 502
    assert b"half" not in seen.body


@pytest.mark.parametrize(
    "items", [["a", "x" * 5000], ["a", Call("Write", {"text": "x" * 1200})]]
)
async def test_a_frame_or_held_call_over_the_limit_is_a_failure(
    monkeypatch, items, autojump_clock
):
    monkeypatch.setattr(sse, "MAX_FRAME_BYTES", 1000)
    async with gateway("anthropic", says(*items), more=NO_RECOVERY) as rig:
        seen = await rig.send(question())
    assert set(kinds(seen)) == {"text"}
    assert "size limit" in seen.text
    assert legal(seen)


@every_dialect
async def test_upstream_connections_are_reused_and_idle_ones_expire(
    dialect, autojump_clock
):
    async with (
        gateway(dialect, says("a", every=0.1)) as rig,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(rig.gateway.upstreams.tend)
        for _ in range(3):
            await rig.send(question())
            await trio.sleep(1)
        assert rig.upstream.connections == rig.upstream.open_connections == 1
        await trio.sleep(80)
        assert rig.upstream.open_connections == 0
        nursery.cancel_scope.cancel()


async def test_one_log_line_tells_of_a_recovery_and_holds_no_prompt(
    caplog, autojump_clock
):
    caplog.set_level(logging.INFO)
    async with gateway(
        "gemini", error(500, "echo: Tell me about keels."), says("a")
    ) as rig:
        await rig.send(question())
    [line] = caplog.messages
    assert "outcome=recovered" in line
    assert "cause=upstream_error" in line
    assert "attempts=2" in line
    assert "keels" not in line
