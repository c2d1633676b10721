"""A socket on trio, with writes that never wait.

`write` hands the kernel what it will take and queues the rest, so cancelling a task can
never tear a frame, and several tasks can write without a lock. It also spares each
event the extra scheduler rounds of a `trio.SocketStream`, which cost more than all our
parsing.
"""

import socket
import ssl
from collections import deque
from contextlib import suppress
from copy import copy

from trio.lowlevel import notify_closing, wait_readable, wait_writable

from streamkeel.core.failure import Headers
from streamkeel.net.nested_tls import NestedTls
from streamkeel.platforms import sockets

READ_SIZE = 65_536
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


def http_head(start_line: bytes, headers: Headers) -> bytes:
    """Every header must be one that was parsed, or one of ours.

    h11 would check each again, which is a sixth of a small request's work.
    """
    head = b"\r\n".join([start_line, *map(b": ".join, headers), b"\r\n"])
    assert head.count(b"\n") == head.count(b"\r") == len(headers) + 2
    return head


class Wire:
    """A non-blocking socket, plain or TLS, and the bytes that it has yet to send.

    `backlog` is None while the kernel has taken all that was written. Otherwise some
    task must `drain` it. Errors are `OSError`s, as the socket raises them.
    """

    __slots__ = ("_ended", "_error", "_is_tls", "_stream", "backlog", "socket")

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.socket = sock
        self.backlog: deque[memoryview] | None = None
        self._stream: socket.socket | NestedTls = sock  # the innermost layer
        self._is_tls = isinstance(sock, ssl.SSLSocket)  # as a TLS listener accepts it
        # How the stream ended, if that was met while there was still data to return.
        self._ended = False
        self._error: OSError | None = None

    async def start_tls(
        self, context: ssl.SSLContext, hostname: str, protocols: list[str]
    ) -> str | None:
        """Returns the one of `protocols` that the server chose, if it chose."""
        context.set_alpn_protocols(protocols)  # shared, but copied before we yield
        secure: ssl.SSLSocket | NestedTls
        if isinstance(self.socket, ssl.SSLSocket):
            secure = NestedTls(self.socket, context, hostname)
        else:
            self.socket = secure = context.wrap_socket(
                self.socket,
                server_hostname=hostname,
                do_handshake_on_connect=False,
                suppress_ragged_eofs=False,
            )
        self._stream = secure
        self._is_tls = True
        while True:
            try:
                secure.do_handshake()
                return secure.selected_alpn_protocol()
            except ssl.SSLWantReadError:
                await wait_readable(self.socket)
            except ssl.SSLWantWriteError:
                await wait_writable(self.socket)

    def expect_acknowledgements(self, seconds: int) -> None:
        """Where the system can, it then gives up a link that takes none of our data."""
        sockets.expect_acknowledgements(self.socket, seconds)

    def end_output(self) -> None:
        """The peer reads the end of the stream. What it still sends is unreadable."""
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.fileno() >= 0:
            with suppress(ssl.SSLError):  # we do not wait for its own notice
                self.socket.unwrap()
        self.socket.shutdown(socket.SHUT_WR)

    def peer_certificate(self) -> bytes | None:
        assert isinstance(self._stream, ssl.SSLSocket | NestedTls)
        return self._stream.getpeercert(binary_form=True)

    async def receive(self, most: int = READ_SIZE) -> bytes:
        """Empty at the end of the stream."""
        while True:
            if not (self._error or self._ended):
                await wait_readable(self.socket)
            data = self.receive_ready(most)
            if data is not None:
                return data

    def receive_ready(self, most: int = READ_SIZE) -> bytes | None:
        """What the socket holds now, if anything.

        A request is nearly always there when we look. Not to wait for it, with the
        deadline that a wait needs, saves a tenth of a small request's work.
        """
        if self._error:
            raise copy(self._error)  # or its traceback would make a cycle
        if self._ended:
            return b""
        try:
            data = self._stream.recv(most)
        except _NOT_READY:
            return None
        if self._is_tls and data:
            return self._with_further_records(data)
        return data

    def _with_further_records(self, first: bytes) -> bytes:
        """TLS gives one record a call, and each is often a single event."""
        data = bytearray(first)
        try:
            while len(data) < READ_SIZE:
                more = self._stream.recv(READ_SIZE)
                if not more:
                    self._ended = True
                    break
                data += more
        except _NOT_READY:
            pass
        except OSError as error:
            self._error = error.with_traceback(None)
        return bytes(data)

    def is_quiet(self) -> bool:
        """Whether it is open with nothing to read, as an idle connection should be."""
        try:
            self._stream.recv(1)
        except _NOT_READY:
            return self._error is None
        except OSError:
            return False
        return False

    def write(self, data: bytes) -> None:
        if self.backlog is not None:
            self.backlog.append(memoryview(data))
        elif (sent := self._send(data)) < len(data):
            self.backlog = deque([memoryview(data)[sent:]])

    def flush(self) -> None:
        """Hand the kernel as much of the backlog as it will take now."""
        while self.backlog:
            sent = self._send(self.backlog[0])
            if sent == len(self.backlog[0]):
                self.backlog.popleft()
            elif sent:  # TLS takes one record a call
                self.backlog[0] = self.backlog[0][sent:]
            else:
                return
        self.backlog = None

    async def send_more(self) -> None:
        await wait_writable(self.socket)
        self.flush()

    async def drain(self) -> None:
        while self.backlog:
            await self.send_more()

    def _send(self, data: bytes | memoryview) -> int:
        try:
            return self._stream.send(data)
        except _NOT_READY:
            return 0

    def close(self) -> None:
        self.backlog = None
        if self.socket.fileno() >= 0:
            notify_closing(self.socket)
            self.socket.close()
