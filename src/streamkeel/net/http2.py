"""An httpx transport for one HTTP/2 connection.

We speak HTTP/2 for its PING, which crosses every tunnel: it keeps a link's idle limit
from firing while a model is silent, and shows a link that has died. Streams are not
multiplexed, since one cut would then hit every open reply.
"""

from collections.abc import Awaitable, Callable
from copy import copy

import httpx
import trio
from trio.lowlevel import wait_readable, wait_writable

from streamkeel.net.habits import Habits
from streamkeel.net.http2_session import Http2Session, Http2Stream, Lesson
from streamkeel.net.transport import SEND_SECONDS, Body, Transport
from streamkeel.net.wire import Wire

PONG_SECONDS = 10
# A PING queues behind the request in every buffer on the way, so while the request
# may still be travelling, the answer gets the time that a slow uplink would need.
SLOW_UPLINK_BYTES_PER_SECOND = 16_000
LONGEST_UPLINK_SECONDS = 35


class Http2Transport(Transport):
    """Moves bytes between a wire and a session, and keeps the time.

    Silence counts only while somebody waits in `advance`. So a reader that a slow
    client holds up neither sends a PING nor misses its answer.
    """

    def __init__(self, wire: Wire, habits: Habits) -> None:
        self._wire = wire
        self._habits = habits
        self._session = Http2Session()
        self._pinged_after: float | None = None  # the silence before the latest PING
        self._uploaded_at = 0.0
        if habits.take_doubt():
            self._session.ping_first()

    def is_open(self) -> bool:
        """An idle connection may have been sent a PING, new settings or a GOAWAY."""
        try:
            while self._session.is_reusable:
                data = self._wire.receive_ready()
                if data is None:
                    return True
                self._take(data)
        except OSError:
            pass
        self._learn()
        return False

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        stream = self._session.begin(request)
        self._body = body = _Http2Body(stream, self._advance, self._take_ready)
        self._uploaded_at = trio.current_time()
        while not (stream.status or stream.is_over):
            await self._advance()
        if stream.error and not stream.status:
            self._learn()
            if not self._session.was_greeted:
                self._habits.note_no_greeting(trio.current_time())
            raise copy(stream.error)  # or a cycle through it would keep the request
        self._habits.note_greeting()
        body.status, body.headers = stream.status, stream.headers
        return httpx.Response(body.status, headers=body.headers, stream=body)

    async def _advance(self) -> None:
        """Send what can be sent, and wait for one sign of life."""
        try:
            self._send()
            if self._is_upload_stuck():
                problem = f"it took no more of the request for {SEND_SECONDS} s"
                self._session.lose(httpx.WriteTimeout(problem))
            elif not await self._is_alive():
                self._habits.note_missed_pong()
                self._session.miss_pong()
        except OSError as error:
            self._session.lose(httpx.ReadError(str(error)))
        if self._session.lessons:
            self._learn()

    def _take_ready(self) -> None:
        try:
            if (data := self._wire.receive_ready()) is not None:
                self._take(data)
                self._send()
        except OSError as error:
            self._session.lose(httpx.ReadError(str(error)))
        if self._session.lessons:
            self._learn()

    async def _is_alive(self) -> bool:
        interval = self._habits.ping_interval(trio.current_time())
        if await self._stirs_within(interval):
            return True
        self._pinged_after = interval
        self._session.ping()
        self._send()
        return await self._stirs_within(PONG_SECONDS + self._uplink_seconds())

    async def _stirs_within(self, seconds: float) -> bool:
        with trio.move_on_after(seconds):
            if self._wire.backlog:
                await self._receive_or_make_room()
            else:
                self._take(await self._wire.receive())
            return True
        return False

    async def _receive_or_make_room(self) -> None:
        """Room in a full socket is a sign of life too: the peer has taken data."""

        async def wake_on(wait: Callable[[int], Awaitable[None]]) -> None:
            await wait(self._wire.socket.fileno())
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(wake_on, wait_readable)
            nursery.start_soon(wake_on, wait_writable)
        data = self._wire.receive_ready()
        if data is not None:
            self._take(data)

    def _send(self) -> None:
        wire, session = self._wire, self._session
        try:
            wire.flush()
            while not wire.backlog and session.upload():
                self._uploaded_at = trio.current_time()
                wire.write(session.data_to_send())
                wire.flush()
            if data := session.data_to_send():
                wire.write(data)
        except OSError:
            # The upstream may have said why before it closed, so the reading goes on.
            wire.backlog = None

    def _take(self, data: bytes) -> None:
        if not data:
            return self._session.lose(httpx.ReadError("the connection was closed"))
        self._session.receive(data)

    def _is_upload_stuck(self) -> bool:
        """The server may answer every PING, and never open its window."""
        stream = self._session.stream
        if stream.status or not stream.unsent:
            return False
        return trio.current_time() - self._uploaded_at >= SEND_SECONDS

    def _uplink_seconds(self) -> float:
        stream = self._session.stream
        travelling = max(stream.sent - stream.arrived, 0)
        return min(travelling // SLOW_UPLINK_BYTES_PER_SECOND, LONGEST_UPLINK_SECONDS)

    def _learn(self) -> None:
        now, lessons = trio.current_time(), self._session.lessons
        if Lesson.BROKEN_HTTP2 in lessons:
            self._habits.note_broken_http2(now)
        if Lesson.TOO_MANY_PINGS in lessons and self._pinged_after:
            self._habits.note_objection(self._pinged_after, now)
        lessons.clear()

    async def aclose(self) -> None:
        self._wire.close()
        self._session.close()
        self._body = None  # it refers back to us


class _Http2Body(Body):
    """The data that came before a break is handed out before the error is."""

    def __init__(
        self,
        stream: Http2Stream,
        advance: Callable[[], Awaitable[None]],
        take_ready: Callable[[], None],
    ) -> None:
        self.status = 0
        self.headers = []
        self.heard = trio.current_time()
        self._stream = stream
        self._advance = advance
        self._take_ready = take_ready

    @property
    def complete(self) -> bool:
        return self._stream.complete

    @property
    def broken(self) -> bool:
        return self._stream.error is not None

    def take_ready(self) -> bool:
        if not self._stream.is_over:
            self._take_ready()
        return bool(self._stream.pieces)

    async def __anext__(self) -> bytes:
        stream = self._stream
        while not stream.pieces:
            if stream.complete:
                raise StopAsyncIteration
            if stream.error:
                raise copy(stream.error)
            await self._advance()
        self.heard = trio.current_time()
        data = b"".join(stream.pieces)
        stream.pieces.clear()
        return data
