"""An httpx transport for one HTTP/1.1 connection.

httpx's own yields one HTTP chunk at a time, which costs each event a scheduler round
and a write: twelve times as much in a burst. This one yields all the body that a read
brought, de-chunked by httptools.
"""

from copy import copy
from enum import Enum, auto

import httptools
import httpx
import trio

from streamkeel.net.proxies import ProxyServer
from streamkeel.net.transport import SEND_SECONDS, Body, Transport
from streamkeel.net.wire import READ_SIZE, Wire, http_head

MAX_HEAD_BYTES = 256 * 1024
_BURST_READ_SIZE = 256 * 1024  # once a read has been full; it saves 8% of a burst
_LARGE_BODY_BYTES = 128 * 1024
_FRAMING_HEADERS = (b"content-length", b"transfer-encoding")


class Http1Transport(Transport):
    """Writes a request whole, then reads. `forwarder` is a proxy with no tunnel."""

    def __init__(self, wire: Wire, forwarder: ProxyServer | None) -> None:
        self._wire = wire
        self._forwarder = forwarder

    def is_open(self) -> bool:
        return self._wire.is_quiet()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        wire = self._wire
        try:
            self._write(request)
            while wire.backlog:
                with trio.fail_after(SEND_SECONDS):
                    await wire.send_more()
        except trio.TooSlowError:
            problem = f"it took no more of the request for {SEND_SECONDS} s"
            raise httpx.WriteTimeout(problem) from None
        except OSError:
            wire.backlog = None  # the upstream may have said why before it closed
        self._body = body = _Http1Body(wire)
        try:
            await body.read_head()
        except BaseException:
            await body.aclose()
            raise
        return httpx.Response(body.status, headers=body.headers, stream=body)

    def _write(self, request: httpx.Request) -> None:
        """A small one is one packet. A large one is not copied for that."""
        assert isinstance(request.stream, httpx.ByteStream)
        head, [body] = self._head(request), request.stream
        if len(body) < _LARGE_BODY_BYTES:
            return self._wire.write(head + body)
        self._wire.write(head)
        self._wire.write(body)

    def _head(self, request: httpx.Request) -> bytes:
        path, headers = request.url.raw_path, request.headers.raw
        if self._forwarder:
            path = b"http://" + request.url.netloc + path
            headers += self._forwarder.login_headers()
        return http_head(b"%b %b HTTP/1.1" % (request.method.encode(), path), headers)

    async def aclose(self) -> None:
        self._wire.close()


class _BodyState(Enum):
    IN_HEAD = auto()
    IN_BODY = auto()
    COMPLETE = auto()
    BROKEN = auto()


_IN_HEAD, _IN_BODY, _COMPLETE, _BROKEN = _BodyState


class _Http1Body(Body):
    """One response, as it is read. The `on_` methods are httptools' callbacks.

        IN_HEAD -> IN_BODY -> COMPLETE
           |          |
           +----------+-----> BROKEN

    An interim (1xx) response leaves it in the head. One read can pass through several
    states, so the data that came before a break is handed out before the error is.
    """

    def __init__(self, wire: Wire) -> None:
        self.status = 0
        self.headers = []
        self.heard = trio.current_time()
        self._wire = wire
        self._read_size = READ_SIZE
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)
        self._state = _IN_HEAD
        self._error: httpx.TransportError  # set on entering BROKEN

    @property
    def complete(self) -> bool:
        return self._state is _COMPLETE

    @property
    def broken(self) -> bool:
        return self._state is _BROKEN

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._state is _IN_HEAD:  # later ones are trailers
            self.headers.append((name.lower(), value.strip()))

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status < 200:
            self.headers.clear()
        elif self._state is _IN_HEAD:
            self.status = status
            self._state = _IN_BODY

    def on_message_complete(self) -> None:
        if self._state is _IN_HEAD:
            return
        self._state = _COMPLETE
        if not self._parser.should_keep_alive():
            self._wire.close()

    def on_message_begin(self) -> None:
        if self._state is _COMPLETE:
            raise httpx.RemoteProtocolError("a second response")  # stops the parser

    async def read_head(self) -> None:
        """Raises `httpx.ReadError` only if not one byte came."""
        size = 0
        while not self.status:
            if self._state is _BROKEN or size > MAX_HEAD_BYTES:
                raise httpx.RemoteProtocolError("the response has no valid head")
            try:
                data = await self._wire.receive()
            except OSError:
                data = b""
            size += len(data)
            if not size:
                raise httpx.ReadError("closed with no response")
            self._parse(data)

    async def __anext__(self) -> bytes:
        pieces = self._pieces
        while not pieces:
            if self._state is _COMPLETE:
                raise StopAsyncIteration
            if self._state is _BROKEN:
                raise copy(self._error)  # or its traceback would make a cycle
            try:
                self._parse(await self._wire.receive(self._read_size))
            except OSError as error:
                self._break(httpx.ReadError(str(error)))
        data = b"".join(pieces)
        pieces.clear()
        return data

    def take_ready(self) -> bool:
        if self._state is _IN_BODY:
            try:
                if (data := self._wire.receive_ready()) is not None:
                    self._parse(data)
            except OSError as error:
                self._break(httpx.ReadError(str(error)))
        return bool(self._pieces)

    def _parse(self, data: bytes) -> None:
        if not data:
            self._on_close()
            return
        self.heard = trio.current_time()
        if len(data) == READ_SIZE:
            self._read_size = _BURST_READ_SIZE
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._break(httpx.RemoteProtocolError("the response is not valid HTTP/1.1"))

    def _on_close(self) -> None:
        is_framed = any(name in _FRAMING_HEADERS for name, _ in self.headers)
        if self._state is _IN_HEAD or is_framed:
            self._break(httpx.ReadError("closed before the response was complete"))
        else:
            self._state = _COMPLETE
            self._wire.close()

    def _break(self, error: httpx.TransportError) -> None:
        """What follows a complete response spoils only the connection."""
        if self._state is not _COMPLETE:
            self._state = _BROKEN
            self._error = error
        self._wire.close()

    async def aclose(self) -> None:
        del self._parser  # it refers back to us, and would wait for the cycle collector
        if self._state is not _COMPLETE:
            self._wire.close()
