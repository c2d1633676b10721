"""Reading a file that a person has saved."""

import codecs
import io
from pathlib import Path

_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_text(path: Path, *, newline: str | None = None) -> str:
    """UTF-8, or the UTF-16 that `>` writes in Windows PowerShell.

    `newline` is as for `open`. The file is read once, since it may be a pipe.
    """
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8-sig"
    return io.StringIO(data.decode(encoding), newline).read()
