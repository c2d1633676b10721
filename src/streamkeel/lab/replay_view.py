"""What a client saw, as lines for a terminal."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from streamkeel.core.failure import Json
from streamkeel.daemon.logs import printable
from streamkeel.lab.client import Seen
from streamkeel.lab.contract import Violation

_KEEPALIVE = ": keepalive"
_RETRY_HEADERS = ("retry-after", "x-should-retry")


def show(line: str) -> None:
    """Print `line` with control characters spelled out: it may hold a model's text."""
    print(printable(line), flush=True)


def status_of(seen: Seen) -> str:
    if not seen.status:
        return "no response"
    return f"HTTP {seen.status}"


def client_view(seen: Seen) -> Iterator[str]:
    yield _timed(seen.head_time, _head(seen))
    for is_keepalive, run in groupby(_frames(seen), _is_keepalive):
        if is_keepalive:
            times = [time for time, _ in run]
            summary = f"{_KEEPALIVE} ({len(times)}, the last at {times[-1]:.1f} s)"
            yield _timed(times[0], summary)
        else:
            for time, frame in run:
                yield _timed(time, _summary(frame))
    yield _timed(seen.end_time, _ending(seen))


def steps_view(seen: Seen) -> Iterator[str]:
    """What a relay's far end told the near one."""
    yield _timed(seen.head_time, _head(seen))
    for time, line in _frames(seen, b"\n"):
        match json.loads(line):
            case {"step": kind, **fields} if fields:
                yield _timed(time, f"{kind:8} {_json(fields)}")
            case {"step": kind}:
                yield _timed(time, kind)
            case text:
                yield _timed(time, f"{'text':8} {_json(text)}")
    yield _timed(seen.end_time, _ending(seen))


def verdict(found: Sequence[Violation]) -> list[str]:
    if not found:
        return ["contract: kept"]
    return [f"contract: BROKEN, {violation}" for violation in found]


def _head(seen: Seen) -> str:
    words = status_of(seen)
    for name in _RETRY_HEADERS:
        if name in seen.headers:
            words += f", {name}: {seen.headers[name]}"
    return words


def _ending(seen: Seen) -> str:
    words = "connection lost"
    if seen.complete:
        words = "end of body"
    if seen.closed:
        words += ", connection closed"
    return words


def _is_keepalive(timed_frame: tuple[float, str]) -> bool:
    _, frame = timed_frame
    return frame == _KEEPALIVE


def _timed(time: float, what: str) -> str:
    return f"{time:7.1f} s  {what}"


def _frames(seen: Seen, end: bytes = b"\n\n") -> Iterator[tuple[float, str]]:
    rest = b""
    time = 0.0
    for time, data in seen.chunks:
        *frames, rest = (rest + data).split(end)
        for frame in frames:
            yield time, frame.decode(errors="backslashreplace")
    if rest:
        yield time, rest.decode(errors="backslashreplace")


def _summary(frame: str) -> str:
    try:
        event = json.loads(frame.partition("\ndata: ")[2])
    except ValueError:
        return frame
    match event:
        case {"type": kind}:
            if details := _details(event):
                return f"{kind:20} {details}"
            if len(event) > 1:
                return f"{kind} {_json(_untyped(event))}"
            return str(kind)
    return frame


def _details(event: Json) -> str | None:
    """None for an event of a shape that we do not know."""
    match event["type"], event:
        case "message_start", {"message": {"model": model}}:
            return f"model {_json(model)}"
        case "content_block_start", {"index": index, "content_block": {"type": _}}:
            return f"{index} {_block(event['content_block'])}"
        case "content_block_delta", {"index": index, "delta": dict(delta)}:
            fields = _untyped(delta).items()
            values = " ".join(f"{name} {_json(value)}" for name, value in fields)
            return f"{index} {values}"
        case "content_block_stop", {"index": index}:
            return str(index)
        case "message_delta", {"delta": {"stop_reason": reason}, "usage": dict(usage)}:
            tokens_in = usage.get("input_tokens")
            tokens_out = usage.get("output_tokens")
            return f"{reason}, {tokens_in} tokens in, {tokens_out} out"
    return None


def _block(block: Json) -> str:
    fields = {name: value for name, value in _untyped(block).items() if value}
    if not fields:
        return str(block["type"])
    return f"{block['type']} {_json(fields)}"


def _untyped(value: Json) -> Json:
    return {name: field for name, field in value.items() if name != "type"}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
