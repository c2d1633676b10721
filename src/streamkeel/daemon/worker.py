"""A process that an upgrade started, as its master sees it."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import trio

from streamkeel.daemon import systemd
from streamkeel.daemon.channel import (
    VARIABLE,
    ControlChannel,
    ControlMessage,
    Handover,
    Order,
    WorkerReport,
)
from streamkeel.daemon.listeners import Listener, adopt
from streamkeel.platforms import handover, signals

START_SECONDS = 60
END_SECONDS = 15  # after `Order.END`, for its last bytes, its ledger and its log
SIGNALS = (*signals.STOP, *signals.RELOAD, *signals.UPGRADE)
_POLL_SECONDS = 0.01


class StartFailed(Exception):
    """The message says why, for a person."""


class Worker:
    """Our own command line, run again from whatever is installed now.

    It reports when it is ready, and accepts nothing before it is told to. Until then
    it can be killed at no cost.
    """

    def __init__(
        self, listeners: Sequence[Listener], settings_file: Path | None
    ) -> None:
        try:
            ours, theirs = socket.socketpair()
            self._channel = ControlChannel(ours)
            with theirs:
                self._process = _spawn(theirs, listeners, settings_file)
        except OSError as error:
            reason = f"cannot run {_own_command()[0]}: {error.strerror}"
            raise StartFailed(reason) from None
        self.pid = self._process.pid
        self.log_format: str | None = None
        self._patience = trio.CancelScope()

    def obey(self, order: Order) -> None:
        self._channel.send(order)
        if order is Order.END:
            deadline = trio.current_time() + END_SECONDS
            self._patience.deadline = min(self._patience.deadline, deadline)

    async def wait_until_ready(self) -> list[Listener]:
        """Copies of its listeners. If this raises, the process is gone."""
        try:
            with trio.move_on_after(START_SECONDS):
                return await self._hear_listeners()
            raise StartFailed(f"the new one was not ready in {START_SECONDS} s")
        except BaseException:
            self._process.kill()
            with trio.CancelScope(shield=True):
                await self._wait()
            raise

    async def follow(self, hear: Callable[[ControlMessage], None]) -> int:
        """Passes on its reports, and returns its code as `subprocess` gives it."""
        with self._patience:
            async for message in self._channel:
                self._note(message)
                hear(message)
            return await self._wait()
        self._process.kill()  # it is stuck, and may hold the port
        return await self._wait()

    def _note(self, message: ControlMessage) -> None:
        if message.word == WorkerReport.LOG_FORMAT:
            self.log_format = message.texts[0]

    async def _wait(self) -> int:
        while (code := self._process.poll()) is None:
            await trio.sleep(_POLL_SECONDS)
        self._channel.close()
        return code

    async def _hear_listeners(self) -> list[Listener]:
        async for message in self._channel:
            await trio.lowlevel.checkpoint_if_cancelled()  # a stop may have come too
            self._note(message)
            if message.word == WorkerReport.FAILED:
                raise StartFailed(" ".join(message.texts))
            if message.word == WorkerReport.READY:
                descriptors = self._channel.take_descriptors()
                listeners = adopt(zip(message.texts, descriptors, strict=False))
                if len(listeners) < len(message.texts):
                    raise StartFailed("the gateway is out of file descriptors")
                return listeners
        ending = words_for_ending(await self._wait())
        raise StartFailed(f"the new one {ending}; what it printed is above")


def words_for_ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    with suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"died of signal {-code}"


def _spawn(
    channel: socket.socket, listeners: Iterable[Listener], settings_file: Path | None
) -> "subprocess.Popen[bytes]":
    descriptors = [(name, sock.fileno()) for name, sock in listeners]
    file = os.fsencode(settings_file) if settings_file else None
    given = Handover(channel.fileno(), descriptors, file)
    env = systemd.for_a_worker(os.environ)
    env[VARIABLE] = msgspec.json.encode(given).decode()
    passed = [given.channel, *(descriptor for _, descriptor in descriptors)]
    handover.keep_exit_codes()
    # A terminal and systemd signal all our processes, also one with no handlers yet.
    handover.block_signals(SIGNALS)
    try:
        return subprocess.Popen(_own_command(), env=env, pass_fds=passed)
    finally:
        handover.unblock_signals(SIGNALS)


def _own_command() -> list[str]:
    """A script is run as such, since a link to it may now lead to another venv."""
    is_script = sys.modules["__main__"].__spec__ is None
    if is_script and os.access(sys.argv[0], os.X_OK):
        return [os.path.join(os.curdir, sys.argv[0]), *sys.argv[1:]]  # not by PATH
    return [sys.executable, *sys.orig_argv[1:]]
