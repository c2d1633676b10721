"""The gateway runs out of descriptors: before each first use, and then under load."""

import resource
from collections import Counter

import trio

from rig.children import Server
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import Seen, exchange

from . import stage
from .case import DIALECTS, WAYS, Case
from .visitors import COUNT_PATH, PAGES, VIEW, error_problems, page

# With one, a connection to the upstream opens, and whatever TLS must load does not.
SPARE = (0, 1, 2)
LIMIT = 64  # under load
CROWD = 300
SECONDS = 120  # for each part


def check(seed: int) -> list[str]:
    problems = []
    for part, *arguments in [
        *((_first_uses, spare) for spare in SPARE),
        (_crowd, seed),
    ]:
        with stage.start(seed) as staged:
            server = staged.server
            try:
                problems += trio.run(_then_service_resumes, part, server, *arguments)
            except* OSError as errors:
                problems.append(f"the gateway is gone | {errors.exceptions[0]}")
            problems += stage.logged_bugs(staged)
    return problems


def _one_of_each(first_number: int) -> list[Case]:
    """Each way, protocol and dialect once, which loads all that is loaded late."""
    kinds = zip(CALLERS, DIALECTS, WAYS, strict=True)
    return [Case(number, 5, *kind) for number, kind in enumerate(kinds, first_number)]


async def _then_service_resumes(part, server: Server, *arguments: int) -> list[str]:
    with trio.move_on_after(SECONDS):
        problems = await part(server, *arguments)
        for case in _one_of_each(2 * CROWD):
            seen = await stage.ask(server, case.request())
            _, found = case.judge(seen, must_be_whole=True)
            problems += [f"afterwards, {problem} | {case}" for problem in found]
        for path in PAGES:
            if (await stage.ask(server, page(path))).status != 200:
                problems.append(f"afterwards, {path} is not served")
        if await _status_of_viewer(await stage.connect(server)) != 101:
            problems.append("afterwards, a viewer is not served")
        return problems
    return [f"the gateway did not answer within {SECONDS} s"]


async def _first_uses(server: Server, spare: int) -> list[str]:
    """Connections are accepted, the limit closes in, and only then do they ask."""
    cases = _one_of_each(0)
    others = {path: page(path) for path in PAGES} | {
        COUNT_PATH: Case(9, words=5, way="tls").request(COUNT_PATH)
    }
    await trio.sleep(0.5)  # the health check's connection ends
    used = stage.descriptors(server) + len(cases) + len(others) + 1
    viewer, *socks = [
        await stage.connect(server) for _ in range(len(cases) + len(others) + 1)
    ]
    while stage.descriptors(server) < used:
        await trio.sleep(0.01)
    _limit(server, used + spare)
    problems, outcomes = [], {}

    async def ask(name: str, request: bytes, case: Case | None = None) -> None:
        sock = socks.pop()
        held.append(sock.dup())  # so that the gateway gets no descriptor back yet
        seen = await exchange(sock, request)
        outcomes[name] = seen.status
        found = []
        if case:
            _, found = case.judge(seen, must_be_whole=False)
        elif seen.status != 200:
            found = error_problems(seen)
        problems.extend(f"{name}: {problem} | {spare} spare" for problem in found)

    held = [viewer.dup()]
    async with trio.open_nursery() as nursery:
        for case in cases:
            nursery.start_soon(ask, case.way, case.request(), case)
            await trio.sleep(0.1)
        for name, request in others.items():
            nursery.start_soon(ask, name, request)
        outcomes["viewer"] = await _status_of_viewer(viewer)
    for sock in held:
        sock.close()
    if outcomes["viewer"] not in (101, 503):
        problems.append(f"a viewer got no proper answer | {spare} spare")
    if spare == 0 and outcomes["tls"] == 200:
        problems.append("the descriptors did not run out")
    print(f"first uses with {spare} spare: {dict(sorted(outcomes.items()))}")
    return problems


async def _crowd(server: Server, seed: int) -> list[str]:
    """With a few replies under way, far more clients come than can be served."""
    _limit(server, LIMIT)
    early = [
        Case.drawn(n, seed, hit=n % 2 == 0, words=30, gap=0.2, stall=1)
        for n in range(20)
    ]
    late = [
        Case.drawn(n, seed, hit=n % 3 == 0, words=5, gap=0.05, stall=1)
        for n in range(20, CROWD)
    ]
    replies = {case: Seen() for case in early + late}
    async with trio.open_nursery() as nursery:
        for case in early:
            nursery.start_soon(stage.ask, server, case.request(), replies[case])
        while not all(replies[case].status for case in early if not case.faults):
            await trio.sleep(0.05)
        for case in late:
            nursery.start_soon(stage.ask, server, case.request(), replies[case])

    problems = []
    if "cannot accept" not in server.log:
        problems.append("the descriptors did not run out")
    outcomes: Counter[str] = Counter()
    for case, seen in replies.items():
        is_spared = case in early and not case.faults
        outcome, found = case.judge(seen, must_be_whole=is_spared)
        problems += [f"{problem} | {case}" for problem in found]
        group = "early" if case in early else "late"
        outcomes[f"{group}, {outcome}"] += 1
    print(f"{CROWD} clients on {LIMIT} descriptors: {dict(sorted(outcomes.items()))}")
    return problems


def _limit(server: Server, descriptors: int) -> None:
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (descriptors, descriptors))


async def _status_of_viewer(sock) -> int:
    """0 if there is no answer."""
    async with trio.SocketStream(trio.socket.from_stdlib_socket(sock)) as stream:
        await stream.send_all(VIEW)
        return int((await stream.receive_some())[9:12] or 0)
