"""Thousands of paced streams at once, a third of them broken."""

import gc
import os
from collections import Counter
from itertools import accumulate, pairwise
from pathlib import Path

import trio

from rig.children import Server
from streamkeel.config.settings import Timeouts
from streamkeel.lab.client import Seen
from streamkeel.runtime.sender import HEAD_SECONDS

from . import probe, stage
from .case import Case
from .leaks import Watches

WORST_GAP = 4
RAMP_SECONDS = 20
LEAST_OPEN = 0.99  # of the streams, at once. A few are cut before the last begins
WORDS = 40  # one a second
LONGEST_REPLY = 300  # seconds. One that needs four attempts takes 220
# A gap is measured when the client gets round to reading, so it may be off by this.
WORST_LAG = 0.5
LATEST_HEAD = HEAD_SECONDS + 1
# The far end's seconds begin after a handshake, and the link may cut the head off.
LATEST_RELAYED_HEAD = HEAD_SECONDS + 5


def check(count: int, seed: int, stall: float) -> list[str]:
    cases = [
        Case.drawn(n, seed, hit=n % 3 == 0, words=WORDS, gap=1, stall=stall)
        for n in range(count)
    ]
    limit = RAMP_SECONDS + min(stall, Timeouts().idle) + LONGEST_REPLY
    # Linux would run the gateway where its waker ran, and they would take turns.
    *other_cores, own_core = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, other_cores or [own_core])
    with stage.start(seed, probe.__name__) as staged:
        server, watches = staged.server, Watches(staged)
        os.sched_setaffinity(server.pid, [own_core])
        trio.run(watches.read_fresh)
        gc.disable()  # a collection here would look like a gap there
        replies, starts, lag = trio.run(_run, server, cases, limit)
        gc.enable()
        print(
            f"the gateway waited for a core for {_seconds_without_core(server):.1f} s"
        )
        print(f"reattaches to the far end: {stage.reattaches(server)}")
        trio.run(watches.read_after)
        problems = watches.problems() + stage.logged_bugs(staged)

    outcomes: Counter[str] = Counter()
    for case, seen in zip(cases, replies, strict=True):
        outcome, found = case.judge(seen, must_be_whole=case.mendable)
        latest = LATEST_RELAYED_HEAD if case.way == "relay" else LATEST_HEAD
        if seen.head_time > latest:
            found.append(f"the response head took more than {latest} s")
        problems += [f"{problem} | {case}" for problem in found]
        group = "hit" if case.faults else "spared"
        outcomes[f"{group}, {outcome}"] += 1
    timed = list(zip(starts, replies, strict=True))
    edges = [
        (at + t, step)
        for at, s in timed
        if s.status
        for t, step in ((0, 1), (s.end_time, -1))
    ]
    at_once = max(accumulate(step for _, step in sorted(edges)), default=0)
    reads = Counter(int(at + time) for at, seen in timed for time, _ in seen.chunks)
    rate = sum(reads[second] for second in range(RAMP_SECONDS, WORDS)) / (
        WORDS - RAMP_SECONDS
    )
    gap, head = max(map(_worst_gap, replies)), max(seen.head_time for seen in replies)
    print(f"open at once: {at_once}, with {rate:.0f} chunks a second")
    print(f"replies: {dict(sorted(outcomes.items()))}")
    print(
        f"worst gap: {gap:.2f} s; latest head: {head:.2f} s; "
        f"the client's own worst lag: {lag:.2f} s"
    )
    lagged = lag > WORST_LAG
    failed = {
        f"only {at_once} streams were open at once": at_once < LEAST_OPEN * count,
        f"a stream was silent for more than {WORST_GAP} s": gap > WORST_GAP,
        "the client lagged, so the gaps are not known; use a quieter machine": lagged,
    }
    return problems + [problem for problem, found in failed.items() if found]


async def _run(
    server: Server, cases: list[Case], limit: float
) -> tuple[list[Seen], list[float], float]:
    """Nothing is judged until all is over, so that the client stays light."""
    replies, starts, lags = [Seen() for _ in cases], [], [0.0]

    async def watch_own_lag() -> None:
        while True:
            await trio.sleep_until(due := trio.current_time() + 0.05)
            lags.append(trio.current_time() - due)

    began = trio.current_time()
    async with trio.open_nursery() as outer:
        outer.cancel_scope.deadline = began + limit
        outer.start_soon(watch_own_lag)
        async with trio.open_nursery() as streams:
            for case, seen in zip(cases, replies, strict=True):
                due = began + RAMP_SECONDS * case.number / len(cases)
                if due > trio.current_time():
                    await trio.sleep_until(due)
                starts.append(trio.current_time() - began)
                streams.start_soon(stage.ask, server, case.request(), seen)
        outer.cancel_scope.cancel()
    return replies, starts, max(lags)


def _seconds_without_core(server: Server) -> float:
    """If this is large, the gaps tell of the machine's other work."""
    return int(Path(f"/proc/{server.pid}/schedstat").read_text().split()[1]) / 1e9


def _worst_gap(seen: Seen) -> float:
    times = [seen.head_time, *(time for time, _ in seen.chunks), seen.end_time]
    return max(later - earlier for earlier, later in pairwise(times))
