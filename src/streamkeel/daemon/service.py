"""A gateway's life on its listeners, from the first connection to the drain's end."""

import logging
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence

import trio

from streamkeel.daemon import memory
from streamkeel.daemon.pinned import pin_own_modules
from streamkeel.daemon.surges import Surges
from streamkeel.observe.ledger.place import ledger_path
from streamkeel.platforms import heap, signals
from streamkeel.platforms.resources import raise_file_limit
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import accept_all_queued, accept_forever

HEAD_GRACE_SECONDS = 1  # at shutdown, for a connected client that has not yet spoken
_POLL_SECONDS = 0.02  # polling in the drain spares every request the bookkeeping
_GRACE_POLLS = HEAD_GRACE_SECONDS / _POLL_SECONDS
logger = logging.getLogger("streamkeel")


class Service:
    """Runs a gateway on its listeners, and ends it without losing a reply.

    It accepts until `stop`. Then it drains: the listeners close, and open requests go
    on until they finish or their time is up. Those still open are then cancelled, and
    end truthfully. After `retire` it drains too, but nobody's time is ever up.
    """

    def __init__(self, gateway: Gateway, listeners: Sequence[socket.socket]) -> None:
        self._gateway = gateway
        self._listeners = listeners
        self._closing = trio.Event()
        self._is_stopping = False
        self._drain = trio.CancelScope()

    def retire(self) -> None:
        """Stop accepting, and leave each connection to its own deadlines."""
        self._closing.set()

    def stop(self, drain: float) -> None:
        """Stop accepting, and give open requests `drain` seconds.

        A later call can only shorten that.
        """
        now = trio.current_time()
        self._drain.deadline = min(self._drain.deadline, now + drain)
        self._is_stopping = True
        self._closing.set()

    async def run(
        self, when_ready: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    ) -> None:
        """It accepts once `when_ready` has returned, and returns once drained."""
        _ignore_stray_signals()
        raise_file_limit()
        memory.collect_less_often()
        memory.reuse_large_blocks()
        heap.share_among_threads()
        async with trio.open_nursery() as bookkeeping:
            self._start_ledger(bookkeeping)
            pin_own_modules()
            await when_ready()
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
            surges = Surges(self._gateway, lambda: len(handlers.child_tasks))
            async with trio.open_nursery() as accepting:
                accepting.start_soon(surges.tend)
                for listener in self._listeners:
                    accepting.start_soon(
                        accept_forever, listener, surges.handle, handlers
                    )
                await self._closing.wait()
                accepting.cancel_scope.cancel()
            self._gateway.page.close()
            self._gateway.far_end.stop()
            with self._drain:
                await self._close_listeners(handlers)
                await self._wait_for_requests(handlers)
            self._warn_of_unfinished()
            handlers.cancel_scope.cancel()  # each exchange now ends its reply

    def _warn_of_unfinished(self) -> None:
        if count := self._gateway.open_requests:
            logger.warning("ending %d unfinished requests", count)
        elif self._gateway.has_work:
            logger.warning("ending connections that are still sending or receiving")

    async def _close_listeners(self, handlers: trio.Nursery) -> None:
        """Closing resets the connections that the kernel has queued, so serve them."""
        async with trio.open_nursery() as accepting:
            accepting.start_soon(self._make_room, accepting.cancel_scope)
            try:
                for listener in self._listeners:
                    await accept_all_queued(listener, self._gateway.handle, handlers)
            finally:
                for listener in self._listeners:
                    listener.close()
                accepting.cancel_scope.cancel()

    async def _make_room(self, accepting: trio.CancelScope) -> None:
        """For a queue that waits for descriptors. With no work left, none will come."""
        idle_polls = 0
        while idle_polls < _GRACE_POLLS:
            await trio.sleep(_POLL_SECONDS)
            await self._gateway.upstreams.close_idle()
            idle_polls = 0 if self._gateway.has_work else idle_polls + 1
        accepting.cancel()

    async def _wait_for_requests(self, handlers: trio.Nursery) -> None:
        """At a stop, idle connections, viewers and owed farewells get only the grace.

        It is counted in polls, so that a busy gateway too reads what has been sent.
        """
        polls_left = _GRACE_POLLS
        farewells = self._gateway.upstreams.farewells
        while len(handlers.child_tasks) > 1 or farewells.owed:  # one task is `tend`
            if polls_left <= 0 and not self._gateway.has_work:
                return
            await trio.sleep(_POLL_SECONDS)
            if self._is_stopping:
                polls_left -= 1


def _ignore_stray_signals() -> None:
    """`pkill -HUP streamkeel` is meant for `serve`, and reaches `run`'s gateway too."""
    for number in (*signals.RELOAD, *signals.UPGRADE):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.SIG_IGN)
