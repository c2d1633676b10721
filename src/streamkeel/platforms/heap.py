"""glibc's heap. With any other C library, these do nothing."""

import ctypes
import sys
from functools import cache

_M_ARENA_MAX = -8
# glibc keeps this many freed blocks of each of these sizes for their thread.
_CACHED_SIZES = range(24, 1040, 16)
_CACHED_OF_EACH = 7


@cache
def glibc() -> ctypes.CDLL | None:
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        if hasattr(library, "malloc_trim"):
            library.malloc.restype = ctypes.c_void_p
            library.malloc.argtypes = [ctypes.c_size_t]
            library.free.argtypes = [ctypes.c_void_p]
            return library
    return None


def give_back_pages() -> None:
    """It keeps the free pages in the middle of its heap, until it is asked."""
    if library := glibc():
        library.malloc_trim(0)


def share_among_threads() -> None:
    """Or each thread gets a heap of its own, whose free end is not given back."""
    if library := glibc():
        library.mallopt(_M_ARENA_MAX, 1)


def renew_cache() -> None:
    """Each cached block may keep a page, so swap them for ones that lie together."""
    if library := glibc():
        sizes = [*_CACHED_SIZES] * _CACHED_OF_EACH
        old = [library.malloc(size) for size in sizes]
        give_back_pages()  # which also merges the free blocks
        new = [library.malloc(size) for size in sizes]
        for block in (*new, *old):  # the first fill the cache
            library.free(block)
