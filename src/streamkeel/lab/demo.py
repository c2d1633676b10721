"""`streamkeel demo`: each broken stream is played without and with a gateway."""

import argparse
import logging
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import trio

from streamkeel.config.settings import Settings, Upstream
from streamkeel.lab import contract, demo_traffic
from streamkeel.lab.client import Seen, question
from streamkeel.lab.demo_scenes import ANSWER, SCENES, Scene
from streamkeel.lab.demo_stage import (
    ask,
    dial,
    gateway_at,
    listening,
    plain_errors,
    port_number,
    run_until_stopped,
)
from streamkeel.lab.faulty_link import FaultyLink
from streamkeel.lab.frames import Call
from streamkeel.lab.replay_view import status_of
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn
from streamkeel.routing.config import Config

_IDLE = 1  # seconds; the default would make the demo last five minutes
_PATIENCE_ALONE = 3
_PATIENCE = 60
_QUOTED = 21  # characters, from the end of a text
_INTRODUCTION = """\
A scripted upstream breaks each stream twice, on real loopback sockets: once
straight to a client, and once through streamkeel. The client asks only once."""
_QUESTION = question(tools=[{"name": "Write", "input_schema": {"type": "object"}}])
_NEXT_LINE = "\n" + " " * 12


@dataclass
class _SceneRun:
    """One scene as its client saw it, either without or with the gateway."""

    scene: Scene
    side: Literal["without", "with"]
    seen: Seen = field(default_factory=Seen)
    requests: int = 0
    cuts: int = 0  # of a relay's link


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="streamkeel demo",
        description="Show broken streams as a client gets them, without and with the "
        "gateway. The upstream is scripted and on loopback, so no key or network is "
        "needed.",
    )
    parser.add_argument(
        "--serve",
        action="store_true",
        help="keep a gateway up with traffic, for its page",
    )
    parser.add_argument(
        "--port", type=port_number, help="with --serve (default: a free one)"
    )
    arguments = parser.parse_args(argv)
    if arguments.port is not None and not arguments.serve:
        parser.error("--port needs --serve")
    with plain_errors():
        if arguments.serve:
            port = arguments.port or 0
            return run_until_stopped(lambda: demo_traffic.serve(port))
        return _compare()


def _compare() -> int:
    print(_INTRODUCTION, flush=True)
    pairs = [
        (_SceneRun(scene, "without"), _SceneRun(scene, "with")) for scene in SCENES
    ]
    logging.disable(logging.WARNING)  # the account below tells of each recovery
    try:
        trio.run(_play_all, [run for pair in pairs for run in pair])
    finally:
        logging.disable(logging.NOTSET)
    broken: Counter[str] = Counter()
    for number, pair in enumerate(pairs, 1):
        print(f"\n{number}. {pair[0].scene.title}")
        for run in pair:
            verdict, lines = _account(run)
            if verdict == "BROKEN":
                broken[run.side] += 1
            print(f"   {run.side:9}{verdict:8}{_NEXT_LINE.join(lines)}")
    counts = f"{broken['without']} without streamkeel, {broken['with']} with it"
    print(f"\nBroken streams at the client: {counts}.")
    print("To watch the status page: streamkeel demo --serve")
    if broken["with"]:
        return 1
    return 0


async def _play_all(runs: list[_SceneRun]) -> None:
    async with trio.open_nursery() as nursery:
        for run in runs:
            nursery.start_soon(_play, run)


async def _play(run: _SceneRun) -> None:
    upstream = ScriptedUpstream(in_turn(*run.scene.attempts))
    link, has_gateway = None, run.side == "with"
    async with AsyncExitStack() as stack:  # from the upstream toward the client
        url = await stack.enter_async_context(listening(upstream.handle))
        if has_gateway:
            config = config_for("anthropic", f"[timeouts]\nidle = {_IDLE}", url=url)
            url = await stack.enter_async_context(gateway_at(config))
        if mishap := run.scene.link:
            link = FaultyLink(partial(dial, url), lambda: mishap)
            url = await stack.enter_async_context(listening(link.handle))
        if link and has_gateway:
            url = await stack.enter_async_context(gateway_at(_near_end(url)))
        patience = _PATIENCE if has_gateway else _PATIENCE_ALONE
        run.seen = await ask(url, _QUESTION, patience)
    run.requests = len(upstream.requests)
    run.cuts = len(link.deaths) if link else 0


def _near_end(far_url: str) -> Config:
    far_end = Upstream("streamkeel", far_url)
    return Config(Settings(upstreams={"relay": far_end}), {})


def _account(run: _SceneRun) -> tuple[str, list[str]]:
    """A verdict, then what arrived and how it ended, read from the client's bytes."""
    seen = run.seen
    if seen.status != 200:
        return "BROKEN", [status_of(seen)]
    text, _, notice = seen.text.partition("\n\n")
    if run.scene.call:
        whole, got = _call_received(seen, run.scene.call)
    else:
        whole, got = _text_received(text)
    if _keeps_the_contract(run):
        if whole and run.cuts:
            return "WHOLE", [f"{got}, in {run.requests} attempt, over {run.cuts} cuts"]
        if whole:
            return "WHOLE", [f"{got}, in {run.requests} attempts"]
        if notice:
            return "ENDED", [f"{got}, {seen.stop_reason} and:", notice]
    return "BROKEN", [f"{got}, {_breakage(seen)}"]


def _keeps_the_contract(run: _SceneRun) -> bool:
    model = _QUESTION["model"]
    if run.side == "without":
        model = run.seen.message.get("model")  # the upstream names its own
    return not contract.violations(run.seen, model=model, keepalive=None)


def _call_received(seen: Seen, call: Call) -> tuple[bool, str]:
    """Whether it is whole, and words for what came."""
    calls = [block for block in seen.blocks if "input" in block]
    inputs = [block.get("partial_json", block["input"]) for block in calls]
    if inputs == [call.arguments]:
        return True, f"one {call.name} call, byte for byte"
    received = sum(len(str(arguments)) for arguments in inputs)
    return False, f"a broken call of {received} characters"


def _text_received(text: str) -> tuple[bool, str]:
    """Whether it is whole, and words for what came."""
    got = f"{len(text.split())} of {len(ANSWER.split())} words"
    if text:
        _, _, last_words = text[-_QUOTED:].partition(" ")
        got += f' "...{last_words}"'
    return text == ANSWER, got


def _breakage(seen: Seen) -> str:
    for event in seen.events:
        if event["type"] == "error":
            return f"then {event['error']['type']}"
    if seen.complete:
        return "then nothing"
    if seen.end_time in (_PATIENCE_ALONE, _PATIENCE):
        return "then it hangs"
    return "then a reset"
