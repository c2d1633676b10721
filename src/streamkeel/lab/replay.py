"""`streamkeel replay`."""

import argparse
import io
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.lab.demo_stage import (
    listening,
    plain_errors,
    port_number,
    run_until_stopped,
)
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.faults import Fault
from streamkeel.lab.replay_run import Replay, detect_dialect
from streamkeel.lab.replay_view import client_view, show, verdict
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play, Received, ScriptedUpstream, in_turn
from streamkeel.observe.trace import Trace

SWEEP_IDLE = 4  # seconds: a stall sees one keepalive, not a hundred
_SHOWN_VIOLATIONS = 5  # for each fault
_OUTCOMES = ("clean", "recovered", "cut", "refused")
# An option, and those that it makes no sense with.
_CONFLICTS = {"sweep": ("cut_at", "serve"), "serve": ("stop_reason",)}
_NEEDS = {"port": "serve", "step": "sweep"}


def main(argv: list[str]) -> int:
    arguments = _arguments(argv)
    path: Path = arguments.file
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with plain_errors():
        if path.suffix == ".jsonl":
            from streamkeel.lab import recording_replay

            return recording_replay.main(path, real_time=arguments.real_time)
        return _replay_stream(path, arguments)


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = _parser()
    arguments = parser.parse_args(argv)
    for complaint in _complaints(arguments):
        parser.error(complaint)
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamkeel replay",
        description="Play an upstream's stream through the gateway, and print what a "
        "client gets.",
        epilog="Exit status: 0 if the stream contract is kept, 1 if it is broken, "
        "2 for bad input.",
    )
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="a response body (.sse), or a gateway's recording (.jsonl)",
    )
    add(
        "--cut-at",
        type=int,
        metavar="BYTE",
        help="break the stream after so many bytes (default: half)",
    )
    add(
        "--fault",
        choices=[fault.value for fault in Fault],
        help="how it breaks (default: reset)",
    )
    add(
        "--sweep",
        action="store_true",
        help="try each fault, or the one given, at every byte",
    )
    add("--step", type=int, metavar="N", help="with --sweep: only at every Nth byte")
    add(
        "--recover",
        action="store_true",
        help="allow further attempts, which get the whole file",
    )
    add(
        "--stop-reason",
        choices=("max_tokens", "end_turn"),
        help="of a cut reply (default: max_tokens)",
    )
    add("--dialect", choices=get_args(DialectName), help="(default: detected)")
    add(
        "--serve",
        action="store_true",
        help="be an upstream on loopback, for any client or gateway",
    )
    add("--port", type=port_number, help="with --serve (default: a free one)")
    add(
        "--real-time",
        action="store_true",
        help="play a .jsonl recording at its own pace",
    )
    return parser


def _complaints(arguments: argparse.Namespace) -> Iterator[str]:
    """What is wrong with this combination of options."""
    given = {name for name, value in vars(arguments).items() if _is_given(value)}
    if arguments.file.suffix == ".jsonl":
        why = "a .jsonl recording plays as it happened"
        for name in sorted(given - {"file", "real_time"}):
            yield f"{_flag(name)} is for a response body; {why}"
    elif arguments.real_time:
        yield "--real-time is for a .jsonl recording; a response body holds no timing"
    for name in sorted(given):
        for other in given.intersection(_CONFLICTS.get(name, ())):
            yield f"{_flag(name)} cannot be used with {_flag(other)}"
        if name in _NEEDS and _NEEDS[name] not in given:
            yield f"{_flag(name)} needs {_flag(_NEEDS[name])}"
    if "step" in given and arguments.step < 1:
        yield "--step must be 1 or more"


def _is_given(value: object) -> bool:
    """By identity, since a given 0 equals False."""
    return value is not None and value is not False


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _replay_stream(path: Path, arguments: argparse.Namespace) -> int:
    dialect, body = _load(path, arguments.dialect)
    replay = Replay(dialect, body, recover=arguments.recover)
    if arguments.stop_reason:
        replay = replace(replay, stop_reason=arguments.stop_reason)
    fault = _chosen_fault(arguments)
    if arguments.sweep:
        return _sweep(replay, fault, arguments.step or 1)

    size = len(body)
    at = arguments.cut_at
    if at is None:
        at = size // 2
    if not 0 <= at <= size:
        raise SettingsError(f"--cut-at must be from 0 to {size}, the size of {path}")
    show(f"upstream: {dialect}, {_what_is_played(replay, fault, at)}")
    if arguments.serve:
        port = arguments.port or 0
        return run_until_stopped(lambda: _serve(replay, replay.play(fault, at), port))
    return _once(replay, fault, at)


