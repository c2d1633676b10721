"""A reply that outlives the connections on which it is read."""

import math
from collections.abc import Callable
from contextlib import suppress

import msgspec
import trio

from streamkeel.core.failure import Headers
from streamkeel.net.connection import Connection
from streamkeel.protocols.relay import names
from streamkeel.protocols.relay.steps import ReplyHead
from streamkeel.runtime.alarm import Alarm

_PIECE_BYTES = 64 * 1024  # so that a slow reader's backlog is no second copy of the log


class ReplyLog:
    """An `Outbox` that keeps its bytes, for a near end to read from any offset.

    It has one reader at most, and a new one replaces the old. To its exchange, the
    client has left once nobody has read for `grace` seconds, or once it is withdrawn.
    `has_room` is asked before it grows.
    """

    is_behind = False  # it takes all at once

    def __init__(self, grace: float, has_room: Callable[[int], bool]) -> None:
        self.expires = trio.current_time() + grace
        self.is_whole = False
        self.was_delivered = False  # as far as we know: the link may have been dead
        self._grace = grace
        self._has_room = has_room
        self._data = bytearray()
        self._feed: Feed | None = None
        self._withdrawal = Alarm()

    @property
    def size(self) -> int:
        return len(self._data)

    @property
    def is_gone(self) -> bool:
        return trio.current_time() >= self.expires

    def start_stream(self, headers: Headers) -> None:
        self._append(_head_line(200, headers))

    def stream(self, data: bytes, *, last: bool = False) -> None:
        if last and _is_shutting_down():
            return self.abort()  # so the near end waits for the next gateway
        if last:
            data += names.END
        self._append(data)
        self.is_whole = last
        if self._feed:
            self._send(self._feed)
        elif last:
            self.extend_grace()

    def respond(self, status: int, body: bytes, headers: Headers) -> None:
        self._append(_head_line(status, headers))
        self.stream(body, last=True)

    def flush(self) -> None:
        pass

    async def send_more(self) -> None:
        await trio.lowlevel.checkpoint()

    async def finish(self) -> None:
        pass

    async def wait_for_hangup(self) -> None:
        # A reader that leaves meanwhile starts a grace that ends after this wait does.
        while not self.is_gone:
            wake_up = min(self.expires, trio.current_time() + self._grace)
            with self._withdrawal.at(wake_up):
                await trio.sleep_forever()

    def abort(self) -> None:
        self._dismiss_reader()
        self.expires = -math.inf
        self._data = bytearray()
        self._withdrawal.dismiss()

    def extend_grace(self) -> None:
        if self._feed is None and not self.is_gone:
            self.expires = trio.current_time() + self._grace

    def shorten_grace(self, seconds: float) -> None:
        self._grace = min(self._grace, seconds)
        if self._feed is None:
            self.expires = min(self.expires, trio.current_time() + self._grace)
        self._withdrawal.ring()

    def attach(self, client: Connection, offset: int, headers: Headers) -> "Feed":
        """The client is its reader at once, so no grace can end before `serve` runs."""
        feed = Feed(client, offset)
        if self.is_gone:
            feed.alarm.dismiss()
            return feed
        self._dismiss_reader()
        self._feed, self.expires = feed, math.inf
        client.start_stream(headers)
        feed.write(names.HEARTBEAT)
        self._send(feed)
        return feed

    async def serve(self, feed: "Feed") -> None:
        """Returns when the client has it all, has left, or has been replaced."""
        try:
            await self._keep_feeding(feed)
        finally:
            if self._feed is feed:
                self._feed = None
                self.extend_grace()
            if not feed.has_all:
                feed.client.abort()

    async def _keep_feeding(self, feed: "Feed") -> None:
        client = feed.client
        while not feed.alarm.dismissed:
            with feed.alarm.at(feed.wrote + names.HEARTBEAT_SECONDS):
                if not client.is_behind:
                    return await client.wait_for_hangup()
                await feed.send_more()
            if not feed.alarm.dismissed:
                self._send(feed)
                feed.beat()

    def _append(self, data: bytes) -> None:
        if self.is_gone or not data:
            return
        if self._has_room(len(data)):
            self._data += data
        else:
            self.abort()

    def _send(self, feed: "Feed") -> None:
        has_more = True
        while has_more and feed.is_ready:
            piece = bytes(self._data[feed.offset : feed.offset + _PIECE_BYTES])
            feed.offset += len(piece)
            has_more = feed.offset < len(self._data)
            if self.is_whole and not has_more:
                feed.finish(piece)
                self.was_delivered |= feed.has_all
            elif piece:
                feed.write(piece)
            if feed.client.is_behind:
                feed.alarm.ring()  # its task now has to wait for room

    def _dismiss_reader(self) -> None:
        feed, self._feed = self._feed, None
        if feed:
            feed.alarm.dismiss()


class Feed:
    """One connection's place in the log. Its task is dismissed when it is over."""

    def __init__(self, client: Connection, offset: int) -> None:
        self.client = client
        self.offset = offset
        self.wrote = trio.current_time()
        self.has_all = False
        self.alarm = Alarm()

    @property
    def is_ready(self) -> bool:
        return not (self.alarm.dismissed or self.client.is_behind)

    def write(self, data: bytes, *, last: bool = False) -> None:
        self.wrote = trio.current_time()
        try:
            self.client.stream(data, last=last)
        except OSError:
            self.alarm.dismiss()

    def finish(self, data: bytes) -> None:
        self.write(data, last=True)
        self.has_all = not self.alarm.dismissed
        self.alarm.dismiss()

    def beat(self) -> None:
        now = trio.current_time()
        if now < self.wrote + names.HEARTBEAT_SECONDS:
            return
        self.wrote = now
        if self.is_ready:
            self.write(names.HEARTBEAT)

    async def send_more(self) -> None:
        with suppress(OSError):
            return await self.client.send_more()
        self.alarm.dismiss()


def _head_line(status: int, headers: Headers) -> bytes:
    texts = [(name.decode(), value.decode()) for name, value in headers]
    return msgspec.json.encode(ReplyHead(status, texts)) + b"\n"


def _is_shutting_down() -> bool:
    """An ending is written outside the exchange's nursery, so only that cancels it."""
    return trio.current_effective_deadline() == -math.inf
