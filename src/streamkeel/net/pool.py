"""The connections to one upstream that wait for a further request."""

from collections import deque
from contextvars import ContextVar

import httpx
import trio

from streamkeel.net.habits import Habits
from streamkeel.net.transport import Transport

IDLE_SECONDS = 60
MAX_IDLE_CONNECTIONS = 256  # to each upstream

# A task serves one client's request at a time, with all its attempts.
_lost_a_connection = ContextVar("lost_a_connection", default=False)


def forget_losses() -> None:
    """For a task that goes on to a further request."""
    _lost_a_connection.set(False)


class Pool:
    """A stack of idle connections, each with a transport of its own.

    httpx's pool looks at every connection on each request, so its cost grows with the
    open streams. What killed one connection may have killed the idle ones unseen, so a
    request that has lost one is given none of them.

    A link that cuts replies may do so at a fixed age, which a used connection is
    nearer to. So after a cut, none is kept for a while.

    With `trusted_seconds`, it gives out none that has waited so long.
    """

    def __init__(self, trusted_seconds: float | None = None) -> None:
        self.habits = Habits()
        self._trusted_seconds = trusted_seconds
        self._idle: deque[tuple[float, Transport]] = deque()

    async def take(self) -> Transport | None:
        if _lost_a_connection.get():
            return None
        if self._trusted_seconds is not None:
            await self.close_idle(self._trusted_seconds)
        while self._idle:
            _, transport = self._idle.pop()
            if transport.is_open():
                return transport
            await transport.aclose()
        return None

    async def keep(self, transport: httpx.AsyncBaseTransport) -> None:
        now = trio.current_time()
        has_room = len(self._idle) < MAX_IDLE_CONNECTIONS
        is_wanted = has_room and not self.habits.cuts_replies(now)
        if is_wanted and isinstance(transport, Transport):
            self._idle.append((now, transport))
        else:
            await _close(transport)

    async def discard(self, transport: httpx.AsyncBaseTransport) -> None:
        """For a connection that was lost, or given up before its response ended."""
        _lost_a_connection.set(True)
        if isinstance(transport, Transport) and transport.was_cut():
            await self.note_cut()
        await _close(transport)

    async def note_cut(self) -> None:
        self.habits.note_cut(trio.current_time())
        await self.close_idle()

    async def close_idle(self, older_than: float = 0) -> None:
        while self._idle:
            idle_since, transport = self._idle[0]
            if trio.current_time() - idle_since < older_than:
                return
            self._idle.popleft()
            await _close(transport)


async def _close(transport: httpx.AsyncBaseTransport) -> None:
    with trio.CancelScope(shield=True):
        await transport.aclose()
