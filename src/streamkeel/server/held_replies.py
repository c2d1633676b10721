"""The replies that this gateway holds for near ends, and the memory that they take."""

from collections import OrderedDict
from functools import partial

import trio

from streamkeel.config.settings import Settings
from streamkeel.core.failure import HttpError
from streamkeel.net.connection import check_body_size
from streamkeel.runtime.reply_log import ReplyLog
from streamkeel.server.budget import Budget, Share

SWEEP_SECONDS = 5
_LAST_GRACE = 1  # for a reader whose connection was accepted already
_BYTES_OF_A_REPLY = 2048  # what Python spends on one, beside its data
_PART_FOR_DELIVERED = 10  # a tenth of the limit


class HeldReply:
    """One id's request as it arrives, and then its reply.

    Each upload of it brings a stretch of the same bytes, so they cannot disturb each
    other. The first to reach the end begins the work.
    """

    def __init__(
        self, key: str | None, tag: str, share: Share, settings: Settings
    ) -> None:
        self.key = key
        self.tag = tag
        self.grace = settings.relay.grace
        self.share = share
        self.log = ReplyLog(self.grace, partial(_has_room, share))
        self.upload: bytearray | None = bytearray()  # until the work begins
        self.is_withdrawn = False
        self.forget_at = self.log.expires  # if it was withdrawn
        share.grow(_BYTES_OF_A_REPLY)

    @property
    def is_stale(self) -> bool:
        """A withdrawn id is kept, so that a request which is late begins nothing."""
        if self.is_withdrawn:
            return trio.current_time() >= self.forget_at
        return self.log.is_gone

    def receive(self, offset: int, piece: bytes) -> None:
        if self.upload is None or self.log.is_gone:
            return
        new = piece[len(self.upload) - offset :]
        check_body_size(len(self.upload) + len(new))
        self.share.grow(len(new))
        self.upload += new
        self.log.extend_grace()

    def take_request(self) -> bytes:
        body, self.upload = bytes(self.upload or b""), None
        self.share.resize(_BYTES_OF_A_REPLY)
        return body

    def withdraw(self) -> None:
        self.is_withdrawn = True
        self.forget_at = trio.current_time() + self.grace
        self.upload = None
        self.log.abort()
        self.share.resize(min(self.share.bytes, _BYTES_OF_A_REPLY))


def _has_room(share: Share, size: int) -> bool:
    """No method, since a cycle would outlast the reply in a gateway that is idle."""
    try:
        share.grow(size)
    except HttpError:
        return False
    return True


class HeldReplies:
    """By id. All count against `limits.buffered_mb`, and go when their grace is over.

    A near end does not say that it has a whole reply, which would cost a request
    each time. So those that seem delivered stay too, but only in a part of the limit,
    from which the oldest go early.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._wanted: dict[str, HeldReply] = {}
        self._delivered: OrderedDict[str, tuple[HeldReply, int]] = OrderedDict()
        self._delivered_bytes = 0
        self._is_reachable = True

    def __len__(self) -> int:
        return len(self._wanted) + len(self._delivered)

    def find(self, reply_id: str) -> HeldReply | None:
        held = self._wanted.get(reply_id)
        if reply_id in self._delivered:
            held, _ = self._delivered[reply_id]
        if held and held.is_stale:
            self._forget(reply_id)
            return None
        return held

    def add(
        self, reply_id: str, key: str | None, tag: str, settings: Settings
    ) -> HeldReply:
        """Raises an `HttpError` if there is no room."""
        share = Share(self._budget, settings.limits.buffered_mb)
        held = self._wanted[reply_id] = HeldReply(key, tag, share, settings)
        return held

    def begin(self, held: HeldReply) -> None:
        """Its request is whole, so from now on it costs tokens."""
        if not self._is_reachable:
            held.log.shorten_grace(_LAST_GRACE)

    def stop_holding(self) -> None:
        """No lost reader will come back."""
        self._is_reachable = False
        for held in self._wanted.values():
            if held.upload is None:
                held.log.shorten_grace(_LAST_GRACE)

    def review(self, reply_id: str, settings: Settings) -> None:
        """A connection has done with this reply."""
        held = self.find(reply_id)
        if held is None or not held.log.was_delivered or reply_id in self._delivered:
            return
        self._delivered[reply_id] = self._wanted.pop(reply_id), held.share.bytes
        self._delivered_bytes += held.share.bytes
        most = settings.limits.buffered_mb * 2**20 // _PART_FOR_DELIVERED
        while self._delivered_bytes > most and len(self._delivered) > 1:
            self._forget(next(iter(self._delivered)))

    async def sweep_forever(self) -> None:
        while True:
            await trio.sleep(SWEEP_SECONDS)
            for reply_id in list(self._wanted):
                self.find(reply_id)
            for reply_id in list(self._delivered):
                if self.find(reply_id):
                    break  # the others are younger

    def _forget(self, reply_id: str) -> None:
        if reply_id in self._delivered:
            held, size = self._delivered.pop(reply_id)
            self._delivered_bytes -= size
        else:
            held = self._wanted.pop(reply_id)
        held.withdraw()
        held.share.resize(0)
