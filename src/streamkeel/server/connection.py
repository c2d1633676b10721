"""One client connection, which carries one request."""

import socket
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11
import trio

from streamkeel.failure import Headers, HttpError
from streamkeel.net.wire import READ_SIZE, Wire, http_head

MAX_HEAD_BYTES = 64 * 1024
MAX_BODY_BYTES = 32 * 2**20
REQUEST_HEAD_SECONDS = 10
BODY_SECONDS = 300
SEND_SECONDS = 60  # for the client to take any more of a finished response
CLOSE_SECONDS = 5
_BODY_READ_SIZE = 2**20
_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}


class Connection:
    """A lost client is an `OSError`; a bad request is an `HttpError`."""

    __slots__ = (
        "_chunked",
        "_head",
        "_http",
        "headers",
        "method",
        "path",
        "query",
        "raw_head",
        "responded",
        "wire",
    )

    def __init__(self, sock: socket.socket) -> None:
        self.wire = Wire(sock)
        self.method = self.path = self.query = ""
        self.headers: Headers = []
        self.raw_head = b""  # the bytes read so far, for a WebSocket library to read again
        self.responded = False
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._head = b""  # sent with the first piece of the body, in one write
        self._chunked = False

    def header(self, name: bytes) -> bytes | None:
        for given, value in self.headers:
            if given == name:
                return value
        return None

    async def read_head(self) -> None:
        with trio.move_on_after(REQUEST_HEAD_SECONDS):
            while (event := self._next_event()) is h11.NEED_DATA:
                self.raw_head += await self._receive()
            assert isinstance(event, h11.Request)
            self.method = event.method.decode()
            self.path, mark, query = event.target.decode().partition("?")
            self.query = mark + query
            self.headers = list(event.headers)
            self._chunked = event.http_version >= b"1.1"
            return
        raise HttpError(408, f"the request head took more than {REQUEST_HEAD_SECONDS} s", retry_after=1)

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """`reserve` is told of each piece's size, and may refuse it."""
        too_large = f"the request body is larger than {MAX_BODY_BYTES // 2**20} MB"
        if int(self.header(b"content-length") or 0) > MAX_BODY_BYTES:
            raise HttpError(413, too_large)
        if self._http.they_are_waiting_for_100_continue:
            self.wire.write(http_head(_STATUS_LINES[100], []))
        self.raw_head = b""
        pieces: list[bytes] = []
        size = 0
        deadline = trio.current_time() + BODY_SECONDS
        while not isinstance(event := self._next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                if (size := size + len(event.data)) > MAX_BODY_BYTES:
                    raise HttpError(413, too_large)
                reserve(len(event.data))
                pieces.append(event.data)
                continue
            with trio.move_on_at(deadline) as scope:
                await self._receive(_BODY_READ_SIZE)
            if scope.cancelled_caught:
                raise HttpError(408, f"the request body took more than {BODY_SECONDS} s", retry_after=1)
        return b"".join(pieces)

    def respond(
        self, status: int, body: bytes, headers: Headers, content_type: bytes = b"application/json"
    ) -> None:
        sized = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
        head = self._encode_head(status, sized)
        self.wire.write(head if self.method == "HEAD" else head + body)

    def refuse(self, error: HttpError) -> None:
        self.respond(error.status, error.body(), error.headers)

    def start_stream(self, headers: Headers) -> None:
        unbuffered = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
        framing = [(b"transfer-encoding", b"chunked")] if self._chunked else []
        own = [(b"content-type", b"text/event-stream"), *framing, *unbuffered]
        self._head = self._encode_head(200, own + headers)

    def stream(self, data: bytes, *, last: bool = False) -> None:
        if self._chunked:
            data = b"%x\r\n%b\r\n%b" % (len(data), data, b"0\r\n\r\n" if last else b"")
        if self._head:
            data, self._head = self._head + data, b""
        self.wire.write(data)

    async def wait_for_hangup(self) -> None:
        with suppress(OSError):
            while await self.wire.receive():
                pass

    async def close(self) -> None:
        """Deliver what is left, then close. Closing with unread input would reset, and lose the tail."""
        wire = self.wire
        try:
            with suppress(OSError, trio.TooSlowError):
                try:
                    while wire.backlog:
                        with trio.fail_after(SEND_SECONDS):
                            await wire.send_more()
                except trio.Cancelled:  # at shutdown
                    with trio.move_on_after(CLOSE_SECONDS, shield=True), suppress(OSError):
                        await wire.drain()
                    raise
                if self.responded:
                    wire.socket.shutdown(socket.SHUT_WR)
                    with trio.move_on_after(CLOSE_SECONDS):
                        await self.wait_for_hangup()
        finally:
            wire.close()

    def _encode_head(self, status: int, headers: Headers) -> bytes:
        self.responded = True
        del self._http  # a stream may stay open for an hour
        return http_head(_STATUS_LINES[status], [*headers, (b"connection", b"close")])

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            # h11's message can quote a header line, and so a key.
            problem = str(error).partition(":")[0]
            raise HttpError(
                error.error_status_hint, f"the request is not valid HTTP/1.1: {problem}"
            ) from None

    async def _receive(self, most: int = READ_SIZE) -> bytes:
        data = await self.wire.receive(most)
        if not data:
            raise ConnectionAbortedError("the client left before its request was complete")
        self._http.receive_data(data)
        return data
