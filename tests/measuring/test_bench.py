"""The benchmark's figures count only if it can tell a whole reply from any other."""

import asyncio
import sys
from dataclasses import replace

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmark reads /proc", allow_module_level=True)

from tools.bench import gateways, prompts, report, rounds, targets, upstream
from tools.bench.load import Subject
from tools.bench.replies import Broken
from tools.bench.routes import ROUTES
from tools.bench.scenarios import PER_EVENT


@pytest.fixture(scope="module")
def subjects():
    gateway = gateways.GATEWAYS[gateways.US]
    with upstream.start() as scripted, gateway.start(scripted) as server:
        yield {route: Subject(gateway, server, route, scripted) for route in ROUTES}


def ask(subject, prompt):
    async def asking():
        with subject.client() as client:
            return await client.ask(prompt)

    return asyncio.run(asking())


@pytest.mark.parametrize("route", ROUTES)
def test_only_a_whole_reply_passes(subjects, route):
    subject = subjects[route]
    reply = ask(subject, prompts.conversation(kb=40))
    subject.check(reply)

    *frames, last = reply.body().splitlines(keepends=True)
    unended = b"".join(frames[:-1])
    assert not last.strip()
    for spoilt in (
        replace(reply, reads=[(0, unended)]),
        replace(reply, script=reply.script._replace(events=4)),
        replace(reply, complete=False),
    ):
        with pytest.raises(Broken):
            subject.check(spoilt)


def test_a_run_can_measure_both_sides_of_every_ratio():
    assert set(rounds.possible_cases()) >= targets.CASES


def test_a_ratio_is_of_medians_and_is_held_against_its_limit():
    results = rounds.Results()
    for gateway, values in ((gateways.HTTP2, (12, 13, 90)), (gateways.TLS, (10,))):
        figures = [{PER_EVENT: value} for value in values]
        results.rounds[rounds.Case("paced", "gemini", gateway)] = figures
    assert "| 13 | 10 | 1.3 | 1.4 | 1.1, **missed** |" in report.markdown(results)
