"""`streamkeel replay FILE.jsonl`: play a recording.

What the client gets now is compared with what it got then.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import trio

from streamkeel.config.settings import SettingsError, Timeouts
from streamkeel.core.nudges import count_nudges
from streamkeel.core.prompt import ToolResult, last_spoken
from streamkeel.lab import contract
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import Seen
from streamkeel.lab.recording_events import events_in, is_keepalive, meaning, steps_in
from streamkeel.lab.recording_far_end import at_a_near_end
from streamkeel.lab.recording_run import Rerun, dialect_of, rerun
from streamkeel.lab.replay_view import client_view, show, steps_view
from streamkeel.lab.rig import at_once
from streamkeel.observe import recording as lines
from streamkeel.observe.summary import PHRASES
from streamkeel.protocols.relay.dialect import Relayed
from streamkeel.runtime.sender import HEAD_SECONDS

_REAL_TIME_SLACK = 1
_SHOWN_BYTES = 300
_USUAL_KEEPALIVE = Timeouts().keepalive


def main(path: Path, *, real_time: bool) -> int:
    try:
        recording = lines.parse(path.read_bytes())
        for target in recording.header.targets:
            dialect_of(target)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except lines.RecordingError as error:
        raise SettingsError(f"{path}: {error}") from None

    header, end = recording.header, recording.end
    show(f"request {header.id}, recorded {header.started}, {end.at:.1f} s")
    show("upstream:")
    for line in _upstream_view(recording):
        show(line)
    if real_time:
        result = trio.run(rerun, recording)
        slack = _REAL_TIME_SLACK
    else:
        result = at_once(lambda: rerun(recording))
        slack = 0
    for line in _reply_view(recording, result.seen):
        show(line)
    show(f"outcome:  {_outcome(end, result)}")

    found = list(differences(recording, result))
    for line in found:
        show(f"events:   DIFFERENT, {line}")
    if not found:
        show("events:   the same as recorded")
    if end.truncated or result.trace.outcome == "client_left":
        show("contract: not judged, since the client did not see the end")
        return int(bool(found))
    if recording.asked.is_relayed:
        recording = at_a_near_end(recording, result.seen)
        result = at_once(lambda: rerun(recording))
    broken = violations(recording, result, slack)
    for verdict in [f"BROKEN, {violation}" for violation in broken] or ["kept"]:
        show(f"contract: {verdict}")
    return int(bool(found or broken))


def _reply_view(recording: lines.Recording, seen: Seen) -> list[str]:
    if recording.asked.is_relayed:
        return ["to the relay's near end:", *steps_view(seen)]
    return ["client:", *client_view(_in_one_framing(seen))]


def _outcome(end: lines.End, result: Rerun) -> str:
    if end.truncated:
        return "not replayed; the recording met its size limit, and stops here"
    trace = result.trace
    if trace.cause:
        return f"{trace.outcome} ({trace.cause.phrase})"
    return str(trace.outcome)


def differences(recording: lines.Recording, result: Rerun) -> Iterator[str]:
    sent = [step.data for step in recording.steps if isinstance(step, lines.BytesSent)]
    split = steps_in if recording.asked.is_relayed else events_in
    then = split(b"".join(sent))
    now = split(result.seen.body)
    if recording.end.truncated:  # only its beginning is known
        now = now[: len(then)]
    else:
        yield from _differences_in_ending(recording, result)
    is_clean = recording.end.outcome == "clean"  # a cut attempt's tokens are estimates
    pairs = zip_longest(then, now, fillvalue=b"nothing")
    for number, (old, new) in enumerate(pairs, 1):
        if meaning(old, with_counts=is_clean) != meaning(new, with_counts=is_clean):
            yield f"event {number}: recorded {_excerpt(old)}, replayed {_excerpt(new)}"
            return


def _differences_in_ending(recording: lines.Recording, result: Rerun) -> Iterator[str]:
    end, trace = recording.end, result.trace
    targets = [
        step.target for step in recording.steps if isinstance(step, lines.AttemptBegan)
    ]
    cause = None
    if trace.cause:
        cause = trace.cause.label
    for what, recorded, replayed in (
        ("status", end.status, result.seen.status),
        ("outcome", end.outcome, trace.outcome),
        ("cause", end.cause, cause),
        ("attempts", targets, result.targets),
    ):
        if recorded != replayed:
            yield f"{what}: recorded {recorded}, replayed {replayed}"


def _excerpt(event: bytes) -> str:
    _, _, last_line = event.rpartition(b"\n")
    return last_line[:_SHOWN_BYTES].decode(errors="replace")


def violations(
    recording: lines.Recording, result: Rerun, slack: float = 0
) -> Sequence[contract.Violation | str]:
    protocol = recording.asked.protocol
    if protocol == "anthropic":
        return _violations_of_messages(recording, result, slack)
    keepalive = recording.header.timeouts.keepalive + slack
    return CALLERS[protocol].violations(_at_the_usual_pace(result.seen, keepalive))


def _violations_of_messages(
    recording: lines.Recording, result: Rerun, slack: float
) -> list[contract.Violation]:
    """Its rules depend on the request, which a caller is not shown."""
    prompt, header = recording.asked.prompt(), recording.header
    last = last_spoken(prompt.messages)
    after_results = False
    if last is not None:
        after_results = any(isinstance(part, ToolResult) for part in last.parts)
    dialects = {target.dialect for target in header.targets}
    may_be_anthropic = bool(dialects & {"anthropic", Relayed.name})
    head_within: float = HEAD_SECONDS
    if count_nudges(prompt) or Relayed.name in dialects:
        head_within = prompt.client.nudged_head_seconds
    return contract.violations(
        result.seen,
        model=prompt.model,
        keepalive=header.timeouts.keepalive,
        may_be_empty=after_results and may_be_anthropic,
        slack=slack,
        error_ending=prompt.client.needs_error_ending,
        head_within=head_within,
    )


def _at_the_usual_pace(seen: Seen, keepalive: float) -> Seen:
    """The callers judge a silence by the default time between keepalives."""
    scale = _USUAL_KEEPALIVE / keepalive
    return replace(
        seen,
        head_time=0,
        chunks=[((time - seen.head_time) * scale, data) for time, data in seen.chunks],
        end_time=(seen.end_time - seen.head_time) * scale,
    )


def _in_one_framing(seen: Seen) -> Seen:
    """With the line ends and the keepalive that `client_view` knows."""
    chunks = []
    for time, data in seen.chunks:
        shown = b": keepalive\n\n" if is_keepalive(data) else data
        chunks.append((time, shown.replace(b"\r\n", b"\n")))
    return replace(seen, chunks=chunks)


def _upstream_view(recording: lines.Recording) -> Iterator[str]:
    received = 0
    for step in recording.steps:
        match step:
            case lines.AttemptBegan():
                received = 0
                yield f"{step.at:7.1f} s  attempt on {step.target}"
            case lines.Head():
                yield f"{step.at:7.1f} s    HTTP {step.status}"
            case lines.BytesReceived():
                received += len(step.data)
            case lines.Failed():
                phrase = PHRASES.get(step.cause, step.cause)
                yield f"{step.at:7.1f} s    {phrase}, after {received} bytes"
