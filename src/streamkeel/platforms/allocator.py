"""Choosing which allocator gets Python's new small objects.

Python's own, pymalloc, is the faster. But it gives memory back only in arenas of 1 MB,
and one live object keeps an arena. glibc gives back each free page, when asked.

pymalloc's `free` and `realloc` tell its own blocks by their addresses, and pass all
others to the raw allocator, as they must for large ones (Objects/obmalloc.c). So with
those two left in place, blocks of both kinds can live side by side.
"""

import ctypes
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from streamkeel.platforms.heap import glibc

_RAW, _MEM, _OBJ = range(3)  # PyMemAllocatorDomain
_LATEST_TESTED = (3, 15)


class _Allocator(ctypes.Structure):
    """PyMemAllocatorEx."""

    _fields_ = tuple(
        (name, ctypes.c_void_p)
        for name in ("ctx", "malloc", "calloc", "realloc", "free")
    )


class _Detour:
    """While it is open, new small objects go to the C heap.

    Where that is not known to be safe, or would gain nothing, it never opens. Having
    been open, it leaves `sys.getallocatedblocks()` too low.
    """

    def __init__(self) -> None:
        self._usual: _Allocator | None = None

    def open(self) -> None:
        if not _is_plain_pymalloc_on_glibc():
            return
        self._usual = _get(_OBJ)
        for domain in (_MEM, _OBJ):
            _set(domain, _by_way_of_the_heap(self._usual))

    def close(self) -> None:
        usual, self._usual = self._usual, None
        if usual is None:
            return
        for domain in (_MEM, _OBJ):
            is_hooked = bytes(_get(domain)) != bytes(_by_way_of_the_heap(usual))
            if not is_hooked:  # as by tracemalloc, which must stay in front
                _set(domain, usual)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For making what is to last. Only the main thread opens and closes it."""
        is_main = threading.current_thread() is threading.main_thread()
        if self._usual is None or not is_main:
            yield
            return
        self.close()
        empty_free_lists()
        try:
            yield
        finally:
            self.open()


DETOUR = _Detour()


def empty_free_lists() -> None:
    """Python reuses freed tuples and the like, wherever they lie.

    Only a full collection lets them go. With every object frozen, that takes no time.
    """
    gc.freeze()
    gc.collect()
    gc.unfreeze()


def _by_way_of_the_heap(usual: _Allocator) -> _Allocator:
    raw = _get(_RAW)
    return _Allocator(raw.ctx, raw.malloc, raw.calloc, usual.realloc, usual.free)


def _is_plain_pymalloc_on_glibc() -> bool:
    """Debug hooks, tracemalloc and a build without the GIL each change the name."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _LATEST_TESTED:
        return False
    if glibc() is None:
        return False
    name_of_allocator = getattr(
        ctypes.pythonapi, "_PyMem_GetCurrentAllocatorName", None
    )
    if name_of_allocator is None:
        return False
    name_of_allocator.restype = ctypes.c_char_p
    return bool(name_of_allocator() == b"pymalloc")


def _get(domain: int) -> _Allocator:
    allocator = _Allocator()
    ctypes.pythonapi.PyMem_GetAllocator(domain, ctypes.byref(allocator))
    return allocator


def _set(domain: int, allocator: _Allocator) -> None:
    """`pythonapi` keeps the GIL, without which nobody may use these two domains."""
    ctypes.pythonapi.PyMem_SetAllocator(domain, ctypes.byref(allocator))
