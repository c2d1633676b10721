"""However many requests are ready at once, one round of the scheduler stays short."""

from collections import Counter

import pytest
import trio
from core.helpers import cut_after, gateway, goes_on_with
from plays import error

from streamkeel.core.turn import Turn
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.net.upstreams import Upstreams
from streamkeel.runtime.sender import HEAD_SECONDS
from streamkeel.runtime.turnstile import CROWD, Turnstile
from streamkeel.server import generation

PLACES = 5
WORDS = [f"w{number} " for number in range(5)]
TEXT = "".join(WORDS)


class Rounds(trio.abc.Instrument):
    """Counts the rounds, and what was done in each."""

    def __init__(self):
        self.number = 0
        self.done = Counter()
        trio.lowlevel.add_instrument(self)

    def before_io_wait(self, timeout):
        self.number += 1

    def note(self, what=""):
        self.done[what, self.number] += 1

    def most(self, what=""):
        return max(count for (kind, _), count in self.done.items() if kind == what)


async def crowd(turnstile, count, passes=1):
    rounds = Rounds()

    async def visit():
        for _ in range(passes):
            await turnstile.pass_through()
            rounds.note()
            await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(visit)
    assert rounds.done.total() == count * passes
    return rounds


async def test_a_crowd_takes_many_rounds_and_no_time(autojump_clock):
    rounds = await crowd(Turnstile(lambda: CROWD + 1, PLACES), 100, passes=5)
    assert rounds.most() <= 2 * PLACES
    assert trio.current_time() == 0


async def test_with_few_requests_open_nobody_waits():
    rounds = await crowd(Turnstile(lambda: CROWD, PLACES), 100)
    assert rounds.most() == 100


async def test_after_a_crowd_most_pass_at_once():
    turnstile = Turnstile(lambda: CROWD + 1, PLACES)
    rounds = await crowd(turnstile, 100)
    before = rounds.number
    for _ in range(10 * (PLACES + 1)):
        await turnstile.pass_through()
    assert rounds.number - before == 10


async def test_those_that_are_cancelled_leave_their_places(autojump_clock):
    turnstile = Turnstile(lambda: CROWD + 1, PLACES)
    async with trio.open_nursery() as nursery:
        for _ in range(100):
            nursery.start_soon(turnstile.pass_through)
        for _ in range(3):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    with trio.fail_after(1):
        assert (await crowd(turnstile, 100)).most() >= PLACES


@pytest.mark.parametrize("stream", [True, False])
async def test_streams_that_start_speak_and_break_together(
    stream, autojump_clock, monkeypatch
):
    count, rounds, replies = 60, Rounds(), []

    def counted(owner, name):
        function = getattr(owner, name)

        def call(*arguments, **options):
            rounds.note(name)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    def breaks(request):
        play = cut_after(*WORDS[:3], silence=1)(request)
        first, *rest = play.steps
        play.steps = [first, 1, *rest]
        return play

    def reading_on(turn, data, feed=Turn.feed):
        if trio.current_time() == 1:
            rounds.note("reading on")
        feed(turn, data)

    async def ask():
        replies.append(await rig.send(question(stream=stream)))

    monkeypatch.setattr(Turn, "feed", reading_on)
    counted(generation, "planned_turn")
    counted(Upstreams, "send")
    counted(Turn, "recover")
    plays = [breaks] * count
    async with gateway("gemini", *plays, goes_on_with(TEXT)) as rig:
        pace = rig.gateway.generation.pace
        pace.prompts, pace.attempts, pace.urgent_attempts, pace.reads = (
            Turnstile(lambda: CROWD + 1, places) for places in (6, 2, 2, 4)
        )
        async with trio.open_nursery() as nursery:
            for _ in range(count):
                nursery.start_soon(ask)

    assert rounds.most("planned_turn") <= 12
    assert rounds.most("send") <= 4
    assert rounds.most("reading on") <= 8
    assert rounds.most("recover") <= 8
    for seen in replies:
        assert seen.text == TEXT
        assert violations(seen, model="claude-test") == []


class SlowRounds(trio.abc.Instrument):
    """Each round takes time on the mock clock."""

    def __init__(self, clock, seconds):
        self.after_io_wait = lambda timeout: clock.jump(seconds)


async def test_in_a_flood_heads_are_on_time_and_refusals_keep_their_status(
    autojump_clock,
):
    replies = []

    async def ask():
        replies.append(await rig.send(question()))

    async with gateway("gemini", error(400)) as rig:  # each is asked for twice
        pace = rig.gateway.generation.pace
        pace.attempts, pace.urgent_attempts = (
            Turnstile(lambda: CROWD + 1, places=1) for _ in range(2)
        )
        trio.lowlevel.add_instrument(SlowRounds(autojump_clock, 0.1))
        async with trio.open_nursery() as nursery:
            for _ in range(200):
                nursery.start_soon(ask)
    assert max(seen.head_time for seen in replies) < HEAD_SECONDS + 1
    refused = sum(seen.status == 400 for seen in replies)
    assert 100 < refused < 200  # the others were not asked for in time
