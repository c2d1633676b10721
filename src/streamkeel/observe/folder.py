"""The folder of recordings, kept within its size. All of this blocks."""

import errno
import os
import re
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from streamkeel.platforms.files import create_private

# Only files with such a name are counted or deleted. A ".part" is left only by a crash.
_OURS = re.compile(
    r"\d{8}T\d{6}\.\d{3}Z"
    r"-(clean|recovered|cut|refused|client_left)"
    r"-[\w-]+\.jsonl(\.part)?"
)


def file_name(started: float, outcome: str, request_id: str) -> str:
    moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(started))
    return f"{moment}.{int(started % 1 * 1000):03}Z-{outcome}-{request_id}.jsonl"


class Folder:
    """Adds recordings, and deletes the oldest to make room.

    It remembers the files and their sizes, and lists the folder again only if someone
    else has changed it.
    """

    def __init__(self) -> None:
        self._files: deque[tuple[Path, int]] = deque()  # oldest first
        self._size = 0
        self._as_we_left_it: tuple[Path, int] | None = None  # its path and mtime

    def add(self, path: Path, data: bytes, max_bytes: int) -> None:
        """If it cannot write, it leaves no partial file, and deletes no old one."""
        if len(data) > max_bytes:
            raise OSError(errno.EFBIG, "it is larger than recording.max_mb")
        folder = path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._as_we_left_it != (folder, folder.stat().st_mtime_ns):
            self._list(folder)
        self._as_we_left_it = None
        _write(path, data)
        self._files.append((path, len(data)))
        self._size += len(data)
        self._make_room(max_bytes)
        self._as_we_left_it = folder, folder.stat().st_mtime_ns

    def _make_room(self, max_bytes: int) -> None:
        """Windows deletes no file that a viewer has open, so the next oldest goes."""
        held = []
        while self._size > max_bytes and len(self._files) > 1:
            oldest, size = self._files.popleft()
            try:
                oldest.unlink(missing_ok=True)
                self._size -= size
            except PermissionError:
                held.append((oldest, size))
        self._files.extendleft(reversed(held))
        if self._size > max_bytes:
            raise OSError(errno.EACCES, "old recordings cannot be deleted to make room")

    def _list(self, folder: Path) -> None:
        self._files.clear()
        for name in sorted(filter(_OURS.fullmatch, os.listdir(folder))):
            with suppress(FileNotFoundError):  # a replica may share the folder
                self._files.append((folder / name, (folder / name).stat().st_size))
        self._size = sum(size for _, size in self._files)


def _write(path: Path, data: bytes) -> None:
    part = path.with_name(path.name + ".part")
    file = create_private(part)
    try:
        with file:
            file.write(data)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
