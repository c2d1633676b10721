"""Counting the blocks of memory that this process has in use.

`sys.getallocatedblocks()` goes wrong once a surge has sent objects to the C heap. So
this asks both allocators, and also counts what OpenSSL and SQLite hold.
"""

import ctypes
import os
import re
import sys
import tempfile
from pathlib import Path

from streamkeel.platforms.allocator import DETOUR

_WORD = ctypes.sizeof(ctypes.c_size_t)
_FLAGS, _PREVIOUS_IS_IN_USE = 7, 1  # in the word that gives a block's size


def in_use() -> int:
    with DETOUR.paused():
        return _of_pymalloc() + _of_the_heap()


def _of_pymalloc() -> int:
    """It prints a row for each size: class, size, pools, blocks in use, free blocks."""
    log = os.dup(2)
    with tempfile.TemporaryFile() as table:
        os.dup2(table.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(log, 2)
        os.close(log)
        table.seek(0)
        counts = re.findall(rb"(?m)^(?: +\d+){3} +(\d+) +\d+$", table.read())
    assert counts, "this Python does not use pymalloc"
    return sum(map(int, counts))


def _of_the_heap() -> int:
    """glibc's blocks follow each other. Each tells whether the one before is in use."""
    start = re.search(r"(\w+)-.*\[heap\]", Path("/proc/self/maps").read_text())[1]
    sbrk = ctypes.CDLL(None).sbrk
    sbrk.argtypes, sbrk.restype = [ctypes.c_ssize_t], ctypes.c_size_t
    place, count = int(start, 16), 0
    while place < sbrk(0):  # the end, which any `free` may move
        word = ctypes.c_size_t.from_address(place + _WORD).value
        assert word > _FLAGS, "this is not glibc's heap"
        count += word & _PREVIOUS_IS_IN_USE
        place += word & ~_FLAGS
    return count - _waiting_for_reuse()


def _waiting_for_reuse() -> int:
    """Small freed blocks still pass for used ones. mallinfo(3) calls them `smblks`."""

    class Figures(ctypes.Structure):
        _fields_ = (("each", ctypes.c_int * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = Figures
    return mallinfo().each[2]
