"""The stream contract as a checker. The rules are numbered as in docs/contract.md.

It shares no code with the state machine and the dialects that it judges, not even their
JSON library. `violations` needs only what a client saw. `misreports` also takes what
the upstream sent.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from streamkeel.lab.contract_upstream import Json, UpstreamEnding, json_object
from streamkeel.lab.contract_upstream import read_upstream as read_upstream

if TYPE_CHECKING:
    from streamkeel.lab.client import Seen

_FRAME = re.compile(rb"event: ([\w.]+)\ndata: ([^\r\n]*)")
_NOTICE = re.compile(r"(\n\n)?\[streamkeel: [^\]\n]+; this reply is incomplete\]\Z")
_THINKING = ("thinking", "redacted_thinking")
_MAY_BE_EMPTY = ("max_tokens", "stop_sequence", "refusal")
_CUT_ENDING = (
    b'event: message_delta\ndata: {"type":"message_delta",'
    b'"delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":0}}\n\n'
    b'event: message_stop\ndata: {"type":"message_stop"}\n\n'
)
_KEEPALIVE = b": keepalive"
_RETRY_AFTERS = [str(seconds) for seconds in range(1, 16)]
_ROUNDING = 1e-6
# What may follow each event. Other event types are relayed, and may stand anywhere
# inside the message.
_NEXT = {
    "the head": ("message_start",),
    "message_start": ("content_block_start", "message_delta"),
    "content_block_start": ("content_block_delta", "content_block_stop"),
    "content_block_delta": ("content_block_delta", "content_block_stop"),
    "content_block_stop": ("content_block_start", "message_delta"),
    "message_delta": ("message_stop",),
    "message_stop": (),
}
# The field that each delta adds to, and the deltas that each block takes. Unknown types
# are relayed.
_DELTA_FIELDS = {
    "text_delta": "text",
    "citations_delta": None,
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_FITS = {
    "text": ("text_delta", "citations_delta"),
    "thinking": ("thinking_delta", "signature_delta"),
    "redacted_thinking": (),
    "tool_use": ("input_json_delta",),
    "server_tool_use": ("input_json_delta",),
}


@dataclass(frozen=True)
class Violation:
    """One way in which a reply breaks the rule with this number."""

    rule: int
    what: str

    def __str__(self) -> str:
        return f"rule {self.rule}: {self.what}"


class _Unreadable(Exception):
    """A violation after which the rest of the reply cannot be judged."""

    def __init__(self, rule: int, what: str) -> None:
        self.violation = Violation(rule, what)


def violations(
    seen: "Seen",
    *,
    model: str | None,
    keepalive: float | None = 3,
    may_be_empty: bool = False,
    slack: float = 0,
    head_within: float = 15,
    upstream: str | None = None,
    error_ending: bool = False,
) -> list[Violation]:
    """The rules that a stream, a whole message or an HTTP error breaks, if any.

    `keepalive=None` skips the timing rules, and `slack` loosens them by some seconds
    for a real clock. `head_within` is 280 after a nudge. `may_be_empty` is for an
    Anthropic upstream after tool results. `upstream` is the name that an HTTP error
    must hold. `error_ending` is for OpenCode. `model=None` takes any name.
    """
    if not seen.status:
        return [Violation(8, "the connection ended with no HTTP response")]
    found = []
    if not seen.complete:
        found.append(Violation(3, "the connection ended inside the HTTP body"))
    if seen.status != 200:
        return [*found, *_error_faults(seen, upstream), *_retry_faults(seen)]
    if _is_stream(seen):
        found += _closing_faults(seen)
        if keepalive is not None:
            found += _timing_faults(seen, keepalive, head_within, slack + _ROUNDING)
    try:
        message = _message(seen, error_ending=error_ending)
    except _Unreadable as unreadable:
        return [*found, unreadable.violation]
    blocks = message["content"]
    reason = message.get("stop_reason")
    found += _message_faults(message, model)
    found += _call_faults(blocks, reason)
    found += _answer_faults(blocks, reason, may_be_empty)
    found += _cut_faults(blocks, reason, _is_stream(seen))
    return found


def misreports(
    seen: "Seen", dialect: str, sent: bytes, ending: UpstreamEnding
) -> list[Violation]:
    """Rules 4 and 9, for a reply of one attempt whose upstream sent `sent` and ended.

    The request must have no stop sequences, since the gateway may end the text at one.
    """
    if seen.status != 200:
        return []
    try:
        blocks = _message(seen)["content"]
    except _Unreadable:
        return []  # `violations` says why
    theirs = read_upstream(dialect, sent, ending)
    written = theirs.text
    shown = "".join(block["text"] for block in _of_type(blocks, "text"))
    if _opens_without_text(blocks):
        # White space before a call is left out, since Anthropic rejects a history
        # that holds a blank block.
        written = written.lstrip()
        shown = shown.lstrip()

    found = []
    intact = shown == written
    if is_cut(blocks):
        intact |= written.startswith(_NOTICE.sub("", shown))
    elif not theirs.complete:
        what = "an incomplete upstream reply was passed off as complete"
        found.append(Violation(9, what))
    if not intact:
        found.append(Violation(4, "the text is not what the model wrote"))
    return found


# The response


def _is_stream(seen: "Seen") -> bool:
    return seen.headers.get("content-type", "").startswith("text/event-stream")


def _error_faults(seen: "Seen", upstream: str | None) -> Iterator[Violation]:
    if seen.status == 529 or b"overloaded_error" in seen.body:
        yield Violation(4, "the error has status 529 or names overloaded_error")
    message = _error_message(seen)
    if message is None:
        what = f"the {seen.status} response is not an error in Anthropic's shape"
        yield Violation(8, what)
    elif upstream is not None and f'"{upstream}"' not in message:
        yield Violation(8, "the error does not name the upstream")


def _error_message(seen: "Seen") -> str | None:
    if seen.status < 400:
        return None
    match json_object(seen.body):
        case {"type": "error", "error": {"type": str(), "message": str(message)}}:
            return message
    return None


def _retry_faults(seen: "Seen") -> Iterator[Violation]:
    wait = seen.headers.get("retry-after", "")
    if seen.headers.get("x-should-retry") == "false":
        is_clear = wait == ""
    else:
        is_clear = wait in _RETRY_AFTERS
    if not is_clear:
        choices = "either x-should-retry: false or a Retry-After of 1 to 15 s"
        yield Violation(8, f"the error needs {choices}")


def _closing_faults(seen: "Seen") -> Iterator[Violation]:
    if not seen.complete:
        return
    announced = seen.headers.get("connection", "").lower() == "close"
    if announced and seen.closed:
        return
    yield Violation(2, "the connection was not announced as closing and then closed")


def _timing_faults(
    seen: "Seen", keepalive: float, head_within: float, slack: float
) -> Iterator[Violation]:
    if seen.head_time > head_within + slack:
        yield Violation(8, f"the head came after {seen.head_time:.1f} s")
    gap = _longest_gap(seen, [time for time, _ in seen.chunks])
    if gap > keepalive + slack:
        yield Violation(7, f"{gap:.1f} s passed without bytes")
    comment = _KEEPALIVE + b"\n\n"
    spoken = [time for time, data in seen.chunks if data.replace(comment, b"")]
    if _longest_gap(seen, spoken) >= 600:
        yield Violation(7, "600 s passed with nothing but comments")


def _longest_gap(seen: "Seen", times: list[float]) -> float:
    pairs = pairwise([seen.head_time, *times, seen.end_time])
    return max(later - earlier for earlier, later in pairs)


# From bytes to a message


def _message(seen: "Seen", *, error_ending: bool = False) -> Json:
    if not _is_stream(seen):
        message = json_object(seen.body) or {}
    elif error_ending:
        message = _gather_with_error_ending(seen.body)
    else:
        message = _gather(seen.body)
    match message:
        case {"type": "message", "role": "assistant", "content": list(blocks)}:
            if all(map(_is_block, blocks)):
                return message
    raise _Unreadable(1, "the reply is not an assistant's message made of blocks")


def _is_block(block: Any) -> bool:
    match block:
        case {"type": "text" | "thinking" as kind}:
            return isinstance(block.get(kind), str)
        case {"type": str()}:
            return True
    return False


def _events(body: bytes) -> Iterator[Json]:
    *frames, rest = body.split(b"\n\n")
    for number, frame in enumerate(frames, 1):
        if frame == _KEEPALIVE:
            continue
        event = _event(frame, number)
        if event["type"] == "error":
            raise _Unreadable(3, "an error event followed the head")
        is_last = number == len(frames) and not rest
        if event["type"] == "message_stop" and not is_last:
            raise _Unreadable(2, "bytes followed message_stop")
        yield event


def _event(frame: bytes, number: int) -> Json:
    if parts := _FRAME.fullmatch(frame):
        name, data = parts.groups()
        event = json_object(data)
        if event and event.get("type") == name.decode():
            return event
    if _KEEPALIVE in frame:
        raise _Unreadable(7, f"a keepalive stands inside frame {number}")
    what = f"frame {number} is not an event with JSON data of the same type"
    raise _Unreadable(1, what)


def _gather_with_error_ending(body: bytes) -> Json:
    """One `api_error` stands where a cut reply's last two events would."""
    before, ends_in_error, error = body.rpartition(b"event: error\ndata: ")
    if not ends_in_error:
        message = _gather(body)
        if is_cut(message["content"]) and message.get("stop_reason") != "tool_use":
            raise _Unreadable(9, "a cut reply did not end in an error")
        return message
    match json_object(error):
        case {"type": "error", "error": {"type": "api_error", "message": str()}}:
            message = _gather(before + _CUT_ENDING)
            if is_cut(message["content"]):
                return message
    raise _Unreadable(3, "the ending is not a notice and then one api_error")


