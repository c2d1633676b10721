"""The two lives of `serve`: as the process that was started, and as its worker."""

import logging
import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from streamkeel.daemon.channel import ControlChannel, Order, WorkerReport
from streamkeel.daemon.listeners import Listener
from streamkeel.daemon.master import Master
from streamkeel.daemon.serving import Serving
from streamkeel.daemon.worker import SIGNALS
from streamkeel.platforms import handover, signals

logger = logging.getLogger("streamkeel")


async def be_master(master: Master) -> None:
    async with _obeying_signals(master.obey, master.upgrade):
        await master.run()
    logger.info("stopped")


async def be_worker(
    serving: Serving, listeners: Sequence[Listener], master: ControlChannel
) -> None:
    async with _obeying_signals(serving.obey, _point_to_master) as nursery:
        nursery.start_soon(_obey_master, serving, listeners, master)
        await serving.run()


async def _obey_master(
    serving: Serving, listeners: Sequence[Listener], master: ControlChannel
) -> None:
    await serving.is_ready.wait()
    names = [listener.name for listener in listeners]
    descriptors = [listener.socket.fileno() for listener in listeners]
    master.send(WorkerReport.READY, names, descriptors)
    async for message in master:
        if message.word in list(Order):
            serving.obey(Order(message.word))
    serving.obey(Order.STOP)  # it was killed, and the next one will need the port


def _point_to_master() -> None:
    logger.info("only the first process, %d, makes upgrades", os.getppid())


@asynccontextmanager
async def _obeying_signals(
    obey: Callable[[Order], None], upgrade: Callable[[], None]
) -> AsyncIterator[trio.Nursery]:
    async def listen(numbers: AsyncIterator[int]) -> None:
        # Each process counts for itself, as one Ctrl-C reaches them all.
        next_stop = Order.STOP
        async for number in numbers:
            if number in signals.RELOAD:
                obey(Order.RELOAD)
            elif number in signals.UPGRADE:
                upgrade()
            else:
                obey(next_stop)
                next_stop = Order.END

    # trio restores this on the way out, where a signal would spoil the exit.
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    with trio.open_signal_receiver(*SIGNALS) as numbers:
        handover.unblock_signals(SIGNALS)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen, numbers)
            yield nursery
            nursery.cancel_scope.cancel()
