"""Getting through a surge of connections, and back to the size from before it."""

import gc
import hashlib
import hmac
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from urllib.parse import unquote

import trio

from streamkeel.daemon.tidying import tidy_up
from streamkeel.platforms import heap
from streamkeel.platforms.allocator import DETOUR
from streamkeel.server.gateway import Gateway

MANY = 32  # connections: one that arrives among more is part of a surge
VERY_MANY = 128  # with more a surge lasts, even if none arrives
LULL_SECONDS = 0.2
TICK_SECONDS = 15
_TIDYINGS = 8  # by the last, the surge's idle connections and held replies have gone
# A request leaves few cycles, so a collection finds next to nothing. With these for
# `gc.set_threshold`, a surge of 5,000 streams spends a third as long in them.
_SURGE_THRESHOLDS = (50_000, 0, 100)


class Surges:
    """What outlives a surge lies scattered through its memory, and would keep it all.

    So a surge's objects go to the C heap, which is slower, but shrinks page by page.
    Afterwards the few survivors are moved out. During it, collections are rare,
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
        _build_lasting_tables()
        DETOUR.open()
        gc.set_threshold(*_SURGE_THRESHOLDS)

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
                await tidy_up(self._gateway)
            heap.give_back_pages()


@cache
def _build_lasting_tables() -> None:
    """Each is hundreds of small blocks, which a first use in a surge would scatter.

    Those of a handshake and a host name would keep 0.8 MB after the mixed load.
    """
    unquote("%20")
    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # A handshake loads OpenSSL's tables of key derivations and of MACs.
    with suppress(ValueError):  # under FIPS, it may refuse so short a key
        hashlib.pbkdf2_hmac("sha256", b"", b"", 1)
        hmac.digest(b"key", b"", "sha256")
    with suppress(OSError):  # no descriptor is left
        import_module("encodings.idna")  # for the first host name
