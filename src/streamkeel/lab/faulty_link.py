"""A bad link between two ends, which carries bytes and knows nothing of them."""

import math
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import trio

from streamkeel.net.wire import Wire


@dataclass(frozen=True)
class Mishap:
    """How one connection dies: at a byte in either direction, or at an age."""

    kind: Literal["cut", "silence"] = "cut"  # in a silence, neither end is told
    bytes_up: float = math.inf
    bytes_down: float = math.inf
    seconds: float = math.inf


class FaultyLink:
    """Carries each connection to the far end, until the mishap that it is given."""

    def __init__(
        self,
        dial: Callable[[], Awaitable[socket.socket]],
        mishaps: Callable[[], Mishap],
    ) -> None:
        self.mishaps = mishaps
        self.uploads: list[bytearray] = []  # what each connection got through
        self.deaths: list[float] = []
        self._dial = dial

    async def handle(self, sock: socket.socket) -> None:
        near, mishap, upload = Wire(sock), self.mishaps(), bytearray()
        self.uploads.append(upload)
        try:
            with suppress(OSError):
                await self._join(near, Wire(await self._dial()), mishap, upload)
        finally:
            near.close()

    async def _join(
        self, near: Wire, far: Wire, mishap: Mishap, upload: bytearray
    ) -> None:
        was_closed = False

        async def carry(source: Wire, sink: Wire, most: float, kept: bytearray) -> None:
            nonlocal was_closed
            was_closed |= await _carry(source, sink, most, kept)
            nursery.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as nursery:
                nursery.cancel_scope.relative_deadline = mishap.seconds
                nursery.start_soon(carry, near, far, mishap.bytes_up, upload)
                nursery.start_soon(carry, far, near, mishap.bytes_down, bytearray())
            if was_closed:
                return
            self.deaths.append(trio.current_time())
            if mishap.kind == "silence":
                async with trio.open_nursery() as swallowing:
                    swallowing.start_soon(_swallow, near)
                    swallowing.start_soon(_swallow, far)
        finally:
            far.close()


async def _carry(source: Wire, sink: Wire, most: float, kept: bytearray) -> bool:
    """Whether it was one of the ends that closed the connection."""
    with suppress(OSError):
        while len(kept) < most:
            data = await source.receive(int(min(most - len(kept), 2**16)))
            if not data:
                return True
            kept += data
            sink.write(data)
            await sink.drain()
        return False
    return True


async def _swallow(wire: Wire) -> None:
    with suppress(OSError):
        while await wire.receive():
            pass
