"""The ways to break a stream at a byte."""

from collections.abc import Sequence
from enum import StrEnum

from streamkeel.lab.dialects import DialectName
from streamkeel.lab.frames import error_frame
from streamkeel.lab.upstream import Play, PlayStep

GARBAGE = b"\x00\xff<html>502 Bad Gateway</html>\n\n"


class Fault(StrEnum):
    """What happens at the byte where a stream breaks."""

    RESET = "reset"  # the connection is lost
    EOF = "eof"  # the HTTP body ends properly, but early
    STALL = "stall"  # the connection stays open and silent
    ERROR = "error"  # an error frame, then the end of the body
    GARBAGE = "garbage"  # bytes that are no frame, then the end of the body


def broken(
    dialect: DialectName, steps: Sequence[PlayStep], fault: Fault, at: int
) -> Play:
    """The first `at` bytes of `steps`, then the fault."""
    kept = _first_bytes(steps, at)
    match fault:
        case Fault.RESET:
            return Play(kept, "reset")
        case Fault.STALL:
            return Play(kept, "stall")
        case Fault.EOF:
            return Play(kept)
        case Fault.ERROR:
            return Play([*kept, b"\n\n" + error_frame(dialect)])
        case Fault.GARBAGE:
            return Play([*kept, GARBAGE])


def _first_bytes(steps: Sequence[PlayStep], count: int) -> list[PlayStep]:
    kept: list[PlayStep] = []
    for step in steps:
        if count <= 0:
            break
        if isinstance(step, bytes):
            kept.append(step[:count])
            count -= len(step)
        else:
            kept.append(step)
    return kept


def paced(frames: Sequence[bytes], seconds: float) -> list[PlayStep]:
    return [step for frame in frames for step in (seconds, frame)]
