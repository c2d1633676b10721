"""Tricks for a long-lived gateway's memory. Each says what it saves."""

import gc

from streamkeel.platforms import heap

_NEW_OBJECTS_PER_COLLECTION = 10_000
_LARGEST_REUSED_BLOCK = 2 * 2**20


def collect_less_often() -> None:
    """Saves about a sixth of the CPU time with 1,000 open streams.

    At Python's default threshold, each collection ages the open streams' objects,
    and soon all of them are scanned again and again.
    """
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)


def reuse_large_blocks() -> None:
    """Saves a tenth to a sixth of the CPU time of a 400 KB request.

    glibc maps each large block afresh, at the price of a fault for every page. Once
    it has freed one, it keeps smaller ones for reuse: see M_MMAP_THRESHOLD in
    mallopt(3). So we allocate one, and drop it.
    """
    bytes(_LARGEST_REUSED_BLOCK)


def give_back_all() -> None:
    """For a master that has stopped serving: it would keep its last peak for good."""
    gc.collect()
    heap.give_back_pages()
