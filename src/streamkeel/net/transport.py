"""What HTTP/1.1 and HTTP/2 have in common, toward an upstream."""

from abc import ABC, abstractmethod
from typing import Self

import httpx
import trio

from streamkeel.core.failure import Headers
from streamkeel.net.wire import Wire

SEND_SECONDS = 60  # for the upstream to take any more of a request
# A link that dies in silence shows only in how long we waited before we gave up.
SUSPECT_SILENCE_SECONDS = 60


class NotProcessed(httpx.TransportError):
    """The upstream has done nothing with the request, so it can be sent again."""


class Body(httpx.AsyncByteStream):
    """One response as it is read. Each piece is all the body that one read brought."""

    status: int
    headers: Headers
    heard: float  # when the response last moved on

    @property
    def complete(self) -> bool:
        raise NotImplementedError

    @property
    def broken(self) -> bool:
        raise NotImplementedError

    def take_ready(self) -> bool:
        """Read what has come, with no waiting. True if the next piece is here now."""
        raise NotImplementedError

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        raise NotImplementedError


class Transport(httpx.AsyncBaseTransport, ABC):
    """One connection, which serves one request at a time.

    It has no task of its own: whoever waits for the response drives it.
    """

    _wire: Wire
    _body: Body | None = None  # of the latest request

    @abstractmethod
    def is_open(self) -> bool:
        """Whether an idle connection can take a request, as far as we can tell."""

    def interrupt(self) -> None:
        """Whoever waits on it just now gets `trio.ClosedResourceError`."""
        if self._wire.socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._wire.socket)

    def was_cut(self) -> bool:
        """Whether the link or the upstream is why the response did not end."""
        body = self._body
        if body is None or body.complete:
            return False
        if body.status and body.broken:
            return True
        return trio.current_time() - body.heard >= SUSPECT_SILENCE_SECONDS
