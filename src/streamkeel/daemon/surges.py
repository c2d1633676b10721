"""Getting through a surge of connections, and back to the size from before it."""

import gc
import re
import socket
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import trio

from streamkeel.observe.bugs import log_bug
from streamkeel.platforms import heap
from streamkeel.platforms.allocator import DETOUR
from streamkeel.server.gateway import Gateway

MANY = 32  # connections: one that arrives among more is part of a surge
VERY_MANY = 128  # with more a surge lasts, even if none arrives
LULL_SECONDS = 0.2
TICK_SECONDS = 15
_TIDYINGS = 8  # by the last, the surge's idle connections and held replies have gone
_PARTIAL_COLLECTIONS = 100  # for each full one, where Python has 10
_STALE_DEADLINES = 1100  # trio puts up with 1,000
_Table = deque[Any] | dict[Any, Any]


class Surges:
    """What outlives a surge lies scattered through its memory, and would keep it all.

    So a surge's objects go to the C heap, which is slower, but shrinks page by page.
    Afterwards the few survivors are moved out. During it, full collections are rare,
    since each stops all the streams for as long as it takes to visit their objects.
    """

    def __init__(self, gateway: Gateway, connections: Callable[[], int]) -> None:
        self._gateway = gateway
        self._connections = connections
        self._usual_thresholds = gc.get_threshold()
        self._begun = trio.Event()
        self._is_growing = False
        self._tidyings_left = 0

    def handle(self, sock: socket.socket) -> Awaitable[None]:
        """As `Gateway.handle`. It is no coroutine, which each stream would keep."""
        if not self._is_growing and self._connections() > MANY:
            self._is_growing = True
            if not self._begun.is_set():
                self._begin()
        return self._gateway.handle(sock)

    async def tend(self) -> None:
        """Until it is cancelled."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._end_each)
                await self._give_back_forever()
        finally:
            self._end()

    def _begin(self) -> None:
        self._begun.set()
        self._tidyings_left = _TIDYINGS
        DETOUR.open()
        gc.set_threshold(*self._usual_thresholds[:2], _PARTIAL_COLLECTIONS)

    def _end(self) -> None:
        DETOUR.close()
        gc.set_threshold(*self._usual_thresholds)

    async def _end_each(self) -> None:
        while True:
            await self._begun.wait()
            while self._is_growing or self._connections() > VERY_MANY:
                self._is_growing = False
                await trio.sleep(LULL_SECONDS)
            self._end()
            self._begun = trio.Event()

    async def _give_back_forever(self) -> None:
        while True:
            await trio.sleep(TICK_SECONDS)
            self._gateway.health.forget_expired(trio.current_time())
            if self._tidyings_left and self._connections() <= MANY:
                self._tidyings_left -= 1
                await self._tidy()
            heap.give_back_pages()

    async def _tidy(self) -> None:
        await _drop_stale_deadlines()
        gc.collect()  # it also empties Python's own lists of freed objects
        gateway = self._gateway
        try:
            with _set_aside([*gateway.monitor.tables(), *gateway.health.tables()]):
                _clear_caches()
                gc.collect()
        except (OSError, ImportError):
            pass  # no descriptor was left to load pickle with, so it waits a tick
        except Exception as error:  # replies matter more
            log_bug(error, "-")
        heap.renew_cache()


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
    re.purge()
    # Python's own keeps up to 4,096 names that C code has made for a single look-up.
    if sys.version_info >= (3, 13):
        sys._clear_internal_caches()
    else:
        sys._clear_type_cache()
