"""What must hold for any input. Each function raises if it does not."""

import zlib
from contextlib import suppress
from functools import partial

import msgspec

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.agy import events
from streamkeel.agy.lines import LineSplitter
from streamkeel.agy.turn import TurnTracker
from streamkeel.core import marks
from streamkeel.core.failure import Failure, HttpError
from streamkeel.core.nudges import count_nudges
from streamkeel.core.prompt import Message, Prompt, Role, ToolCall, ToolResult
from streamkeel.core.schedule import Schedule
from streamkeel.core.turn import Turn, TurnState
from streamkeel.lab import contract
from streamkeel.lab.client import Seen, question
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.rig import MODELS
from streamkeel.observe import recording
from streamkeel.protocols.anthropic.frontend import MESSAGES
from streamkeel.protocols.errors.judge import classify
from streamkeel.routing.health import Health

AGAIN = b"<again>"  # in a stream's input, it separates the bodies of the attempts
RESET = b"<reset>"  # after a body that does not end cleanly
MODEL = question()["model"]
_STREAM_HEADERS = {"content-type": "text/event-stream", "connection": "close"}
_STATUSES = (None, 302, 400, 401, 404, 413, 422, 429, 500, 529)


def stream(dialect: DialectName, data: bytes) -> None:
    """The reply is legal and truthful, whatever the reads.

    Any upstream can take it back as history.
    """
    bodies = data.split(AGAIN)
    whole = reply_to(dialect, bodies, len(data) + 1)
    in_pieces = reply_to(dialect, bodies, _read_size(data))
    for seen in (whole, in_pieces):
        found = contract.violations(seen, model=MODEL, keepalive=None)
        if len(bodies) == 1:
            body = data.removesuffix(RESET)
            if data.endswith(RESET):
                found += contract.misreports(seen, dialect, body, "reset")
            else:
                found += contract.misreports(seen, dialect, body, "clean")
        assert not found, found[0]
    content, stop_reason = gist(whole)
    same_reply = (content, stop_reason) == gist(in_pieces)
    assert same_reply, "the reply depends on where the reads end"

    asked = question()["messages"]
    history = [*asked, {"role": "assistant", "content": content}, *asked]
    _encode_for_all(prompt_of(question(messages=history)))


def reply_to(dialect: DialectName, bodies: list[bytes], read_size: int) -> Seen:
    """The exchange's loop without its I/O, a hundred times faster than the rig."""
    prompt = prompt_of(question())
    plan = Health().plan(prompt, [target_for(dialect)], 0)
    schedule = Schedule(plan.targets, 3, False, plan.standing, "0")
    turn = Turn(prompt, "0", schedule, partial(MESSAGES.writer, prompt, "0"))
    turn.reply.start()
    failure: Failure | None = classify(500, b"")
    for number, body in enumerate(bodies):
        try:
            _attempt(turn, body, read_size)
        except Failure as caught:
            failure = caught
            if turn.recover(caught, number, 60, 0) is None:
                break
        if turn.state is TurnState.WHOLE:
            failure = None
            break
    turn.end(failure, len(bodies))
    chunks = [(0.0, turn.reply.writer.take())]
    return Seen(200, _STREAM_HEADERS, chunks=chunks, complete=True, closed=True)


def _attempt(turn: Turn, body: bytes, read_size: int) -> None:
    turn.begin_attempt(0)
    for piece in _pieces(body.removesuffix(RESET), read_size):
        if turn.state is TurnState.READING:
            turn.feed(piece)
    if turn.state is TurnState.READING:
        turn.end_of_body(clean=not body.endswith(RESET))


def error(data: bytes) -> None:
    for status in _STATUSES:
        failure = classify(status, data, {"retry-after": data[:12].decode("latin-1")})
        _check_error(failure.as_http())


def request(data: bytes) -> None:
    """It is refused with a legal 400, or else it can be encoded for every upstream."""
    try:
        parsed = prompt_of(data)
    except HttpError as refusal:
        return _check_error(refusal)
    before = msgspec.json.encode(parsed.extras)
    parsed.estimate_tokens()
    count_nudges(parsed)
    _encode_for_all(parsed)
    after = msgspec.json.encode(parsed.extras)
    assert after == before, "the client's request was changed"


def signatures(data: bytes) -> None:
    """What we write we read back, and a client may send anything in its place."""
    text = data.decode(errors="replace")
    assert marks.read_signature(marks.sign("gemini", text)) == ("gemini", text)
    assert marks.upstream_call_id(marks.call_id("0a", 1, text)) == (text or None)
    assert text.startswith(marks.without_notice(text))
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": text}
    call = {"type": "tool_use", "id": text, "name": "read", "input": {}}
    answer = {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": text, "content": "Done."}],
    }
    history = [
        *question()["messages"],
        *[{"role": "assistant", "content": [thinking, call]}, answer] * 2,
    ]
    _encode_for_all(prompt_of(question(messages=history)))


def recordings(data: bytes) -> None:
    with suppress(recording.RecordingError):
        parsed = recording.parse(data)
        try:
            reread = recording.parse(parsed.encode())
        except recording.RecordingError as refusal:
            message = "it cannot be read when it is saved again"
            raise AssertionError(message) from refusal
        assert reread == parsed, "it changes when it is saved again"


def agy(data: bytes) -> None:
    """The host gets every byte, and a correction changes only what it should."""
    splitter, tracker = LineSplitter(), TurnTracker()
    pieces = [
        piece
        for read in _pieces(data, _read_size(data))
        for piece in splitter.feed(read)
    ]
    pieces.append(splitter.finish())
    assert b"".join(piece.data for piece in pieces) == data, "bytes were lost"
    assert b"".join(piece.line or b"" for piece in pieces) == data, "lines were lost"
    for line in (piece.line for piece in pieces if piece.line):
        event = events.parse_event(line)
        tracker.observe(event)
        if isinstance(event, events.AgyResult):
            wanted = events.AgyResult(event.conversation_id, "SUCCESS", event.response)
            corrected = events.parse_event(events.as_success(line))
            assert corrected == wanted, "a correction went wrong"


def _read_size(data: bytes) -> int:
    """Drawn from the input, so that a finding repeats."""
    return 1 + zlib.crc32(data) % 40


def _pieces(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]


def gist(seen: Seen) -> tuple[list[dict], str | None]:
    """Usage is left out: after a cut it is an estimate."""
    return seen.blocks, seen.stop_reason


def _check_error(error: HttpError) -> None:
    body, hints = MESSAGES.word(error)
    headers = {name.decode(): value.decode() for name, value in hints}
    seen = Seen(error.status, headers, chunks=[(0, body)], complete=True)
    found = contract.violations(seen, model=MODEL)
    assert not found, found[0]


def _encode_for_all(prompt: Prompt) -> None:
    for target in map(target_for, MODELS):
        for plain in (False, True):
            ask = ask_for(target, prompt, plain=plain)
            _check_pairs(ask.messages)
            for encode in (target.dialect.encode, target.dialect.encode_count):
                try:
                    if outbound := encode(ask):
                        msgspec.json.encode(outbound.body)
                except Failure as failure:
                    _check_error(failure.as_http())


def _check_pairs(messages: list[Message]) -> None:
    said = [p for m in messages if m.role is Role.MODEL for p in m.parts]
    asked = [p for m in messages if m.role is Role.USER for p in m.parts]
    calls = sorted(part.id for part in said if isinstance(part, ToolCall))
    results = sorted(part.call_id for part in asked if isinstance(part, ToolResult))
    assert calls == results == sorted(set(calls)), "calls and results do not pair up"
