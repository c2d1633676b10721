"""Finding the frames of a body of server-sent events."""

from codecs import BOM_UTF8
from collections.abc import Callable
from enum import Enum, auto

import msgspec

from streamkeel.core.failure import Cause, Failure
from streamkeel.protocols.errors.judge import classify

MAX_FRAME_BYTES = 32 * 2**20  # for one frame, and for the tool calls that are held
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")
_LONGEST_BLANK_FRAME = 8  # a longer one is not worth the look

OnFrame = Callable[[bytes], None]


class _BodyShape(Enum):
    UNREAD = auto()
    UNKNOWN = auto()
    STREAM = auto()
    DOCUMENT = auto()


_UNREAD, _UNKNOWN, _STREAM, _DOCUMENT = _BodyShape  # a member is slow to look up


class FrameFinder:
    """Gives each frame's data to a function, as soon as its blank line has come.

    Lines that belong to no frame are a fault, unless they open the body as JSON: some
    servers ignore the wish for a stream, and send their whole reply as one document.
    """

    def __init__(self) -> None:
        self._shape = _UNREAD
        self._unended: list[bytes] = []  # the pieces of a line that has no end yet
        self._data: list[bytes] = []  # the lines of the frame so far
        self._stray: list[bytes] = []
        self._size = 0  # of all that is held

    def feed(self, data: bytes, on_frame: OnFrame) -> None:
        end = data.rfind(b"\n") + 1
        if end:
            lines = data[:end]
            if self._unended:
                lines = b"".join([*self._unended, lines])
                self._size -= len(lines) - end
                self._unended.clear()
            if self._shape is _UNREAD:
                lines = lines.removeprefix(BOM_UTF8)
                self._shape = _UNKNOWN
            self._read(lines.splitlines(), on_frame)
        if end < len(data):
            self._unended.append(data[end:])
            self._size += len(data) - end
        if self._size > MAX_FRAME_BYTES:
            raise Failure(Cause.OVERSIZED)

    def end(self, on_frame: OnFrame) -> bytes | None:
        """The body ended cleanly. Returns it, if it was one document."""
        if not (self._unended or self._data or self._stray):
            return None
        last = b"".join(self._unended) or b"".join(self._data)
        if last.strip() in (b"data:", b"data"):
            raise Failure(Cause.EOF)
        try:
            self.feed(b"\n\n", on_frame)  # some upstreams leave out the last blank line
        except Failure as failure:
            if failure.cause is Cause.MALFORMED:
                raise Failure(Cause.EOF) from None
            raise
        if self._shape is _DOCUMENT:
            return b"\n".join(self._stray)
        return None

    def _read(self, lines: list[bytes], on_frame: OnFrame) -> None:
        data, size = self._data, self._size
        for line in lines:
            if line:
                if line[:5] == b"data:":
                    data.append(line[5:])
                    size += len(line)
                elif not line.startswith(_OTHER_FIELDS) and not line.isspace():
                    # The standard says to skip it, but it may be mangled text.
                    self._stray.append(line)
                    size += len(line)
            elif size > MAX_FRAME_BYTES:
                raise Failure(Cause.OVERSIZED)
            elif self._stray:
                self._judge_stray_lines()
            else:
                frame = b"\n".join(data)
                data.clear()
                if size > _LONGEST_BLANK_FRAME or frame.strip():
                    self._shape = _STREAM
                    on_frame(frame)
                size = 0
        self._size = size

    def _judge_stray_lines(self) -> None:
        """Raises, unless they are a document."""
        if self._shape is _DOCUMENT and not self._data:
            return
        text = b"\n".join(self._stray)
        if _is_error(text):  # Google sends a late one as bare JSON
            raise classify(None, text)
        is_stream = self._shape is _STREAM or self._data
        if is_stream or not text.lstrip().startswith((b"{", b"[")):
            raise Failure(Cause.MALFORMED)
        self._shape = _DOCUMENT


class _Envelope(msgspec.Struct):
    error: object = None


def _is_error(text: bytes) -> bool:
    if b'"error"' not in text:
        return False
    try:
        found = msgspec.json.decode(text, type=_Envelope | list[_Envelope])
    except UNREADABLE:
        return False
    if isinstance(found, list):
        return bool(found and found[0].error)
    return bool(found.error)
