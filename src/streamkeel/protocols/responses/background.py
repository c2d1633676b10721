"""Background mode, in which the provider writes on after a cut."""

import re

import msgspec
from msgspec import Struct

from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.core.tether import Hold, Sequel, Tether
from streamkeel.protocols import sse
from streamkeel.protocols.responses.shapes import ENDINGS, KEEPALIVES
from streamkeel.protocols.surrogates import with_stand_ins

_USABLE_ID = re.compile(r"[\w=+-]{1,2000}", re.ASCII)  # it becomes a part of a path
_PASSING_STATUSES = (408, 409, 429)
_SILENT_SECONDS = 60  # a model may think for longer, but to ask again costs nothing
_MOST_WASTED = 3  # connections in a row that bring only repeats or garbage
_MOST_FRUITLESS = 60  # answers in a row that bring no event; it asks once a second


class _Job(Struct):
    id: object = None
    background: object = None


class _Heading(Struct):
    type: object = None
    sequence_number: object = None
    response: _Job | None = None


_read = msgspec.json.Decoder(_Heading).decode


class BackgroundTether(Tether):
    """Asks for the events after the last whole one, by its number.

    Only whole frames are given to the decoder, so a torn one can simply come again. A
    body that does not open by naming a background response is given as it comes.
    """

    patience = 600

    def __init__(self) -> None:
        self._id: str | None = None
        self._last = -1  # the number of the latest event that was given
        self._finder = sse.FrameFinder()
        self._frames: list[bytes] = []
        self._opening: list[bytes] = []  # all that came before the first frame ended
        self._is_spoiled = False  # this connection brought something that is no frame
        self._has_wasted = False  # it has, since the last new event
        self._wasted = 0
        self._fruitless = 0
        self._has_cursor = False  # `_last` stands for all that was given

    def answered(self, status: int, headers: Headers) -> Hold:
        if self.head is None:
            if status != 200:
                return Hold.REFUSED
            self.head = status, headers
            self.is_loose = _is_document(headers)
            return Hold.ATTACHED
        self._fruitless += 1
        if status == 200 and not _is_document(headers):
            return Hold.ATTACHED
        if status >= 500 or status in _PASSING_STATUSES:
            return Hold.AGAIN
        return Hold.LOST

    def take(self, data: bytes) -> bytes:
        if self.is_loose:
            return data
        if self._is_spoiled:
            return b""
        if self._id is None:
            self._opening.append(data)
        try:
            self._finder.feed(data, self._note)
        except (Failure, *sse.UNREADABLE):
            self._is_spoiled = self._has_wasted = True
        if self._id is None and self._is_spoiled:
            self.is_loose = True
            return b"".join(self._opening)
        frames, self._frames = self._frames, []
        return b"".join(frames)

    def rejoin(self) -> Sequel | None:
        self._wasted += self._has_wasted
        is_futile = self._wasted >= _MOST_WASTED or self._fruitless >= _MOST_FRUITLESS
        if is_futile or not self._has_cursor:
            return None
        self._finder = sse.FrameFinder()
        self._is_spoiled = self._has_wasted = False
        query = {"stream": "true", "starting_after": str(self._last)}
        return Sequel("GET", f"/{self._id}", query)

    def farewell(self) -> Sequel | None:
        if self._id is None or self.is_whole:
            return None
        return Sequel("POST", f"/{self._id}/cancel")

    def _note(self, data: bytes) -> None:
        if self.is_whole:
            return
        heading = _read(with_stand_ins(data))
        number = heading.sequence_number
        if self._id is None:
            self._id = _id_of_job(heading)
            self._opening.clear()
            self.silence = _SILENT_SECONDS  # only now can a link be let go
        if isinstance(number, int):
            if number <= self._last:
                self._has_wasted = True
                return
            self._last, self._has_cursor = number, True
            self._wasted, self._has_wasted, self._fruitless = 0, False, 0
        elif heading.type not in KEEPALIVES:
            self._has_cursor = False
        self.is_whole = str(heading.type) in ENDINGS
        self._frames.append(b"data:%b\n\n" % data.replace(b"\n", b"\ndata:"))


def _id_of_job(first: _Heading) -> str:
    """Raises unless this event opens a reply that can be asked for again."""
    job = first.response or _Job()
    is_usable = isinstance(job.id, str) and _USABLE_ID.fullmatch(job.id)
    if job.background is True and is_usable and isinstance(first.sequence_number, int):
        return str(job.id)
    raise Failure(Cause.UNSUPPORTED)


def _is_document(headers: Headers) -> bool:
    return b"json" in dict(headers).get(b"content-type", b"")
