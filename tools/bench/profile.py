"""Where a load's work goes: `python -m tools.bench.profile [ROUTE]`.

It counts the event loop's bytecodes, which a busy machine hardly changes. What runs
in C or in the kernel is not among them, so the kernel's share of the CPU time is
taken apart, with nothing counted. Then it shows where the memory goes.
"""

import asyncio
import functools
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from rig.children import WITH_TOOLS, raise_descriptor_limit, scratch_home
from rig.processes import serve_for_load
from tools.markdown import markdown_table

from . import counter, gateways, imports, prompts, scenarios, upstream
from .load import SETTLE_SECONDS, Subject, held_streams, until_at_rest

REQUESTS = 20
EVENTS = 50
# Each load's scenario, a prompt like its own, and what a count is divided by.
LOADS = {
    "Burst, an event": (
        scenarios.burst,
        functools.partial(prompts.short, events=scenarios.BURST_EVENTS),
        scenarios.BURST_EVENTS,
    ),
    "Paced, an event": (
        scenarios.paced,
        functools.partial(prompts.short, events=EVENTS, gap_ms=scenarios.GAP_MS),
        EVENTS,
    ),
    "Tiny": (scenarios.tiny, prompts.short, 1),
    "400 KB": (scenarios.large, prompts.conversation, 1),
}
# By the first mark that a file's path holds.
PARTS = {
    "trio": ("/trio/", "/outcome/", "<attrs generated"),
    "h11": ("/h11/",),
    "Protocols": ("/streamkeel/protocols/",),
    "Core": ("/streamkeel/core/",),
    "Log, ledger": ("/streamkeel/observe/", "/streamkeel/daemon/", "/logging/"),
    "Our other code": ("/streamkeel/",),
    "Other libraries": ("",),
}
OURS = ("Protocols", "Core", "Log, ledger", "Our other code")
Counts = list[tuple[str, int]]


def part_of(file: str) -> str:
    # The folders above the package may have any name.
    _, found, rest = file.rpartition("/site-packages")
    path = rest if found else file.rpartition("/src")[2]
    return next(part for part, marks in PARTS.items() if any(m in path for m in marks))


async def _start_counting(subject: Subject) -> None:
    (subject.server.home / counter.COUNTS).unlink(missing_ok=True)
    os.kill(subject.server.pid, signal.SIGUSR1)
    await asyncio.sleep(SETTLE_SECONDS)


async def _stop_counting(subject: Subject) -> Counts:
    file = subject.server.home / counter.COUNTS
    os.kill(subject.server.pid, signal.SIGUSR1)
    while not file.exists():
        await asyncio.sleep(SETTLE_SECONDS)
    return json.loads(file.read_text())


def cells(counts: Counts, units: int) -> list[str]:
    """The count for a unit, each part's share, and that of our largest entry."""
    by_part = Counter()
    for file, count in counts:
        by_part[part_of(file)] += count
    total = by_part.total()
    largest = max(count for file, count in counts if part_of(file) in OURS)
    shares = [*(by_part[part] for part in PARTS), largest]
    return [f"{total / units:,.0f}", *(f"{share / total:.0%}" for share in shares)]


async def _bytecodes(subject: Subject, make_prompt) -> Counts:
    """The requests are sent in turn, so no two share a wake-up."""
    await _start_counting(subject)
    with subject.client() as client:
        for _ in range(REQUESTS):
            subject.check(await client.ask(make_prompt()))
    return await _stop_counting(subject)


async def _kernels_share(subject: Subject, scenario) -> float:
    def ticks() -> list[int]:
        stat = Path(f"/proc/{subject.server.pid}/stat").read_text()
        return [int(field) for field in stat.rpartition(")")[2].split()[11:13]]

    user_before, kernel_before = ticks()
    for _ in range(3):
        await scenario(subject)
    user, kernel = ticks()
    kernel -= kernel_before
    return kernel / (kernel + user - user_before)


async def _report_cpu(subject: Subject) -> None:
    await scenarios.tiny(subject)
    await until_at_rest(subject)
    # These come first, or the tidying after the paced load's surge would be counted.
    counted = {name: await _bytecodes(subject, load[1]) for name, load in LOADS.items()}
    rows = []
    for name, (scenario, _, units) in LOADS.items():
        kernel = await _kernels_share(subject, scenario)
        rows.append([name, f"{kernel:.0%}", *cells(counted[name], REQUESTS * units)])
    head = ["Load", "Kernel's share", "Bytecodes", *PARTS, "Our largest function"]
    print(markdown_table(head, rows), end="\n\n")


async def _report_held(subject: Subject) -> None:
    await scenarios.load_lazy_code(subject)
    await _start_counting(subject)
    async with held_streams(subject, scenarios.HELD_STREAMS):
        counts = await _stop_counting(subject)
    row = ["A held stream", *cells(counts, scenarios.HELD_STREAMS)]
    head = ["Memory", "Bytes", *PARTS, "Our largest line"]
    print(markdown_table(head, [row]), end="\n\n")


def _report_imports() -> None:
    command = [sys.executable, "-P", imports.__file__]
    lines = subprocess.check_output(command, env={}, text=True).splitlines()
    layers, sizes = zip(*(line.split("\t") for line in lines), strict=True)
    print(markdown_table(["Memory", *layers], [["Imports, MB", *sizes]]))


def main(route: str = "anthropic") -> None:
    raise_descriptor_limit()
    program = (sys.executable, "-m", counter.__name__)
    gateway = gateways.GATEWAYS[gateways.US]
    for unit, report in (("bytecodes", _report_cpu), ("bytes", _report_held)):
        with upstream.start() as provider, scratch_home() as home:
            settings = gateways.settings_for(provider.url)
            env = WITH_TOOLS | {"COUNT": unit}
            with serve_for_load(home, settings, env, program) as server:
                asyncio.run(report(Subject(gateway, server, route, provider)))
    _report_imports()


if __name__ == "__main__":
    main(*sys.argv[1:])
