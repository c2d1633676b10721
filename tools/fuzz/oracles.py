"""What must hold for any input. Each function raises if it does not."""

from contextlib import suppress
from unittest.mock import patch

import msgspec

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.agy import events
from streamkeel.agy.lines import LineSplitter
from streamkeel.agy.turn import TurnTracker
from streamkeel.core import marks
from streamkeel.core.failure import Failure, HttpError
from streamkeel.core.nudges import count_nudges
from streamkeel.core.prompt import Message, Prompt, Role, ToolCall, ToolResult
from streamkeel.lab import contract
from streamkeel.lab.client import Seen, question
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.rig import MODELS
from streamkeel.observe import recording
from streamkeel.protocols.anthropic import decode as anthropic_decode
from streamkeel.protocols.anthropic.frontend import MESSAGES
from streamkeel.protocols.errors.judge import classify

from .exchanges import AGAIN, RESET, exchange, pieces_of, read_size, reads, refusal

MODEL = question()["model"]
_STATUSES = (None, 302, 400, 401, 404, 413, 422, 429, 500, 529)


def stream(dialect: DialectName, data: bytes) -> None:
    """The reply is legal and truthful, whatever the reads.

    Any upstream can take it back as history.
    """
    bodies = data.split(AGAIN)
    whole = reply_to(dialect, bodies, len(data) + 1)
    in_pieces = reply_to(dialect, bodies, read_size(data))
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
    if dialect == "anthropic":
        with patch.object(anthropic_decode, "bare_frame_in", lambda data: None):
            the_long_way = reply_to(dialect, bodies, len(data) + 1)
        assert the_long_way.body == whole.body, "the shortcut changes the reply"

    asked = question()["messages"]
    history = [*asked, {"role": "assistant", "content": content}, *asked]
    encode_for_all(prompt_of(question(messages=history)))


def reply_to(dialect: DialectName, bodies: list[bytes], size: int) -> Seen:
    """As a client of Anthropic's protocol sees it, if its head was already due."""
    prompt, played = prompt_of(question()), [reads(body, size) for body in bodies]
    return exchange(MESSAGES, prompt, target_for(dialect), played, is_late=True)


def error(data: bytes) -> None:
    for status in _STATUSES:
        failure = classify(status, data, {"retry-after": data[:12].decode("latin-1")})
        _check_error(failure.as_http())


def request(data: bytes) -> None:
    """It is refused with a legal 400, or else it can be encoded for every upstream."""
    try:
        parsed = prompt_of(data)
    except HttpError as refused:
        return _check_error(refused)
    check_prompt(parsed)


def check_prompt(parsed: Prompt) -> None:
    before = msgspec.json.encode(parsed.extras)
    parsed.estimate_tokens()
    count_nudges(parsed)
    encode_for_all(parsed)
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
    encode_for_all(prompt_of(question(messages=history)))


def recordings(data: bytes) -> None:
    with suppress(recording.RecordingError):
        parsed = recording.parse(data)
        try:
            reread = recording.parse(parsed.encode())
        except recording.RecordingError as refused:
            message = "it cannot be read when it is saved again"
            raise AssertionError(message) from refused
        assert reread == parsed, "it changes when it is saved again"


def agy(data: bytes) -> None:
    """The host gets every byte, and a correction changes only what it should."""
    splitter, tracker = LineSplitter(), TurnTracker()
    pieces = [
        piece
        for read in pieces_of(data, read_size(data))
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


def gist(seen: Seen) -> tuple[list[dict], str | None]:
    """Usage is left out: after a cut it is an estimate."""
    return seen.blocks, seen.stop_reason


def _check_error(error: HttpError) -> None:
    found = contract.violations(refusal(MESSAGES, error), model=MODEL)
    assert not found, found[0]


def encode_for_all(prompt: Prompt) -> None:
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
