"""A shortcut past h2 for the frame that makes up nearly all of a reply."""

from hyperframe.frame import DataFrame

HEADER_BYTES = 9
_LENGTH_BYTES = 3
_LARGEST_PAYLOAD = 16_384  # HTTP/2's default, which we do not raise


class WholeFrames:
    """Cuts a connection's bytes at the ends of its frames."""

    __slots__ = ("_unfinished",)

    def __init__(self) -> None:
        self._unfinished = b""

    def split(self, data: bytes) -> list[bytes]:
        data = self._unfinished + data
        frames = []
        start = 0
        while start + HEADER_BYTES <= len(data):
            size = int.from_bytes(data[start : start + _LENGTH_BYTES])
            end = start + HEADER_BYTES + size
            if end > len(data):
                break
            frames.append(data[start:end])
            start = end
        self._unfinished = data[start:]
        return frames


class DataTally:
    """Takes a stream's plain DATA frames, and later shows h2 one frame for them all.

    h2 takes longer over a frame than all our other work on an event. It still keeps
    the windows, since it is told of every byte before it is given any other frame.
    """

    __slots__ = ("_mark", "_stream_number", "_untold")

    def __init__(self, stream_number: int) -> None:
        self._stream_number = stream_number
        self._mark = DataFrame(stream_number).serialize()[_LENGTH_BYTES:]  # no flags
        self._untold = 0

    def take(self, frame: bytes) -> bytes | None:
        """Its payload, unless h2 must have this frame."""
        if frame[_LENGTH_BYTES:HEADER_BYTES] != self._mark:
            return None
        untold = self._untold + len(frame) - HEADER_BYTES
        if untold > _LARGEST_PAYLOAD:
            return None
        self._untold = untold
        return frame[HEADER_BYTES:]

    def stand_in(self) -> bytes:
        """A frame as long as all that were taken since the last, if any were."""
        untold, self._untold = self._untold, 0
        if not untold:
            return b""
        return DataFrame(self._stream_number, bytes(untold)).serialize()
