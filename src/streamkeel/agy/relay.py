"""Carries agy's output to the host, and the host's signals to agy, until agy exits."""

import math
import os
import select
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import trio

from streamkeel.agy import process
from streamkeel.agy.binary import Binary
from streamkeel.agy.corrector import Corrector
from streamkeel.agy.lines import LineSplitter, Piece
from streamkeel.agy.log import warn
from streamkeel.agy.process import PASSED_SIGNALS, STOP_SIGNALS, Child
from streamkeel.settings import Agy

HALF_LINE_SECONDS = 1  # how long the start of a result line waits in silence for the rest
_PIPE_BYTES = 2**20  # the most that a pipe holds
_SENDER_SECONDS = 0.05  # systemd and tree-kill signal one process after another: let them finish
_LAST_OUTPUT_SECONDS = 2  # after a stop signal, a host that no longer reads must not keep us alive


def run(child: Child, binary: Binary, folder: Path, settings: Agy, log: Callable[[str], None]) -> int:
    async def main() -> int:
        with trio.open_signal_receiver(signal.SIGCHLD, *PASSED_SIGNALS) as signals:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD, *PASSED_SIGNALS})
            async with trio.open_nursery() as nursery:
                relay = _Relay(child, Corrector(nursery, binary, folder, settings, log))
                nursery.start_soon(relay.watch_signals, signals)
                code = await relay.until_exit()
                nursery.cancel_scope.cancel()
        return code

    return trio.run(main)


async def copy_output(
    receive: Callable[[], Awaitable[bytes]], send: Callable[[bytes], Awaitable[None]], corrector: Corrector
) -> None:
    """`receive` returns b"" at the end."""

    async def pass_on(pieces: list[Piece]) -> None:
        ready = bytearray()
        for data, line in pieces:
            if line is not None and (failed_turn := corrector.observe(line)):
                await send(bytes(ready))  # only the result waits for its verdict
                ready.clear()
                if data != line:
                    failed_turn.add_doubt("part of the result line had already been passed on")
                data = await corrector.settle(failed_turn, data)
            ready += data
        await send(bytes(ready))

    splitter = LineSplitter()
    while True:
        chunk = None
        with trio.move_on_after(HALF_LINE_SECONDS if splitter.holding else math.inf):
            chunk = await receive()
        if chunk == b"":
            return await pass_on([splitter.finish()])
        await pass_on([splitter.release()] if chunk is None else splitter.feed(chunk))


class _Relay:
    def __init__(self, child: Child, corrector: Corrector) -> None:
        self._child = child
        self._corrector = corrector
        self._code: int | None = None
        self._exited = trio.Event()
        self._drained = False
        self._writing = trio.CancelScope()
        self._write_seconds = math.inf
        self._awaiting_output = trio.CancelScope()
        self._shared_at: dict[int, float] = {}
        os.set_blocking(child.stdout, False)

    async def until_exit(self) -> int:
        output_lost = False
        try:
            await copy_output(self._receive, self._send, self._corrector)
        except (ConnectionError, TimeoutError):
            pass  # the host wants no more
        except OSError as error:  # a full disk, say: agy cannot know, so we must tell
            warn(f"cannot write to stdout: {error.strerror}")
            output_lost = True
        os.close(self._child.stdout)  # if the host has stopped reading, agy now finds that out
        process.let_go_of(1)
        await self._exited.wait()
        assert self._code is not None
        return self._code or int(output_lost)

    async def watch_signals(self, signals: AsyncIterator[int]) -> None:
        """One task both reaps agy and signals it, so it never signals a pid that has been reused."""
        self._check_for_exit()
        told_to_stop = False
        async for number in signals:
            if number in STOP_SIGNALS:
                told_to_stop = True
                self._corrector.cancel_turn()
            self._check_for_exit()
            if self._code is None and number != signal.SIGCHLD and not await self._agy_got(number):
                os.kill(self._child.pid, number)
            if self._code is not None and told_to_stop:
                self._write_seconds = _LAST_OUTPUT_SECONDS
                self._writing.deadline = min(
                    self._writing.deadline, trio.current_time() + self._write_seconds
                )

    def _check_for_exit(self) -> None:
        if self._code is None and (code := process.exit_code(self._child)) is not None:
            self._code = code
            self._exited.set()
            self._awaiting_output.cancel()

    async def _agy_got(self, number: int) -> bool:
        # Two signals in a burst merge into one at the witness, whose answer then stands for both.
        in_burst = trio.current_time() - self._shared_at.get(number, -math.inf) < _SENDER_SECONDS
        await trio.sleep(_SENDER_SECONDS)
        with suppress(OSError):  # with no witness, twice is better than never
            self._child.witness.send(bytes([number]))
            await trio.lowlevel.wait_readable(self._child.witness)
            if self._child.witness.recv(1) == b"\1" and os.getpgid(self._child.pid) == os.getpgrp():
                self._shared_at[number] = trio.current_time()
                return True
        return in_burst

    async def _receive(self) -> bytes:
        """Ends when agy does: a tool that it left running may hold the pipe open for ever."""
        while not self._drained:
            if self._code is None:
                with trio.CancelScope() as self._awaiting_output:
                    await trio.lowlevel.wait_readable(self._child.stdout)
            self._drained = self._code is not None
            with suppress(BlockingIOError):
                return os.read(self._child.stdout, _PIPE_BYTES)
        return b""

    async def _send(self, data: bytes) -> None:
        """In a thread: making stdout non-blocking would do the same to a stdin or stderr that shares it."""
        if not data:
            return
        with trio.move_on_at(trio.current_time() + self._write_seconds) as self._writing:
            await trio.to_thread.run_sync(_write_all, memoryview(data), abandon_on_cancel=True)
        if self._writing.cancelled_caught:
            raise TimeoutError


def _write_all(data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(1, data) :]
        except BlockingIOError:  # the host made it non-blocking
            select.select([], [1], [])
