"""The checker's own reading of what an upstream sent.

It shares no code with the decoders.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from streamkeel.lab.contract_responses import read_responses

Json = dict[str, Any]
UpstreamEnding = Literal["clean", "reset", "stall"]

_BOM = b"\xef\xbb\xbf"
_FAILED_FINISHES = ("error", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "OTHER")
_NOT_DATA = (b":", b"event:", b"id:", b"retry:")
_TAGGED_THINKING = re.compile(r"\s*+<think>.*?</think>(\s*\Z|\s*\n|\s*)", re.DOTALL)
_CUTTING_FINISH = re.compile("(?i)length|token|context|filter|safety|refusal")
_EMPTY_INPUTS = (None, "", "{}")


def json_object(data: str | bytes) -> Json | None:
    value = _parsed(data)
    if isinstance(value, dict):
        return value
    return None


def _parsed(data: str | bytes) -> Any:
    try:
        if isinstance(data, bytes):
            data = data.decode()
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


@dataclass
class UpstreamReply:
    """What the model wrote in one attempt, and whether that was all of it."""

    text: str = ""  # of the answer, up to the end or the first fault
    complete: bool = False
    answer_due: bool = True  # it made no call, and no limit or filter cut it


def read_upstream(dialect: str, sent: bytes, ending: UpstreamEnding) -> UpstreamReply:
    frames = _frames(dialect, sent, ending)
    if dialect == "responses":
        reply = UpstreamReply(*read_responses(map(json_object, frames)))
    else:
        reply = _read_frames(dialect, frames, ending)
    # Halves of a character join up, and one that is alone becomes U+FFFD.
    units = reply.text.encode("utf-16-le", "surrogatepass")
    reply.text = units.decode("utf-16-le", "replace")
    if dialect == "openai":
        reply.text = _without_thinking(reply)
    return reply


def _without_thinking(reply: UpstreamReply) -> str:
    if thinking := _TAGGED_THINKING.match(reply.text):
        return reply.text[thinking.end() :]
    before, tag, unclosed = reply.text.partition("<think>")
    if not tag or before.strip():
        return reply.text
    if not reply.complete:
        return ""
    if reply.answer_due and unclosed.strip():
        return unclosed.lstrip("\r\n")
    return ""


class _FinishEvidence:
    """Whether a stream that lacks a closing frame had reached its end.

    A finish reason says so, unless the server gives reasons before the end too. Then
    only a clean end of the body shows that the last reason was the true one.
    """

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._stopped = False
        self._stops_early = dialect == "gemini"
        self._stopped_at_name = False
        self._has_input = False

    def note(self, frame: Json, text: str, reason: object) -> None:
        has_output = bool(text) or _adds_to_a_call(self._dialect, frame)
        if self._stopped and has_output:
            self._stopped = False
            if self._dialect == "openai":
                self._stops_early = True
        if reason:
            self._stopped = True
        for function in _functions(frame):
            if reason and _at(function, "name"):
                self._stopped_at_name = True
            if _at(function, "arguments") not in _EMPTY_INPUTS:
                self._has_input = True

    def shows_the_end(self, ending: UpstreamEnding) -> bool:
        if not self._stopped:
            return False
        # A server that gives a reason in every chunk may have had the input to send.
        input_may_follow = self._stopped_at_name and not self._has_input
        if self._stops_early or input_may_follow:
            return ending == "clean"
        return ending in ("clean", "reset")


def _read_frames(
    dialect: str, frames: Iterator[bytes], ending: UpstreamEnding
) -> UpstreamReply:
    reply = UpstreamReply()
    evidence = _FinishEvidence(dialect)
    for data in frames:
        frame = json_object(data)
        if frame is None:
            reply.complete = dialect == "openai" and data.strip() == b"[DONE]"
            return reply
        if _is_error(frame):
            return reply
        if dialect == "anthropic" and frame.get("type") == "message_stop":
            reply.complete = True
            return reply
        text, reason = _TEXT_AND_REASON[dialect](frame)
        reply.text += text
        if reason in _FAILED_FINISHES:
            return reply
        evidence.note(frame, text, reason)
        if _functions(frame) or _CUTTING_FINISH.search(str(reason)):
            reply.answer_due = False
    reply.complete = evidence.shows_the_end(ending)
    return reply


def _is_error(frame: Json) -> bool:
    if frame.get("error"):
        return True
    return "error" in (frame.get("type"), frame.get("object"))


def _adds_to_a_call(dialect: str, frame: Json) -> bool:
    if dialect == "anthropic":
        return frame.get("type") == "content_block_start"
    return any(_at(function, "arguments") for function in _functions(frame))


def _functions(frame: Json) -> list[Any]:
    """What an OpenAI chunk says of calls."""
    calls = _listed(_at(frame, "choices", 0, "delta", "tool_calls"))
    return [_at(call, "function") for call in calls]


def _frames(dialect: str, sent: bytes, ending: UpstreamEnding) -> Iterator[bytes]:
    """A body that is one JSON document is read as the stream that it stands for."""
    sent = sent.removeprefix(_BOM)
    if ending != "clean":
        return _stream_frames(sent, ending)
    lines = [line for line in sent.splitlines() if not line.startswith(_NOT_DATA)]
    document = _parsed(b"\n".join(lines))
    if isinstance(document, dict):
        document = _as_frames(dialect, document)
    if isinstance(document, list):
        return (json.dumps(frame).encode() for frame in document)
    return _stream_frames(sent, ending)


def _as_frames(dialect: str, document: Json) -> list[Json]:
    match dialect, document:
        case "anthropic", {"content": list(blocks)}:
            start = {"type": "content_block_start"}
            starts = [{**start, "content_block": block} for block in blocks]
            return [document, *starts, {"type": "message_stop"}]
        case "responses", {"output": _}:
            return [{"type": "response.completed", "response": document}]
        case "openai", {"choices": [{"message": dict(message)} as choice, *_]}:
            if message:
                reason = choice.get("finish_reason") or "stop"
                choice = {**choice, "delta": message, "finish_reason": reason}
                return [{**document, "choices": [choice]}]
    return [document]


def _stream_frames(sent: bytes, ending: UpstreamEnding) -> Iterator[bytes]:
    """Each frame's data."""
    *frames, unclosed = re.split(rb"\n\n+", re.sub(rb"\r\n?", b"\n", sent))
    for frame in frames:
        data = _data_of(frame)
        if data and data.strip():
            yield data
    # Here even blank data counts: it is a frame that was cut short.
    last = _data_of(unclosed)
    if ending == "clean" and last is not None:
        yield last