def _gather(body: bytes) -> Json:
    message: Json = {}
    last = "the head"
    for event in _events(body):
        kind = event["type"]
        is_relayed = kind not in _NEXT and last != "the head"
        if is_relayed:
            continue
        if kind not in _NEXT[last]:
            raise _Unreadable(1, f"{kind} followed {last}")
        if kind == "message_stop":
            return message
        last = kind
        _take_event(message, event)
        index = len(message["content"]) - 1
        if kind.startswith("content_block") and event.get("index") != index:
            raise _Unreadable(1, f"{kind} of block {index} has another index")
    raise _Unreadable(1, f"the stream ended after {last}, with no message_stop")


def _take_event(message: Json, event: Json) -> None:
    match event["type"], event:
        case "message_start", {"message": {"content": [], "usage": dict()}}:
            message.update(event["message"])
        case "content_block_start", {"content_block": block} if _is_block(block):
            block.pop("partial_json", None)  # the input is gathered there
            message["content"].append(block)
        case "content_block_delta", {"delta": {"type": str()}}:
            _add_delta(message["content"][-1], event["delta"])
        case "content_block_stop", _:
            _close_block(message["content"][-1])
        case "message_delta", {"delta": dict(), "usage": {"output_tokens": int()}}:
            message["stop_reason"] = event["delta"].get("stop_reason")
            message["usage"].update(event["usage"])
        case kind, _:
            raise _Unreadable(1, f"{kind} lacks a field that it must have")


