"""Run the scenarios in rounds. Gateways take turns, so that noise falls on them all."""

import asyncio
import contextlib
import functools
import gc
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rig.children import Server, Unavailable

from . import upstream as upstreams
from .gateways import GATEWAYS, Gateway
from .load import Subject
from .replies import Broken
from .scenarios import SCENARIOS, Figures, Scenario, load_lazy_code

MEASURE_SECONDS = 120
FAILURES = (
    Broken,
    Unavailable,
    OSError,
    msgspec.DecodeError,
    subprocess.TimeoutExpired,
)


class Case(NamedTuple):
    scenario: str
    route: str
    gateway: str


class Results:
    def __init__(self) -> None:
        self.rounds: dict[Case, list[Figures]] = {}
        # A case that fails once has no figures at all.
        self.failures: dict[Case, str] = {}

    def median(self, case: Case, figure: str) -> float | None:
        if case not in self.rounds:
            return None
        return statistics.median(figures[figure] for figures in self.rounds[case])


def possible_cases() -> list[Case]:
    """In the order to run them: the two sides of a ratio share a route."""
    return [
        Case(name, route, gateway)
        for name, scenario in SCENARIOS.items()
        for route in scenario.routes
        for gateway in GATEWAYS
        if _applies(scenario, route, GATEWAYS[gateway])
    ]


def _applies(scenario: Scenario, route: str, gateway: Gateway) -> bool:
    if route not in gateway.routes:
        return False
    if gateway.python:
        return True
    if gateway.is_variant:
        return scenario.variants
    if scenario.one_route_each and route != next(iter(gateway.routes)):
        return False
    return scenario.peers


def run(cases: list[Case], rounds: int) -> Results:
    results = Results()
    with upstreams.start() as upstream, contextlib.ExitStack() as warm_servers:
        runner = _Runner(upstream, warm_servers)
        # A few cases at a time, so that the sides of a ratio stay close together.
        for (name, _), group in itertools.groupby(cases, key=lambda case: case[:2]):
            turns = list(group)
            for number in range(1, min(rounds, SCENARIOS[name].most_rounds) + 1):
                for case in turns:
                    if case not in results.failures:
                        _run_round(runner, case, number, results)
                turns.reverse()
    return results


def _run_round(runner: "_Runner", case: Case, number: int, results: Results) -> None:
    try:
        if number == 1:
            runner.warm_up(case)
        figures = runner.measure(case)
    except FAILURES as error:
        results.failures[case] = str(error) or f"not done in {MEASURE_SECONDS} s"
        results.rounds.pop(case, None)
        print(*case, "FAILED:", results.failures[case], file=sys.stderr)
    else:
        results.rounds.setdefault(case, []).append(figures)
        shown = (f"{value:.4g}" for value in figures.values())
        print(*case, f"round {number}:", *shown, file=sys.stderr)


class _Runner:
    def __init__(
        self, upstream: upstreams.Upstream, warm_servers: contextlib.ExitStack
    ) -> None:
        self.upstream, self.warm_servers = upstream, warm_servers
        self.warm: dict[str, Server] = {}
        self.unavailable: set[str] = set()

    def warm_up(self, case: Case) -> None:
        """Uncounted work, for lazy imports and compilers."""
        if SCENARIOS[case.scenario].fresh:
            return
        self.measure(case, functools.partial(load_lazy_code, count=5))
        began = time.monotonic()
        while time.monotonic() - began < GATEWAYS[case.gateway].warm_up_seconds:
            self.measure(case)

    def measure(self, case: Case, load: Callable | None = None) -> Figures:
        scenario = SCENARIOS[case.scenario]
        with contextlib.ExitStack() as this_round:
            if scenario.fresh:
                server = self._start(case, this_round)
            elif not (server := self.warm.get(case.gateway)):
                server = self.warm[case.gateway] = self._start(case, self.warm_servers)
            subject = Subject(GATEWAYS[case.gateway], server, case.route, self.upstream)
            gc.disable()  # our own pauses must not pass for the gateway's
            try:
                return asyncio.run(
                    asyncio.wait_for(
                        (load or scenario.measure)(subject), MEASURE_SECONDS
                    )
                )
            except FAILURES:
                tail = server.log[-600:]
                print(f"The end of {case.gateway}'s output:\n{tail}", file=sys.stderr)
                raise
            finally:
                gc.enable()
                gc.collect()

    def _start(self, case: Case, owner: contextlib.ExitStack) -> Server:
        if case.gateway in self.unavailable:
            raise Unavailable("it could not be started earlier in this run")
        options = SCENARIOS[case.scenario].start_options or {}
        try:
            return owner.enter_context(
                GATEWAYS[case.gateway].start(self.upstream, **options)
            )
        except Unavailable:
            if not options:
                self.unavailable.add(case.gateway)
            raise
