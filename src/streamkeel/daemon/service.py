"""A gateway's life on its listeners, from the first connection to the drain's end."""

import logging
import resource
import socket
from collections.abc import Sequence
from contextlib import suppress

import trio

from streamkeel.daemon import memory
from streamkeel.observe.ledger.place import ledger_path
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import accept_forever, accept_queued

HEAD_GRACE_SECONDS = 1  # at shutdown, for a connected client that has not yet spoken
_POLL_SECONDS = 0.02  # polling in the drain spares every request the bookkeeping
_MOST_FILES = 2**20  # where the hard limit is "unlimited"
logger = logging.getLogger("streamkeel")


class Service:
    """Runs a gateway on its listeners, and ends it without losing a reply.

    It accepts until `stop`. Then it drains: the listeners close, and open requests go
    on until they finish or their time is up. Those still open are then cancelled, and
    end truthfully.
    """

    def __init__(self, gateway: Gateway, listeners: Sequence[socket.socket]) -> None:
        self._gateway = gateway
        self._listeners = listeners
        self._stopping = trio.Event()
        self._drain = trio.CancelScope()

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def stop(self, drain: float) -> None:
        """Stop accepting, and give open requests `drain` seconds.

        A later call can only shorten that.
        """
        self._drain.deadline = min(self._drain.deadline, trio.current_time() + drain)
        self._stopping.set()

    async def run(self) -> None:
        """Returns once stopped and drained."""
        _raise_file_limit()
        memory.collect_less_often()
        memory.reuse_large_blocks()
        async with trio.open_nursery() as bookkeeping:
            self._start_ledger(bookkeeping)
            await self._serve()
            bookkeeping.cancel_scope.cancel()  # only now has every attempt ended

    def _start_ledger(self, nursery: trio.Nursery) -> None:
        """Also while the settings turn it off, since a reload may turn it on."""
        path = ledger_path()
        if path is None:
            return self._do_without_ledger("there is no home or state folder")
        try:
            from streamkeel.observe.ledger.keeper import Ledger
        except ImportError as error:  # pyenv can build a Python without SQLite
            return self._do_without_ledger(f"this Python lacks {error.name}")
        ledger = Ledger(path, lambda: self._gateway.config)
        self._gateway.monitor.ledger = ledger
        nursery.start_soon(ledger.keep)

    def _do_without_ledger(self, reason: str) -> None:
        if self._gateway.config.settings.ledger.enabled:
            logger.warning("no ledger is kept, as %s", reason)

    async def _serve(self) -> None:
        async with trio.open_nursery() as handlers:
            handlers.start_soon(self._gateway.tend)
            async with trio.open_nursery() as accepting:
                accepting.start_soon(memory.give_back_forever)
                for listener in self._listeners:
                    accepting.start_soon(
                        accept_forever, listener, self._gateway.handle, handlers
                    )
                await self._stopping.wait()
                accepting.cancel_scope.cancel()
            self._close_listeners(handlers)
            with self._drain:
                await self._wait_for_requests(handlers)
            if self._gateway.open_requests:
                logger.warning(
                    "ending %d unfinished requests", self._gateway.open_requests
                )
            handlers.cancel_scope.cancel()  # each exchange now ends its reply

    def _close_listeners(self, handlers: trio.Nursery) -> None:
        """Closing resets the connections that the kernel has queued, so serve them."""
        for listener in self._listeners:
            with listener:
                for sock in accept_queued(listener):
                    handlers.start_soon(self._gateway.handle, sock)

    async def _wait_for_requests(self, handlers: trio.Nursery) -> None:
        """Idle connections and viewers of the status page get only the grace."""
        grace_ends = trio.current_time() + HEAD_GRACE_SECONDS
        while len(handlers.child_tasks) > 1:  # one is `tend`
            grace_is_over = trio.current_time() > grace_ends
            if grace_is_over and not self._gateway.open_requests:
                return
            await trio.sleep(_POLL_SECONDS)


def _raise_file_limit() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = hard
    if hard == resource.RLIM_INFINITY:
        soft = _MOST_FILES
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
