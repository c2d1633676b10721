"""Many requests from every kind of client, after which nothing may have leaked."""

import socket
from collections import Counter

import trio

from rig.children import Server

from . import probe, stage
from .leaks import Watches
from .visitors import Visitor

CLIENTS = 200
WARM_UP = 5000  # requests that load the lazy imports, and fill the caches and pools
VISIT_SECONDS = 60
LEAST_RATE = 50  # requests a second, which bounds the run


def check(count: int, seed: int) -> list[str]:
    with stage.start(seed, probe.__name__) as staged:
        problems = trio.run(_run, staged, count, seed)
        print(f"reattaches to the far end: {stage.reattaches(staged.server)}")
        return problems + stage.logged_bugs(staged)


async def _run(staged: stage.Stage, count: int, seed: int) -> list[str]:
    watches, problems = Watches(staged), []
    await watches.read_fresh()
    for numbers, read in (
        (range(WARM_UP), watches.read_warm),
        (range(WARM_UP, WARM_UP + count), watches.read_after),
    ):
        abandoned: list[socket.socket] = []
        problems += await _phase(staged.server, numbers, seed, abandoned)
        await read()
        for sock in abandoned:
            sock.close()
    return problems + watches.problems()


async def _phase(
    server: Server, numbers: range, seed: int, abandoned: list[socket.socket]
) -> list[str]:
    problems: list[str] = []
    visits: Counter[str] = Counter()
    waiting, began = iter(numbers), trio.current_time()

    async def client() -> None:
        for number in waiting:  # shared, so each request has one client
            visitor = Visitor(server, number, seed, abandoned)
            kind = visitor.choose()
            try:
                with trio.fail_after(VISIT_SECONDS):
                    problems.extend(await getattr(visitor, kind)())
            except Exception as error:
                what = f"a client that {kind} met {type(error).__name__}"
                problems.append(f"{what} | visitor {number}: {error}")
            visits[f"{kind} {visitor.outcome}".strip()] += 1

    with trio.move_on_after(VISIT_SECONDS + len(numbers) / LEAST_RATE):
        async with trio.open_nursery() as nursery:
            for _ in range(CLIENTS):
                nursery.start_soon(client)
    if visits.total() < len(numbers):
        problems.append("the requests did not end in time")
    took = trio.current_time() - began
    print(f"{visits.total()} requests in {took:.0f} s: {dict(sorted(visits.items()))}")
    return problems