def _chosen_fault(arguments: argparse.Namespace) -> Fault | None:
    if arguments.fault:
        return Fault(arguments.fault)
    if arguments.cut_at is not None:
        return Fault.RESET
    return None


def _what_is_played(replay: Replay, fault: Fault | None, at: int) -> str:
    size = len(replay.body)
    if fault is None:
        return f"all {size} bytes"
    first = f"{at} of {size} bytes, then {fault}"
    if replay.recover:
        return f"{first}; after that, whole"
    return first


def _load(path: Path, dialect: DialectName | None) -> tuple[DialectName, bytes]:
    try:
        body = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    if dialect is None:
        dialect = detect_dialect(body)
    if dialect is None:
        raise SettingsError(
            f"{path}: no `data:` line holds a Gemini, Anthropic or OpenAI frame. "
            "It must be the body of a streamed response, in UTF-8; "
            "if it is, name its --dialect"
        )
    return dialect, body


def _once(replay: Replay, fault: Fault | None, at: int) -> int:
    result = at_once(lambda: replay.run(fault, at))
    show("client:")
    for line in client_view(result.seen):
        show(line)
    show(f"outcome:  {_outcome(result.trace)}")
    for line in verdict(result.violations):
        show(line)
    fault_showed = fault is not None and result.trace.outcome != "clean"
    if fault_showed and not replay.recover:
        show("Recovery was off, to show the last resort. Add --recover to turn it on.")
    if result.violations:
        return 1
    return 0


def _outcome(trace: Trace) -> str:
    words = f"{trace.outcome}"
    if trace.cause:
        words += f" ({trace.cause.phrase})"
    if trace.attempts == 1:
        return f"{words}, 1 attempt"
    return f"{words}, {trace.attempts} attempts"


def _sweep(replay: Replay, only: Fault | None, step: int) -> int:
    replay = replace(replay, idle=SWEEP_IDLE)
    faults = [fault for fault in Fault if only in (fault, None)]
    size = len(replay.body)
    points = range(0, size + 1, step)
    played = f"{size} bytes, broken at each of {len(points)} points"
    show(f"upstream: {replay.dialect}, {played}")
    _show_row("fault", *_OUTCOMES, "violations")

    async def sweep_all() -> list[str]:
        examples = []
        for fault in faults:
            examples += await _sweep_fault(replay, fault, points)
        return examples

    examples = at_once(sweep_all)
    for example in examples:
        show(f"contract: BROKEN by {example}")
    if examples:
        return 1
    show(f"contract: kept in all {len(faults) * len(points)} runs")
    return 0


async def _sweep_fault(replay: Replay, fault: Fault, points: range) -> list[str]:
    """Show the fault's row, and return the first few runs that broke the contract."""
    counts: Counter[str | None] = Counter()
    broken = []
    for at in points:
        result = await replay.run(fault, at)
        counts[result.trace.outcome] += 1
        if result.violations:
            broken.append(f"--fault {fault} --cut-at {at}, {result.violations[0]}")
    _show_row(fault, *(counts[outcome] for outcome in _OUTCOMES), len(broken))
    return broken[:_SHOWN_VIOLATIONS]


def _show_row(label: str, *cells: str | int) -> None:
    show(f"{label:8}" + "".join(f"{cell:>11}" for cell in cells))


async def _serve(replay: Replay, first: Play, port: int) -> None:
    plays = in_turn(first)
    if replay.recover:
        plays = in_turn(first, Play([replay.body]))

    def script(request: Received) -> Play:
        path, _, _ = request.path.partition("?")  # a query can hold a key
        show(f"request for {path}")
        return plays(request)

    async with listening(ScriptedUpstream(script, remember=False).handle, port) as url:
        if replay.dialect in ("openai", "responses"):
            url += "/v1"
        show(f"serving at {url} until Ctrl-C")
        await trio.sleep_forever()
