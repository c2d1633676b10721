"""The exchange alone, writing to an outbox that is no socket."""

from functools import partial

import pytest
import trio
from core.helpers import cut_after, gateway
from plays import error, says

from rig.asks import prompt_of
from streamkeel.config.settings import Timeouts
from streamkeel.core.schedule import Schedule
from streamkeel.core.turn import Turn
from streamkeel.lab.client import question
from streamkeel.observe.trace import Trace
from streamkeel.protocols.anthropic.frontend import MESSAGES
from streamkeel.runtime.exchange import Exchange, ExchangeState


class Shelf:
    """An `Outbox` that notes each step."""

    is_behind = False

    def __init__(self):
        self.steps = []
        self.data = b""
        self.left = trio.Event()

    def start_stream(self, headers):
        self.steps.append("head")

    def stream(self, data, *, last=False):
        self.data += data
        self.steps += ["end"] * last

    def respond(self, status, body, headers):
        self.steps.append(status)

    async def finish(self):
        pass

    async def wait_for_hangup(self):
        await self.left.wait()

    def abort(self):
        self.steps.append("abort")


def exchange_on(rig, shelf, **fields):
    prompt, trace = prompt_of(question(**fields)), Trace("0", 0)
    plan = rig.gateway.health.plan(prompt, rig.gateway.config.targets("any"), 0)
    schedule = Schedule(plan.targets, 0, False, plan.standing, "0")
    turn = Turn(prompt, "0", schedule, partial(MESSAGES.writer, prompt, "0"))
    upstreams, timeouts = rig.gateway.upstreams, Timeouts(total=100)
    return Exchange(shelf, MESSAGES, turn, upstreams, timeouts, trace), trace


@pytest.mark.parametrize(
    ("play", "stream", "steps", "outcome"),
    [
        (says("a"), True, ["head", "end"], "clean"),
        (says("a"), False, [200], "clean"),
        (error(503), True, [503], "refused"),
        (cut_after("a"), True, ["head", "end"], "cut"),
        (cut_after("a"), False, [502], "refused"),
        (cut_after("a", ending="stall"), True, ["head", "end"], "cut"),
    ],
)
async def test_each_way_has_one_ending(play, stream, steps, outcome, autojump_clock):
    async with gateway("gemini", play) as rig:
        exchange, trace = exchange_on(rig, shelf := Shelf(), stream=stream)
        assert exchange.state is ExchangeState.RUNNING
        await exchange.run()
    assert (shelf.steps, trace.outcome) == (steps, outcome)
    assert exchange.state is ExchangeState.ENDED


async def test_a_cancelled_exchange_still_writes_its_ending(autojump_clock):
    async with gateway("gemini", cut_after("a", ending="stall")) as rig:
        exchange, _ = exchange_on(rig, shelf := Shelf())
        with trio.move_on_after(10):
            await exchange.run()
    assert shelf.steps == ["head", "end"]
    assert b"shutting down" in shelf.data
    assert shelf.data.count(b": keepalive") == 3


async def test_a_reader_that_has_left_is_written_no_ending(autojump_clock):
    async with gateway("gemini", cut_after("a", ending="stall")) as rig:
        exchange, trace = exchange_on(rig, shelf := Shelf())
        rig.nursery.start_soon(exchange.run)
        await trio.sleep(1)
        shelf.left.set()
        await trio.sleep(1)
        assert rig.upstream.open_connections == 0
    assert (shelf.steps, trace.outcome) == (["head", "abort"], "client_left")
