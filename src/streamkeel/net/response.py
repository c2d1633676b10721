"""An upstream's response, as the rest of the gateway may see it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import nullcontext, suppress

import httpx
import trio

from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.net import compression
from streamkeel.net.masking import Masks
from streamkeel.net.pool import Pool
from streamkeel.net.transport import Body, Transport

MAX_ERROR_BYTES = 256 * 1024
_BODY_SECONDS = 10  # for a body that is not a stream
Judge = Callable[[int, bytes, Mapping[str, str]], Failure]


class Response:
    """A status, headers and an uncompressed body. Whoever gets one closes it.

    Compression ends here, header and all, so a recording holds text in which keys can
    be found, and replays as a plain response. `chunks` raises `httpx.TransportError` at
    a cut, and `Failure` if the body cannot be uncompressed.
    """

    __slots__ = (
        "_ended",
        "_headers",
        "_pool",
        "_raw_chunks",
        "_stream",
        "_transport",
        "chunks",
        "secrets",
        "status",
    )

    def __init__(
        self,
        response: httpx.Response,
        transport: httpx.AsyncBaseTransport,
        pool: Pool,
        secrets: list[str],
    ) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.secrets = secrets
        self._stream = response.stream
        self._transport = transport
        self._pool = pool
        self._ended = False
        self._raw_chunks = aiter(response.stream)
        self.chunks: AsyncIterator[bytes] = self._raw_chunks
        self._headers: Headers = []
        codings = []
        for name, value in response.headers.raw:
            name = name.lower()
            if name == b"content-encoding":
                codings.append(value)
            else:
                self._headers.append((name, value))
        if codings:
            self._uncompress(compression.coding_of(codings))

    def _uncompress(self, coding: bytes) -> None:
        if coding in compression.READABLE:
            self.chunks = compression.inflated(self._raw_chunks, coding)
        elif coding:
            self.chunks = self._in_place_of_body(compression.why_unreadable(coding))

    async def _in_place_of_body(self, reason: str) -> AsyncIterator[bytes]:
        if self.status != 200:
            yield reason.encode()  # the error's status still counts
        raise Failure(Cause.LASTING_ERROR, reason)

    @property
    def headers(self) -> Headers:
        """Without any that echoes a key."""
        masks = self._masks()
        if not masks.found_in(b"\n".join(map(b" ".join, self._headers))):
            return self._headers
        return [pair for pair in self._headers if not masks.found_in(b" ".join(pair))]

    async def read(self, seconds: float = _BODY_SECONDS) -> bytes:
        """The rest of a short body, or as much of it as comes."""
        if self._ended:
            return b""
        body = bytearray()
        limit = nullcontext() if self.has_arrived() else trio.move_on_after(seconds)
        with limit, suppress(httpx.TransportError, Failure):
            while len(body) < MAX_ERROR_BYTES:
                data = await anext(self.chunks, None)
                if data is None:
                    self.ended()
                    break
                body += data
        return bytes(body)

    def has_arrived(self) -> bool:
        """Whether the end of the body is here, so that reading on will not wait."""
        return isinstance(self.chunks, Body) and self.chunks.complete

    def body_under_way(self) -> Body | None:
        """If it is read straight from a connection, and more of it is to come."""
        if isinstance(self.chunks, Body) and not self.chunks.complete:
            return self.chunks
        return None

    def interrupt(self) -> None:
        """From another task. The read that waits raises `trio.ClosedResourceError`."""
        assert isinstance(self._transport, Transport)
        self._transport.interrupt()

    def ended(self) -> None:
        self._ended = True

    def failure(self, body: bytes, judge: Judge) -> Failure:
        headers = dict(httpx.Headers(self.headers, encoding="latin-1").multi_items())
        [masked] = self._masks().reads([body])  # it may be cut inside a key
        return judge(self.status, masked, headers)

    def redacted(self, data: bytes) -> bytes:
        return self._masks().data(data)

    def _masks(self) -> Masks:
        return Masks(self.secrets, label="[key]")

    async def aclose(self) -> None:
        if self._ended:
            await self._close_body()
            return await self._pool.keep(self._transport)
        with trio.CancelScope(shield=True):
            await self._close_body()
            await self._pool.discard(self._transport)

    async def _close_body(self) -> None:
        for chunks in (self.chunks, self._raw_chunks):
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()
        await self._stream.aclose()
