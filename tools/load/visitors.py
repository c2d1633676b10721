"""The clients of the mixed load, well behaved or not."""

import random
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from rig.children import Server
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import UPGRADE, Seen, read_response, request_bytes
from streamkeel.net.wire import Wire
from streamkeel.platforms.sockets import reset_on_close

from . import stage
from .case import Case, violations

PAGES = ("/", "/status.js", "/metrics", "/healthz", "/events", "/v1/models")
COUNT_PATH = "/v1/messages/count_tokens"
VIEW = request_bytes(b"", UPGRADE, "GET", "/events")
_CLOSE_FRAME = b"\x88\x80\0\0\0\0"
MOST_ABANDONED = 1000


def page(path: str) -> bytes:
    return request_bytes(b"", method="GET", path=path)


def error_problems(seen: Seen) -> list[str]:
    """An error at a path of no protocol, or of Anthropic's."""
    return violations("anthropic", seen)


class Visitor:
    """One client. Each method in `SHARES` is a visit, and returns its problems."""

    def __init__(
        self, server: Server, number: int, seed: int, abandoned: list[socket.socket]
    ) -> None:
        self._server = server
        self._number = number
        self._seed = seed
        self._abandoned = abandoned
        self._chance = random.Random(f"visitor {seed} {number}")
        self.outcome = ""

    def choose(self) -> str:
        return self._chance.choices(list(SHARES), list(SHARES.values()))[0]

    async def streams(self, *, stream: bool = True) -> list[str]:
        case = self._case(stream=stream, stall=0.5)
        seen = await stage.ask(self._server, case.request())
        # Other requests' faults cool the target, and then this one gets a single try.
        self.outcome, problems = case.judge(seen, must_be_whole=not case.faults)
        return [f"{problem} | {case}" for problem in problems]

    async def collects(self) -> list[str]:
        return await self.streams(stream=False)

    async def counts(self) -> list[str]:
        case = self._case(hit=False, protocol="anthropic")
        seen = await stage.ask(self._server, case.request(COUNT_PATH))
        counted = seen.status == 200 and seen.json["input_tokens"] == self._number + 1
        if counted or "x-streamkeel-estimated" in seen.headers:
            return []
        return ["a wrong token count"]

    async def browses(self) -> list[str]:
        seen = await stage.ask(self._server, page(self._chance.choice(PAGES)))
        return [] if seen.status == 200 and seen.complete else error_problems(seen)

    async def views(self) -> list[str]:
        received = b""
        async with self._rudely(VIEW) as wire:
            while b"{" not in received and (more := await wire.receive()):
                received += more
            wire.write(_CLOSE_FRAME)
        self.outcome = f"HTTP {received[9:12].decode()}"
        answered = self.outcome in ("HTTP 101", "HTTP 503") and b"{" in received
        return [] if answered else ["a viewer got neither a snapshot nor a refusal"]

    async def views_badly(self) -> list[str]:
        async with self._rudely(VIEW) as wire:
            await wire.receive()
            wire.write(self._chance.randbytes(self._chance.randrange(40)))
            await trio.sleep(self._chance.random() / 10)
        return []

    async def leaves_while_asking(self) -> list[str]:
        request = self._any_request()
        async with self._rudely(request[: self._chance.randint(0, len(request))]):
            await trio.sleep(self._chance.choice([0, 0.01]))
        return []

    async def leaves_while_answered(self) -> list[str]:
        """Also while the gateway connects, backs off, resumes, or meets a stall."""
        case = self._case(
            hit=self._chance.random() < 0.5,
            gap=0.05,
            stream=self._chance.random() < 0.8,
        )
        async with self._rudely(case.request()) as wire:
            with trio.move_on_after(
                self._chance.choice([0.001, 0.1, 1.5]) * self._chance.random()
            ):
                await read_response(wire)
        return []

    async def stalls_while_asking(self) -> list[str]:
        request = self._any_request()
        async with self._rudely(request[: self._chance.randrange(len(request))]):
            await trio.sleep(2)
        return []

    async def stalls_while_answered(self) -> list[str]:
        """The reply is larger than the sockets' buffers."""
        async with self._rudely(
            self._case(hit=False, words=60, padding=100_000).request()
        ):
            await trio.sleep(3)
        return []

    async def never_leaves(self) -> list[str]:
        """The socket stays open and unread, so the gateway must let go by itself."""
        if len(self._abandoned) < MOST_ABANDONED:
            requests = [b"", b"POST /v1/mess", VIEW, self._case(stall=0.5).request()]
            self._abandoned.append(await stage.connect(self._server))
            self._abandoned[-1].send(self._chance.choices(requests, [10, 10, 1, 10])[0])
        return []

    async def sends_garbage(self) -> list[str]:
        chance = self._chance
        # The provider must not read it.
        request = bytearray(self._any_request().replace(b"case:", b"none:"))
        for _ in range(chance.randint(1, 4)):
            request[chance.randrange(len(request))] = chance.randrange(256)
        junk = chance.randbytes(chance.randint(1, 2000))
        chunked = request_bytes(b"", {"transfer-encoding": "chunked"}) + junk
        garbage = chance.choice(
            [
                bytes(request),
                junk,
                request_bytes(junk),
                chunked,
                b"GET /" + b"a" * 70_000,
            ]
        )
        seen = Seen()
        async with self._rudely(garbage) as wire:
            with trio.move_on_after(0.5):  # what is left may be the start of a request
                await read_response(wire, seen)
        # A bad WebSocket handshake is refused in that protocol's own way.
        judged = (
            seen.status >= 400
            and seen.complete
            and b"upgrade: websocket" not in garbage
        )
        if not judged:
            return []
        seen.closed = True  # we did not wait for that
        # What is left of the path decides in whose words it is refused.
        found = min((violations(protocol, seen) for protocol in CALLERS), key=len)
        return [
            f"{problem} | {garbage[:80]!r}: {seen.body[:200]!r}" for problem in found
        ]

    def _case(self, **fields) -> Case:
        drawn = {"hit": self._chance.random() < 0.2, "words": 8}
        return Case.drawn(self._number, self._seed, **drawn | fields)

    def _any_request(self) -> bytes:
        case = self._case()
        return self._chance.choice(
            [case.request(), case.request(), case.request(COUNT_PATH), VIEW]
        )

    @asynccontextmanager
    async def _rudely(self, request: bytes) -> AsyncIterator[Wire]:
        """Send `request`. After the block, close or reset whatever is under way."""
        wire = Wire(await stage.connect(self._server))
        try:
            if self._chance.random() < 0.5:
                reset_on_close(wire.socket)
            wire.write(request)
            with suppress(OSError):
                yield wire
        finally:
            wire.close()


SHARES = {
    "streams": 30,
    "collects": 10,
    "counts": 8,
    "browses": 4,
    "views": 1,
    "views_badly": 1,
    "leaves_while_asking": 12,
    "leaves_while_answered": 16,
    "stalls_while_asking": 2,
    "stalls_while_answered": 0.1,
    "never_leaves": 1,
    "sends_garbage": 14.9,
}
