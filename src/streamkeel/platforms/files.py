"""Files that other users cannot read: by their mode, or on Windows their access list.

Nothing here translates line endings.
"""

import errno
import os
import re
import stat
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from streamkeel.platforms import windows_api

# A grant to everyone, or to all users, authenticated users, interactive users, guests
# or users of the domain.
_OPEN_TO_OTHERS = re.compile(r"\(A;[^)]*;(WD|BU|AU|IU|BG|DU)\)|NO_ACCESS_CONTROL")
_PRIVILEGE_NOT_HELD = 1314


def create_private(path: Path) -> BinaryIO:
    """Raises `FileExistsError` rather than write into a file that others can read."""
    if sys.platform == "win32":
        descriptor = windows_api.open_private(path, append=False)
    else:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    return open(descriptor, "wb")


def open_to_append(path: Path) -> int:
    """A descriptor for a file that several processes write. A new one is private."""
    if sys.platform == "win32":
        return windows_api.open_private(path, append=True)
    else:
        return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def make_private(path: Path) -> bool:
    """Whether others could read it until now."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) or not _others_can_read(path):
        return False
    if sys.platform == "win32":
        windows_api.make_private(path)
    else:
        path.chmod(mode & stat.S_IRWXU)
    return not _others_can_read(path)  # some file systems have no permissions


def _others_can_read(path: Path) -> bool:
    if sys.platform == "win32":
        return bool(_OPEN_TO_OTHERS.search(windows_api.access_list(path)))
    else:
        return bool(path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH))


def move_over(draft: Path, path: Path) -> None:
    """A file that was there hands on its owner and permissions."""
    if not path.exists():
        draft.replace(path)
    elif sys.platform == "win32":
        windows_api.replace_keeping_access(draft, path)
    else:
        old = path.stat()
        os.chown(draft, old.st_uid, old.st_gid)
        os.chmod(draft, old.st_mode)
        draft.replace(path)


class LinksNotAllowed(PermissionError):
    """Windows lets only an administrator make links, unless Developer Mode is on."""


def link(path: Path, target: Path) -> None:
    try:
        path.symlink_to(target, target_is_directory=target.is_dir())
    except OSError as error:
        if getattr(error, "winerror", None) == _PRIVILEGE_NOT_HELD:
            raise LinksNotAllowed(errno.EPERM, error.strerror, str(path)) from None
        raise
