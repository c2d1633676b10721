"""The standard streams, which carry UTF-8 with no translation on every system."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


def prepare() -> None:
    """Windows would write to a pipe or a file in a legacy code page, with CRLF."""
    if sys.platform == "win32":
        if sys.stdout and not _is_console(sys.stdout):
            sys.stdout = _as_text(sys.stdout.fileno())
        if sys.stderr and not _is_console(sys.stderr):
            sys.stderr = _as_text(sys.stderr.fileno())


def write(descriptor: int, data: bytes) -> int:
    """As `os.write`. `data` is UTF-8, which a Windows console takes only as UTF-16."""
    if sys.platform == "win32":
        with open(descriptor, "wb", buffering=0, closefd=False) as file:
            return file.write(data)
    else:
        return os.write(descriptor, data)


def _is_console(stream: TextIO) -> bool:
    """NUL is a terminal too, but Python gives it the legacy code page."""
    return stream.isatty() and stream.encoding == "utf-8"


def _as_text(descriptor: int) -> io.TextIOWrapper:
    return io.TextIOWrapper(
        io.BufferedWriter(_Pipe(descriptor, "w", closefd=False)),
        encoding="utf-8",
        errors="backslashreplace",
        newline="\n",
        line_buffering=True,
    )


class _Pipe(io.FileIO):
    """On Windows, a write to a pipe whose reader has left is an "invalid argument"."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, "Broken pipe") from None
            raise
