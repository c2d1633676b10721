"""Telling an upstream to stop its work on a reply that nobody will read."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from streamkeel.core.failure import Failure
from streamkeel.core.tether import Sequel
from streamkeel.net.response import Response

FAREWELL_SECONDS = 5
_FIRST_PAUSES = (0, 0.05, 0.1, 0.2)
_LATER_PAUSE = 1
_MOST_OWED = 10_000

# Sends the first request, or else a sequel, and waits so many seconds for its head.
Send = Callable[[Sequel | None, float], Awaitable[Response]]


class _Farewell(NamedTuple):
    send: Send
    request: Sequel
    useful_until: float  # when the upstream stops by itself

    async def arrives(self) -> bool:
        with suppress(Failure):
            response = await self.send(self.request, FAREWELL_SECONDS / 2)
            await response.aclose()
            return response.status < 500
        return False


class Farewells:
    """People often give a reply up while the link is down, and its tokens still cost.

    So a farewell that does not arrive is owed, and outlives its request. Those take
    turns, which gives a dead link one try a second however many there are.
    """

    def __init__(self) -> None:
        self.owed = 0
        self._queue, self._waiting = trio.open_memory_channel[_Farewell](_MOST_OWED)

    async def say(self, send: Send, request: Sequel, patience: float) -> None:
        farewell = _Farewell(send, request, trio.current_time() + patience)
        with trio.move_on_after(FAREWELL_SECONDS):
            for pause in _FIRST_PAUSES:
                await trio.sleep(pause)
                if await farewell.arrives():
                    return
        self._owe(farewell)

    async def settle_forever(self) -> None:
        async for farewell in self._waiting:
            is_useful = trio.current_time() < farewell.useful_until
            if is_useful and not await farewell.arrives():
                self._owe(farewell)
                await trio.sleep(_LATER_PAUSE)
            self.owed -= 1

    def _owe(self, farewell: _Farewell) -> None:
        with suppress(trio.WouldBlock):
            self._queue.send_nowait(farewell)
            self.owed += 1
