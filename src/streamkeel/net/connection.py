"""One client connection. It carries one request, unless the client is a near end."""

import io
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11
import trio

from streamkeel.core.failure import Headers, HttpError
from streamkeel.net.wire import Wire

MAX_HEAD_BYTES = 64 * 1024
MAX_BODY_BYTES = 32 * 2**20
REQUEST_HEAD_SECONDS = 10
BODY_SECONDS = 300
SEND_SECONDS = 60  # for the client to take any more of a finished response
CLOSE_SECONDS = 5
_SMALL_REPLY_BYTES = 4096  # it leaves at once, even for a client that is not reading
_BODY_READ_SIZE = 2**20
_CHUNKED_READ_SIZE = 32 * 1024  # tiny chunks are slow to parse, and others must wait
_REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}
_END_OF_MESSAGE = h11.EndOfMessage()
_CLOSE = (b"connection", b"close")
_STREAM_HEADERS = [
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Connection:
    """h11 reads the request and frames the response, and so keeps both in order.

    A lost client is an `OSError`, and a bad request an `HttpError`. It is an `Outbox`.
    """

    __slots__ = (
        *("_http", "_reply_bytes", "_sent_more", "_unsent_head", "headers", "method"),
        *("may_go_on", "path", "query", "raw_head", "responded", "wire"),
        "_has_ended_output",
    )

    def __init__(self, sock: socket.socket) -> None:
        self.wire = Wire(sock)
        self._http = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
        self._has_ended_output = False
        self._clear()

    def _clear(self) -> None:
        self.method = self.path = self.query = ""
        self.headers: Headers = []
        self.raw_head = b""  # the bytes so far, for a WebSocket library to read again
        self.responded = False
        self.may_go_on = False  # to a further request, after a stream that ends whole
        self._unsent_head = b""  # it goes out with the body's first piece
        self._sent_more = False  # after its request
        self._reply_bytes = 0

    @property
    def is_secure(self) -> bool:
        return isinstance(self.wire.socket, ssl.SSLSocket)

    def header(self, name: bytes) -> bytes | None:
        for given, value in self.headers:
            if given == name:
                return value
        return None

    async def read_head(self) -> None:
        deadline = trio.current_time() + REQUEST_HEAD_SECONDS
        event: object = h11.NEED_DATA
        while not isinstance(event, h11.Request):
            # h11 limits only a head that is still incomplete, so it gets no more.
            room = MAX_HEAD_BYTES - len(self.raw_head)
            if room <= 0:
                limit = f"{MAX_HEAD_BYTES // 1024} KB"
                raise HttpError(431, f"the request head is larger than {limit}")
            data = await self._receive(room, deadline, "head", REQUEST_HEAD_SECONDS)
            self.raw_head += data
            event = self._next_event()
        self.method = event.method.decode()
        self.path, mark, query = event.target.decode().partition("?")
        self.query = mark + query
        named = event.headers.raw_items()
        self.headers = [(name.lower(), value) for name, value in named]

    async def read_body(self, reserve: Callable[[int], None]) -> bytes:
        """`reserve` is told of each piece's size, and may refuse it."""
        body = io.BytesIO()  # which gives its bytes up without a copy

        def take(piece: bytes) -> None:
            check_body_size(body.tell() + len(piece))
            reserve(len(piece))
            body.write(piece)

        await self.read_pieces(take)
        return body.getvalue()

    async def read_pieces(self, take: Callable[[bytes], None]) -> None:
        self.raw_head = b""
        read_size = _CHUNKED_READ_SIZE
        if self.header(b"transfer-encoding") is None:
            read_size = _BODY_READ_SIZE
            check_body_size(int(self.header(b"content-length") or 0))
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(
                status_code=100, headers=[], reason=_REASONS[100]
            )
            self.wire.write(self._http.send(go_on))
        deadline = trio.current_time() + BODY_SECONDS
        has_had_its_turn = False  # a fast sender must not hold the loop
        while not isinstance(event := self._next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                take(event.data)
                continue
            if has_had_its_turn:
                await trio.lowlevel.checkpoint()
            await self._receive(read_size, deadline, "body", BODY_SECONDS)
            has_had_its_turn = True

    def respond(
        self,
        status: int,
        body: bytes,
        headers: Headers,
        content_type: bytes = b"application/json",
    ) -> None:
        own = [(b"content-type", content_type), (b"content-length", b"%d" % len(body))]
        self._begin(status, [*own, *headers, _CLOSE])
        self.stream(b"" if self.method == "HEAD" else body, last=True)

    def start_stream(self, headers: Headers) -> None:
        headers = _STREAM_HEADERS + headers
        if not self.may_go_on:
            headers.append(_CLOSE)
        self._begin(200, headers)

    def stream(self, data: bytes, *, last: bool = False) -> None:
        framed, self._unsent_head = self._unsent_head, b""
        if data:
            framed += self._http.send(h11.Data(data))
        if last:
            framed += self._http.send(_END_OF_MESSAGE)
        self._reply_bytes += len(framed)
        self.wire.write(framed)

    @property
    def is_behind(self) -> bool:
        return bool(self.wire.backlog)

    @property
    def is_owed(self) -> bool:
        """It has asked, and waits for a response or for the rest of one."""
        is_unanswered = bool(self.method) and not self.responded
        return is_unanswered or self.is_behind

    def flush(self) -> None:
        self.wire.flush()

    async def send_more(self) -> None:
        await self.wire.send_more()

    async def finish(self) -> None:
        with suppress(OSError, trio.TooSlowError):
            await self._deliver_the_rest()
            if self.responded:
                self._end_output()

    def _end_output(self) -> None:
        if self._has_ended_output:
            return
        self._has_ended_output = True
        with suppress(OSError):
            self.wire.end_output()

    async def wait_for_hangup(self) -> None:
        """We take one request at a time, so what more the client sends is dropped."""
        if self.wire.socket.fileno() < 0:
            return
        with suppress(OSError, trio.ClosedResourceError):
            while await self.wire.receive():
                self._sent_more = True

    @property
    def is_reusable(self) -> bool:
        """Request and response are whole, and neither side asked for a close."""
        if self._http.our_state is not h11.DONE or self.wire.socket.fileno() < 0:
            return False
        return self._http.their_state is h11.DONE and not self._has_surplus()

    async def start_next_cycle(self) -> None:
        """Deliver what is left of the response, and forget its request."""
        await self._deliver_the_rest()
        self._http.start_next_cycle()
        self._clear()

    def abort(self) -> None:
        self.wire.close()

    async def close(self) -> None:
        """Deliver what is left, then close. Unread input would turn that to a reset."""
        try:
            with suppress(OSError, trio.TooSlowError):
                await self._deliver_the_rest()
                if self.responded and self._risks_a_reset():
                    self._end_output()
                    with trio.move_on_after(CLOSE_SECONDS):
                        await self.wait_for_hangup()
        except trio.Cancelled:  # at shutdown
            with trio.move_on_after(CLOSE_SECONDS, shield=True), suppress(OSError):
                await self.wire.drain()
            raise
        finally:
            self.wire.close()

    def _risks_a_reset(self) -> bool:
        """Only then do we wait for the client to close first, as nginx does.

        Waiting for every client costs a tenth of a small request's work.
        """
        if self.is_secure:  # TLS has an ending of its own
            return True
        if self._reply_bytes > _SMALL_REPLY_BYTES:  # the kernel may still hold its end
            return True
        if self._http.their_state not in (h11.DONE, h11.MUST_CLOSE):
            return True
        return self._has_surplus() or not self.wire.is_quiet()

    def _has_surplus(self) -> bool:
        surplus, _ = self._http.trailing_data
        return bool(surplus) or self._sent_more

    async def _deliver_the_rest(self) -> None:
        while self.is_behind:
            with trio.fail_after(SEND_SECONDS):
                await self.wire.send_more()

    def _begin(self, status: int, headers: Headers) -> None:
        self.responded = True
        head = h11.Response(
            status_code=status, headers=headers, reason=_REASONS[status]
        )
        self._unsent_head = self._http.send(head)

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            # h11's message can quote a header line, and so a key.
            problem = str(error).partition(":")[0]
            message = f"the request is not valid HTTP/1.1: {problem}"
            raise HttpError(error.error_status_hint, message) from None

    async def _receive(
        self, most: int, deadline: float, part: str, seconds: int
    ) -> bytes:
        """Give h11 the client's next bytes."""
        data = self.wire.receive_ready(most)
        if data is None:
            with trio.move_on_at(deadline):
                data = await self.wire.receive(most)
        if data is None:
            problem = f"the request {part} took more than {seconds} s"
            raise HttpError(408, problem, retry_after=1)
        if not data:
            raise ConnectionAbortedError("the client left before its request was whole")
        self._http.receive_data(data)
        return data


def check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        limit = f"{MAX_BODY_BYTES // 2**20} MB"
        raise HttpError(413, f"the request body is larger than {limit}")
