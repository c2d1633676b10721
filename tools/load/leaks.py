"""What each gateway holds when it is at rest, before a load and after it."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from rig.children import Server
from streamkeel.net.upstreams import IDLE_SECONDS
from streamkeel.server.held_replies import SWEEP_SECONDS

from . import probe, stage

SETTLE_SECONDS = IDLE_SECONDS * 1.25 + 15  # idle upstream connections expire
GIVE_BACK_SECONDS = 35  # a gateway gives freed pages back every 30 s
ANSWER_SECONDS = 60
SPARE_OBJECTS = 5000  # the lists of recent requests differ, and the caches
MOST_GROWTH = 1.3  # of resident memory, from a fresh start


class Reading(NamedTuple):
    descriptors: int
    tasks: int
    objects: int
    resident_mb: float


class Watch:
    """One gateway's readings, by the name of the moment. The first is of its start."""

    def __init__(self, name: str, server: Server) -> None:
        self.name, self.server = name, server
        self.readings: dict[str, Reading] = {}

    async def read(self, moment: str) -> None:
        file = self.server.home / probe.READING
        file.unlink(missing_ok=True)
        os.kill(self.server.pid, signal.SIGUSR1)
        with trio.fail_after(ANSWER_SECONDS):
            while not file.exists():
                await trio.sleep(0.05)
        self.readings[moment] = Reading(
            self._descriptors(),
            **json.loads(file.read_text()),
            resident_mb=round(self.server.resident_kb() / 1024, 1),
        )

    def _descriptors(self) -> int:
        """But for one on each of the ledger's files, which the first request opens."""
        targets = []
        for entry in Path(f"/proc/{self.server.pid}/fd").iterdir():
            with suppress(FileNotFoundError):  # it has just been closed
                targets.append(entry.readlink().name)
        return len(targets) - len({name for name in targets if "ledger.db" in name})

    @property
    def holds_connections(self) -> bool:
        return self._descriptors() > self.readings["fresh"].descriptors

    @property
    def holds_memory(self) -> bool:
        most_mb = self.readings["fresh"].resident_mb * MOST_GROWTH
        return self.server.resident_kb() / 1024 > most_mb

    def problems(self) -> list[str]:
        fresh, after = self.readings["fresh"], self.readings["after"]
        growth = after.resident_mb / fresh.resident_mb
        for moment, reading in self.readings.items():
            print(f"{self.name}, {moment}: {reading}")
        print(
            f"{self.name}: {growth:.2f} times its first memory, "
            f"{self.server.peak_kb() / 1024:.0f} MB at most, "
            f"{self.server.cpu_seconds():.0f} s of CPU"
        )
        failed = {
            "descriptors leak": self.holds_connections,
            "tasks leak": after.tasks > fresh.tasks,
            f"resident memory is over {MOST_GROWTH} times its start": self.holds_memory,
        }
        if warm := self.readings.get("warm"):
            failed["objects leak"] = after.objects > warm.objects + SPARE_OBJECTS
        return [f"{self.name}: {what}" for what, found in failed.items() if found]


class Watches:
    """Of the gateway, and of its relay's far end."""

    def __init__(self, staged: stage.Stage) -> None:
        self.each = [Watch(name, server) for name, server in staged.gateways.items()]

    async def read_fresh(self) -> None:
        await trio.sleep(1)  # the health check's connection ends
        await self._read("fresh")

    async def read_warm(self) -> None:
        await self._let_connections_expire()
        await self._read("warm")

    async def read_after(self) -> None:
        await self._let_connections_expire()
        with trio.move_on_after(GIVE_BACK_SECONDS):
            while any(watch.holds_memory for watch in self.each):
                await trio.sleep(1)
        await self._read("after")

    def problems(self) -> list[str]:
        return [problem for watch in self.each for problem in watch.problems()]

    async def _let_connections_expire(self) -> None:
        """And the replies that the far end holds."""
        with trio.move_on_after(SETTLE_SECONDS):
            await trio.sleep(stage.GRACE_SECONDS + SWEEP_SECONDS)
            while any(watch.holds_connections for watch in self.each):
                await trio.sleep(1)

    async def _read(self, moment: str) -> None:
        for watch in self.each:
            await watch.read(moment)
