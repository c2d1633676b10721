"""How a long-lived gateway treats its memory."""

import ctypes
import gc

import trio

_TRIM_SECONDS = 30


def tune() -> None:
    gc.freeze()  # what is loaded now stays, so no collection need look at it again
    # At the default of 700, each collection ages the open streams' objects, and soon all are scanned.
    gc.set_threshold(10_000)
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. Otherwise each copy
    # of a large request is mapped afresh, and its page faults are a fifth of the request's cost.
    bytes(2 * 2**20)


async def give_back_forever() -> None:
    """glibc keeps freed pages in the middle of its heap, so a busy minute's peak would stay for good."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await trio.sleep(_TRIM_SECONDS)
        trim(0)
