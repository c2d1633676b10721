"""Upgrades in nginx's manner: one process stays, and those that serve come and go."""

import logging
import os
from collections.abc import Sequence
from functools import partial

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.daemon import memory
from streamkeel.daemon.channel import ControlMessage, Order, WorkerReport
from streamkeel.daemon.listeners import Listener
from streamkeel.daemon.logs import LogHandler
from streamkeel.daemon.serving import Serving
from streamkeel.daemon.settings_source import SettingsSource
from streamkeel.daemon.systemd import STOPPING, Notifier
from streamkeel.daemon.worker import StartFailed, Worker, words_for_ending

_STATUS_OF_A_CRASH = 1
logger = logging.getLogger("streamkeel")


class Master:
    """The process that was started, to which all signals go for as long as we run.

    At first it serves by itself. An upgrade starts a worker with copies of the
    listeners. Once that is ready, it serves, and whichever served before retires.

    The master outlives its own replies, so that a shell, systemd, launchd or a
    container goes on seeing one process. It stops when the one that serves does.
    """

    def __init__(
        self,
        own: Serving,
        listeners: Sequence[Listener],
        source: SettingsSource,
        log: LogHandler,
        systemd: Notifier,
    ) -> None:
        self.exit_status = 0
        self._serving: Serving | Worker = own
        self._running: set[Serving | Worker] = {own}
        self._listeners = listeners
        self._source = source
        self._log = log
        self._systemd = systemd
        self._wanted = trio.Event()
        self._upgrading = trio.CancelScope()

    def upgrade(self) -> None:
        """One that is under way may have read the old files, so another follows it."""
        self._wanted.set()

    def obey(self, order: Order) -> None:
        """Those that have retired pass over a reload."""
        if order in (Order.STOP, Order.END):
            self._upgrading.cancel()
            self._close_copies()
        for server in self._running:
            server.obey(order)

    async def run(self) -> None:
        """Returns once it is stopped, and every worker has exited."""
        async with trio.open_nursery() as followers:
            followers.start_soon(self._serve_by_itself)
            with self._upgrading:
                while True:
                    await self._wanted.wait()
                    await trio.lowlevel.checkpoint_if_cancelled()  # a stop comes first
                    self._wanted = trio.Event()
                    await self._try_upgrade(followers)

    async def _serve_by_itself(self) -> None:
        own = self._serving
        assert isinstance(own, Serving)
        own.obey(Order.SERVE)
        await own.run()
        self._running.remove(own)
        del own
        if not self._upgrading.cancel_called:
            memory.give_back_all()

    async def _try_upgrade(self, followers: trio.Nursery) -> None:
        try:
            worker, listeners = await self._start_worker()
        except (SettingsError, StartFailed) as error:
            logger.error("upgrade failed, so the old process goes on: %s", error)
            self._systemd.ready("serving with the old process: the last upgrade failed")
            return
        self._log_as(worker)
        logger.info(
            "upgraded: process %d serves; signals still go to %d",
            worker.pid,
            os.getpid(),
        )
        self._close_copies()
        earlier, self._serving, self._listeners = self._serving, worker, listeners
        worker.obey(Order.SERVE)
        earlier.obey(Order.RETIRE)
        followers.start_soon(self._follow, worker)

    async def _start_worker(self) -> tuple[Worker, list[Listener]]:
        worker = Worker(self._listeners, self._source.file_to_read_again())
        logger.info("upgrading: started process %d", worker.pid)
        self._running.add(worker)
        try:
            listeners = await worker.wait_until_ready()
        except BaseException:
            self._running.remove(worker)
            raise
        return worker, listeners

    async def _follow(self, worker: Worker) -> None:
        code = await worker.follow(partial(self._hear, worker))
        self._running.remove(worker)
        if code:
            logger.error("process %d %s", worker.pid, words_for_ending(code))
        if worker is self._serving:
            self.obey(Order.STOP)
            if code:
                self.exit_status = _STATUS_OF_A_CRASH

    def _hear(self, worker: Worker, message: ControlMessage) -> None:
        if worker is not self._serving:
            return
        self._log_as(worker)
        if message.word == WorkerReport.NOTIFY:
            self._systemd.send(message.texts)
            if STOPPING in message.texts:
                self.obey(Order.STOP)

    def _log_as(self, worker: Worker) -> None:
        """We read the settings no more, and our lines go among its own."""
        self._log.style = worker.log_format or self._log.style

    def _close_copies(self) -> None:
        """While one is open, the kernel queues connections that nobody may accept."""
        if isinstance(self._serving, Worker):  # our own service closes its own
            for listener in self._listeners:
                listener.socket.close()
