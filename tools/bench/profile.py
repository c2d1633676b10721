"""Where a load's work goes: `python -m tools.bench.profile [ROUTE]`.

It counts the event loop's bytecodes, which a busy machine hardly changes. What runs
in C or in the kernel is not among them, so the kernel's share of the CPU time is
taken apart, with nothing counted.
"""

import asyncio
import functools
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from rig.children import WITH_TOOLS, scratch_home
from rig.processes import serve_for_load
from tools.markdown import markdown_table

from . import counter, gateways, prompts, scenarios, upstream
from .load import SETTLE_SECONDS, Subject, until_at_rest

REQUESTS = 20
EVENTS = 50
# Each load's scenario, a prompt like its own, and what a count is divided by.
LOADS = {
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


def part_of(file: str) -> str:
    # The folders above the package may have any name.
    _, found, rest = file.rpartition("/site-packages")
    path = rest if found else file.rpartition("/src")[2]
    return next(part for part, marks in PARTS.items() if any(m in path for m in marks))


async def _bytecodes(subject: Subject, make_prompt) -> Counter[str]:
    """Of one request. They are sent in turn, so no two share a wake-up."""
    file = subject.server.home / counter.COUNTS
    file.unlink(missing_ok=True)
    os.kill(subject.server.pid, signal.SIGUSR1)
    await asyncio.sleep(SETTLE_SECONDS)
    with subject.client() as client:
        for _ in range(REQUESTS):
            subject.check(await client.ask(make_prompt()))
    os.kill(subject.server.pid, signal.SIGUSR1)
    while not file.exists():
        await asyncio.sleep(SETTLE_SECONDS)
    counts = Counter()
    for name, count in json.loads(file.read_text()).items():
        counts[part_of(name)] += count / REQUESTS
    return counts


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


async def _report(subject: Subject) -> None:
    await scenarios.tiny(subject)
    await until_at_rest(subject)
    # These come first, or the tidying after the paced load's surge would be counted.
    counted = {name: await _bytecodes(subject, load[1]) for name, load in LOADS.items()}
    rows = []
    for name, (scenario, _, units) in LOADS.items():
        kernel = await _kernels_share(subject, scenario)
        counts = counted[name]
        shares = (f"{counts[part] / counts.total():.0%}" for part in PARTS)
        rows.append([name, f"{kernel:.0%}", f"{counts.total() / units:,.0f}", *shares])
    print(markdown_table(["Load", "Kernel's share", "Bytecodes", *PARTS], rows))


def main(route: str = "anthropic") -> None:
    program = (sys.executable, "-m", counter.__name__)
    with upstream.start() as provider, scratch_home() as home:
        settings = gateways.settings_for(provider.url)
        with serve_for_load(home, settings, WITH_TOOLS, program) as server:
            gateway = gateways.GATEWAYS[gateways.US]
            asyncio.run(_report(Subject(gateway, server, route, provider)))


if __name__ == "__main__":
    main(*sys.argv[1:])