def _data_of(frame: bytes) -> bytes | None:
    """None if it has no data line. A stray line gives something that is not JSON."""
    lines = [line for line in frame.split(b"\n") if line.strip()]
    lines = [line for line in lines if not line.startswith(_NOT_DATA)]
    if not lines:
        return None
    if not all(line.startswith(b"data:") for line in lines):
        return b"stray"
    return b"\n".join(line.removeprefix(b"data:") for line in lines)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return []


def _at(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _joined(*pieces: object) -> str:
    return "".join(piece for piece in pieces if isinstance(piece, str))


def _read_anthropic(frame: Json) -> tuple[str, object]:
    match frame.get("type"), frame.get("content_block"), frame.get("delta"):
        case "content_block_start", {"type": "text", "text": str(text)}, _:
            return text, None
        case "content_block_delta", _, {"type": "text_delta", "text": str(text)}:
            return text, None
    return "", _at(frame, "delta", "stop_reason")


def _read_gemini(frame: Json) -> tuple[str, object]:
    candidate = _at(frame, "candidates", 0)
    parts = _listed(_at(candidate, "content", "parts"))
    text = _joined(*(_at(part, "text") for part in parts if not _at(part, "thought")))
    if _at(frame, "promptFeedback", "blockReason"):
        return text, "blocked"
    return text, _at(candidate, "finishReason")


def _read_openai(frame: Json) -> tuple[str, object]:
    choice = _at(frame, "choices", 0)
    content = _at(choice, "delta", "content")  # a string, or a list of pieces
    pieces = [_at(piece, "text") for piece in _listed(content)]
    text = _joined(content, *pieces, _at(choice, "delta", "refusal"))
    if _at(choice, "error"):
        return text, "error"
    return text, _at(choice, "finish_reason")


_TEXT_AND_REASON = {
    "anthropic": _read_anthropic,
    "gemini": _read_gemini,
    "openai": _read_openai,
}