def _add_delta(block: Json, delta: Json) -> None:
    kind = delta["type"]
    if kind not in _DELTA_FIELDS:
        return
    if kind not in _FITS.get(block["type"], _DELTA_FIELDS):
        raise _Unreadable(1, f"a {block['type']} block got a {kind}")
    field = _DELTA_FIELDS[kind]
    if field is None:
        return
    if not isinstance(delta.get(field), str):
        raise _Unreadable(1, f"a {kind} has no {field}")
    so_far = block.get(field) or ""
    block[field] = f"{so_far}{delta[field]}"


def _close_block(block: Json) -> None:
    # A call that closes with no JSON would run with no input.
    if "partial_json" in block or block["type"] == "tool_use":
        block["input"] = json_object(str(block.pop("partial_json", "")))


# The message


def _of_type(blocks: list[Json], kind: str) -> list[Json]:
    return [block for block in blocks if block["type"] == kind]


def is_cut(blocks: list[Json]) -> bool:
    match blocks:
        case [*_, {"type": "text", "text": text}]:
            return _NOTICE.search(text) is not None
    return False


def _opens_without_text(blocks: list[Json]) -> bool:
    """Whether the first block that is not thinking is a call or the like."""
    for block in blocks:
        if block["type"] not in _THINKING:
            return bool(block["type"] != "text")
    return False


def _message_faults(message: Json, model: str | None) -> Iterator[Violation]:
    if model is not None and message.get("model") != model:
        yield Violation(1, "the reply names another model than the one asked for")
    if not _has_reason_and_usage(message):
        yield Violation(1, "the reply has no stop reason, or no usage")
    thinking = _of_type(message["content"], "thinking")
    if not all(block.get("signature") for block in thinking):
        yield Violation(1, "a thinking block has no signature")


def _has_reason_and_usage(message: Json) -> bool:
    match message.get("stop_reason"), message.get("usage"):
        case str(reason), {"input_tokens": int(), "output_tokens": int()}:
            return reason != ""
    return False


def _call_faults(blocks: list[Json], reason: object) -> Iterator[Violation]:
    calls = _of_type(blocks, "tool_use")
    if not all(map(_is_whole_call, calls)):
        what = "a tool call lacks an id, a name or a whole JSON object as input"
        yield Violation(5, what)
    if reason == "tool_use" and not calls:
        yield Violation(5, "the stop reason is tool_use, but there is no call")


def _is_whole_call(call: Json) -> bool:
    if not isinstance(call.get("input"), dict):
        return False
    return all(call.get(field) for field in ("id", "name"))


def _answer_faults(
    blocks: list[Json], reason: object, may_be_empty: bool
) -> Iterator[Violation]:
    if not any(map(_is_answer, blocks)):
        excuses = list(_MAY_BE_EMPTY)
        if may_be_empty:
            excuses.append("end_turn")
        if reason not in excuses:
            yield Violation(6, "the reply is empty or only thinking")
    elif blocks[-1]["type"] in _THINKING and not _of_type(blocks, "tool_use"):
        yield Violation(6, "a text reply ends with thinking")


def _is_answer(block: Json) -> bool:
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] not in _THINKING


def _cut_faults(
    blocks: list[Json], reason: object, streamed: bool
) -> Iterator[Violation]:
    if not is_cut(blocks):
        return
    if not streamed:
        what = "a reply that was not streamed failed, but not as an HTTP error"
        yield Violation(9, what)
        return
    if _of_type(blocks, "tool_use"):
        is_right = reason == "tool_use"
    else:
        is_right = reason in ("max_tokens", "end_turn")
    if not is_right:
        yield Violation(9, "a cut reply has the wrong stop reason")
