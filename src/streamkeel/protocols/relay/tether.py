"""The near end's place in a reply's log."""

import msgspec

from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.core.tether import Hold, Sequel, Tether
from streamkeel.protocols.relay import names
from streamkeel.protocols.relay.steps import ReplyHead
from streamkeel.protocols.sse import UNREADABLE

_LONGEST_HEAD = 2**20
_LONGEST_NUMBER = 12
_UNKNOWN, _UNFINISHED = 404, 409


class RelayTether(Tether):
    """Counts the log's bytes, and asks for the rest of the very same reply.

    Until the far end has named the reply by its tag, it may not have the whole request.
    It then says how much it has, and gets the rest.
    """

    silence = names.DEAD_SECONDS
    idle_seconds = names.IDLE_SECONDS
    asks_before_resending = True

    def __init__(self) -> None:
        self.patience = names.USUAL_GRACE
        self._tag: bytes | None = None
        self._offset = 0
        self._upload_from: int | None = None
        self._most_received = 0
        self._was_asked = False  # the latest request was for the reply, with no body
        self._head_line = b""

    def answered(self, status: int, headers: Headers) -> Hold:
        given = dict(headers)
        if names.MARK not in headers:
            return self._answered_by_another(status)
        if status == 200:
            return self._attach(given)
        if self._tag is None and status == _UNFINISHED:
            return self._upload_rest(_number(given.get(names.RECEIVED)) or 0)
        if self._tag is None and status == _UNKNOWN and self._was_asked:
            return self._upload_rest(0)
        if status >= 500 and self._was_asked:
            return Hold.AGAIN
        return Hold.REFUSED

    def take(self, data: bytes) -> bytes:
        data = data.replace(names.HEARTBEAT, b"")
        self._offset += len(data)
        if data.endswith(names.END):
            data, self.is_whole = data[:-1], True
        if self.head is None:
            return self._after_head(data)
        return data

    def rejoin(self) -> Sequel:
        start, self._upload_from = self._upload_from, None
        self._was_asked = start is None
        if start is not None:
            return Sequel("POST", query={"from": str(start)}, body_from=start)
        query = {"from": str(self._offset)}
        if self._tag:
            query["tag"] = self._tag.decode("latin-1")
        return Sequel("GET", query=query)

    def farewell(self) -> Sequel:
        return Sequel("DELETE")

    def _answered_by_another(self, status: int) -> Hold:
        """By a proxy on the way, or by a server that is no far end."""
        if self._tag or status >= 500:
            return Hold.AGAIN
        if status == 200:
            raise Failure(Cause.LASTING_ERROR, "it is not a streamkeel gateway")
        return Hold.REFUSED

    def _upload_rest(self, received: int) -> Hold:
        self._upload_from = received
        if received <= self._most_received:
            return Hold.AGAIN
        self._most_received = received
        return Hold.NEARER

    def _attach(self, headers: dict[bytes, bytes]) -> Hold:
        tag = headers.get(names.TAG)
        if not tag or self._tag not in (None, tag):
            return Hold.LOST
        self._tag = tag
        grace = _number(headers.get(names.GRACE)) or names.USUAL_GRACE
        self.patience = grace + names.HEARTBEAT_SECONDS  # it counts from our last byte
        return Hold.ATTACHED

    def _after_head(self, data: bytes) -> bytes:
        line, newline, rest = data.partition(b"\n")
        self._head_line += line
        if newline:
            self.head = _read_head(self._head_line)
        elif self.is_whole or len(self._head_line) > _LONGEST_HEAD:
            raise Failure(Cause.MALFORMED)
        return rest


def _read_head(line: bytes) -> tuple[int, Headers]:
    try:
        head = msgspec.json.decode(line, type=ReplyHead)
    except UNREADABLE:
        raise Failure(Cause.MALFORMED) from None
    return head.status, [(name.encode(), text.encode()) for name, text in head.headers]


def _number(digits: bytes | None) -> int | None:
    if digits and digits.isdigit() and len(digits) <= _LONGEST_NUMBER:
        return int(digits)
    return None
