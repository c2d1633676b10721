"""The ways of loading a gateway that the scenarios are made of."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from rig.children import Server

from . import prompts, replies
from .client import Client, Reply
from .gateways import Gateway
from .protocols import PROTOCOLS
from .routes import ROUTES
from .upstream import Upstream

LOAD_SECONDS = 1.0
MOST_REQUESTS = 20_000
SETTLE_SECONDS = 0.2  # for work that a gateway puts off until after the reply
RESTING_SHARE = 0.05  # of a core
OPENED_AT_ONCE = 50  # well inside every gateway's listen backlog


@dataclass
class Subject:
    """A running gateway, and the route through it that is being measured."""

    gateway: Gateway
    server: Server
    route: str
    upstream: Upstream

    def client(self) -> Client:
        route = ROUTES[self.route]
        model = self.gateway.model_for(route.dialect)
        return Client(self.server.port, model, PROTOCOLS[route.protocol])

    def check(self, reply: Reply) -> None:
        replies.check_stream(reply)
        if self.gateway.proof_header:
            name, wanted = self.gateway.proof_header
            found = reply.headers.get(name)
            if found != wanted:
                raise replies.Broken(f"the request took another path: {found!r}")

    async def tell_upstream(self, path: str) -> bytes:
        with Client(self.upstream.port) as client:
            return (await client.ask(None, path)).body()


async def until_at_rest(subject: Subject) -> None:
    """A first request may set off work that is done once, as our price look-up is."""
    while True:
        before = subject.server.cpu_seconds()
        await asyncio.sleep(SETTLE_SECONDS)
        if subject.server.cpu_seconds() - before < RESTING_SHARE * SETTLE_SECONDS:
            return


async def repeat(
    ask: Callable[[], Awaitable[Reply]],
    at_once: int,
    seconds: float,
    stagger: float = 0,
) -> list[Reply]:
    """Each of `at_once` callers asks once, and again while time is left.

    Their starts are spread over `stagger` seconds.
    """
    deadline = time.monotonic() + seconds
    answered: list[Reply] = []

    async def caller(number: int) -> None:
        await asyncio.sleep(stagger * number / at_once)
        answered.append(await ask())
        while time.monotonic() < deadline and len(answered) < MOST_REQUESTS:
            answered.append(await ask())

    await asyncio.gather(*map(caller, range(at_once)))
    return answered


async def cpu_per_request(
    subject: Subject,
    make_prompt: Callable[[], prompts.Prompt],
    *,
    at_once: int = 1,
    seconds: float = LOAD_SECONDS,
    stagger: float = 0,
    path: str = "",
    check: Callable[[Reply], None] | None = None,
) -> float:
    """In seconds, and only if every reply was whole."""
    with subject.client() as client:
        before = subject.server.cpu_seconds()
        answered = await repeat(
            lambda: client.ask(make_prompt(), path), at_once, seconds, stagger
        )
        await asyncio.sleep(SETTLE_SECONDS)
        spent = subject.server.cpu_seconds() - before
    for reply in answered:
        (check or subject.check)(reply)
    return spent / len(answered)


@contextlib.asynccontextmanager
async def held_streams(
    subject: Subject, count: int, apart: float = 0
) -> AsyncIterator[list[Reply]]:
    """Keep streams open and silent in mid-text. Afterwards they must end whole."""
    held: list[Reply] = []
    with subject.client() as client:
        try:
            while len(held) < count:
                if len(held) >= OPENED_AT_ONCE:
                    await held[-OPENED_AT_ONCE].text_began.wait()
                held.append(await client.begin(prompts.short(hold=1)))
                await asyncio.sleep(apart)
            for reply in held:
                await reply.text_began.wait()
            yield held
        finally:
            await subject.tell_upstream("/release")
        for reply in held:
            await reply.ended.wait()
    for reply in held:
        subject.check(reply)
