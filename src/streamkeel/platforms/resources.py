"""The process's descriptors."""

import sys
from contextlib import suppress

_MOST_FILES = 2**20  # where the hard limit is "unlimited"


def raise_file_limit() -> None:
    """Each stream takes two descriptors. The usual soft limit is 1024, or 256 on macOS.

    There the hard limit is "unlimited", yet more than `kern.maxfilesperproc` may be
    refused. Windows has no such limit for sockets.
    """
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft == resource.RLIM_INFINITY:
            return
        wanted = _MOST_FILES if hard == resource.RLIM_INFINITY else hard
        while wanted > soft:
            with suppress(ValueError, OSError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            wanted //= 2
