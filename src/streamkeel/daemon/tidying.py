"""Moving out what has outlived a surge. Each block of it may keep a whole page.

The figures are what each step saves after 2,000 streams, or after the mixed load.
"""

import gc
import re
import sys
from abc import ABCMeta
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import trio

from streamkeel.observe.bugs import log_bug
from streamkeel.platforms import heap
from streamkeel.platforms.allocator import empty_free_lists
from streamkeel.server.gateway import Gateway

_STALE_DEADLINES = 1100  # trio puts up with 1,000
_LARGE_SET_BYTES = 30_000
_FEW_MEMBERS = 128
_LEDGER_SECONDS = 1
_Table = deque[Any] | dict[Any, Any]


async def tidy_up(gateway: Gateway) -> None:
    if ledger := gateway.monitor.ledger:
        with trio.move_on_after(_LEDGER_SECONDS):
            await ledger.let_go()  # 2 MB
    await _drop_stale_deadlines()  # 5 MB
    empty_free_lists()
    tables = [*gateway.monitor.tables(), *gateway.health.tables()]
    try:
        with _set_aside(tables):  # 17 MB
            _clear_caches()  # over 6 MB
            gc.collect()
    except (OSError, ImportError):
        pass  # no descriptor was left to load pickle with, so it waits a tick
    except RecursionError:
        pass  # an upstream's counts are nested too deeply for pickle
    except Exception as error:  # replies matter more
        log_bug(error, "-")
    heap.renew_cache()  # 1 MB


@contextmanager
def _set_aside(tables: Sequence[_Table]) -> Iterator[None]:
    """They are empty meanwhile, and then hold new copies, which lie close together."""
    import _pickle as pickle  # the rest of `pickle` would take 300 KB

    packed = pickle.dumps(tables)
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, copy in zip(tables, pickle.loads(packed), strict=True):
            if isinstance(table, deque):
                table.extend(copy)
            else:
                table.update(copy)


async def _drop_stale_deadlines() -> None:
    """trio keeps ended cancel scopes until they are due, or until it has too many."""
    now = trio.current_time()
    with trio.CancelScope() as scope:
        for seconds in range(_STALE_DEADLINES):
            scope.deadline = now + 3600 + seconds
    await trio.lowlevel.checkpoint()


def _clear_caches() -> None:
    """Only those with a limit, on which nobody can rely to keep anything."""
    cached_function: Any = type(lru_cache(len))
    for each in gc.get_objects():
        if type(each) is cached_function and each.cache_info().maxsize:
            each.cache_clear()
        elif issubclass(type(each), ABCMeta):
            each._abc_caches_clear()
        elif type(each) is set and sys.getsizeof(each) > _LARGE_SET_BYTES:
            _shrink(each)  # which trio's sets of tasks never do
    re.purge()
    # Python's own keeps up to 4,096 names that C code has made for a single look-up.
    if sys.version_info >= (3, 13):
        sys._clear_internal_caches()
    else:
        sys._clear_type_cache()


def _shrink(emptied: set[object]) -> None:
    if len(emptied) <= _FEW_MEMBERS:
        members = list(emptied)
        emptied.clear()
        emptied.update(members)
