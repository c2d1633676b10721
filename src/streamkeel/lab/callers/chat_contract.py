"""Judges a Chat Completions response by the contract. It shares no code with ours."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from streamkeel.core.failure import Json
from streamkeel.lab.client import Seen
from streamkeel.lab.contract_upstream import json_object

_NOTICE = re.compile(r"(\A|\n)\[streamkeel: [^\]\n]+; this reply is incomplete\]\Z")
_REASONS = ("stop", "length", "tool_calls", "function_call", "content_filter")
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_KEEPALIVE, _DONE = b": keepalive", b"data: [DONE]"
_LONGEST_SILENCE = 3.01


@dataclass
class ChatReply:
    """A reply as a client gathers it, whether it was streamed or not."""

    text: str = ""
    thinking: str = ""
    calls: list[Json] = field(default_factory=list)
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)

    @property
    def has_notice(self) -> bool:
        return bool(_NOTICE.search(self.text))


def gathered(seen: Seen) -> ChatReply:
    reply = ChatReply()
    for chunk in seen.events if _is_stream(seen) else [seen.json]:
        reply.usage = chunk.get("usage") or reply.usage
        for choice in chunk.get("choices") or ():
            said = choice.get("delta") or choice.get("message") or {}
            reply.text += said.get("content") or said.get("refusal") or ""
            thought = said.get("reasoning_content") or said.get("reasoning")
            reply.thinking += thought or ""
            reply.calls += said.get("tool_calls") or ()
            if function := said.get("function_call"):
                reply.calls.append(
                    {"id": "-", "type": "function", "function": function}
                )
            reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
    return reply


def violations(seen: Seen) -> list[str]:
    found = []
    if not seen.complete:
        found.append("the body did not end properly")
    elif not seen.closed:
        found.append("the connection was not closed cleanly")
    if seen.status != 200:
        return [*found, *_of_error_response(seen)]
    of_form = list(_of_stream(seen) if _is_stream(seen) else _of_document(seen))
    return found + (of_form or list(_of_reply(gathered(seen))))


def _is_stream(seen: Seen) -> bool:
    return seen.headers.get("content-type") == "text/event-stream"


def _of_error_response(seen: Seen) -> Iterator[str]:
    yield from _of_error(json_object(seen.body))
    is_final = seen.headers.get("x-should-retry") == "false"
    wait = seen.headers.get("retry-after", "")
    if is_final == bool(wait):
        yield "an error must say either when to try again, or not to"
    elif wait and not (wait.isdigit() and 1 <= int(wait) <= 60):
        yield "Retry-After must be 1 to 60 seconds"


def _of_error(body: Json | None) -> Iterator[str]:
    match body:
        case {"error": {"message": str(words), "type": str(), "code": _, "param": _}}:
            if not words:
                yield "the error has no message"
        case _:
            yield "the error is not in OpenAI's shape"


def _of_document(seen: Seen) -> Iterator[str]:
    match json_object(seen.body):
        case {
            "id": str(),
            "object": "chat.completion",
            "created": int(),
            "model": str(),
            "choices": [{"index": 0, "message": {"role": "assistant", "content": _}}],
            "usage": {"total_tokens": _},
        }:
            reply = gathered(seen)
            if reply.has_notice or reply.finish_reason is None:
                yield "a document is unfinished, and so should have been an error"
        case _:
            yield "the body is not a chat completion"


def _of_stream(seen: Seen) -> Iterator[str]:
    times = [time for time, _ in seen.chunks]
    if any(later - time > _LONGEST_SILENCE for time, later in pairwise(times)):
        yield "the stream was silent for longer than the keepalive"
    *frames, rest = seen.body.split(b"\n\n")
    if rest or not frames:
        yield "the stream does not end with a whole frame"
        return
    last = frames.pop()
    chunks = [_chunk_in(frame) for frame in frames if frame != _KEEPALIVE]
    if not chunks or not all(chunks):
        yield "a frame is no chunk, or there is none"
        return
    yield from _of_order(chunks)
    reply = gathered(seen)
    if last != _DONE:
        yield from _of_error(json_object(last.removeprefix(b"data: ")))
        if reply.finish_reason or reply.calls or not reply.has_notice:
            yield "an error must follow a notice, with no finish reason and no call"
    elif reply.finish_reason is None:
        yield "[DONE] came with no finish reason"
    elif reply.has_notice and not reply.calls:
        yield "a cut reply with no call must end in an error"


def _chunk_in(frame: bytes) -> Json:
    """Empty if it is none."""
    if not frame.startswith(b"data: ") or b"\n" in frame:
        return {}
    chunk = json_object(frame.removeprefix(b"data: ")) or {}
    match chunk:
        case {"object": "chat.completion.chunk", "created": int(), "model": str()}:
            match chunk.get("choices"):
                case [] | [{"index": 0, "delta": dict()}] if chunk.get("id"):
                    return chunk
    return {}


def _of_order(chunks: list[Json]) -> Iterator[str]:
    if len({(chunk["id"], chunk["model"]) for chunk in chunks}) > 1:
        yield "the chunks differ in their id or model"
    if not chunks[-1]["choices"] and chunks[-1].get("usage"):
        chunks = chunks[:-1]
    if not chunks or not all(chunk["choices"] for chunk in chunks):
        yield "only the last chunk may lack a choice, and only to give the usage"
        return
    choices = [chunk["choices"][0] for chunk in chunks]
    roles = [choice["delta"].get("role") for choice in choices]
    if roles[0] != "assistant" or any(roles[1:]):
        yield "the role must stand in the first chunk, and in no other"
    if any(choice.get("finish_reason") for choice in choices[:-1]):
        yield "a chunk follows the finish reason"
    calls = [call for c in choices for call in c["delta"].get("tool_calls") or ()]
    if [call.get("index") for call in calls] != list(range(len(calls))):
        yield "each call must come once, numbered from 0"


def _of_reply(reply: ChatReply) -> Iterator[str]:
    reason = reply.finish_reason
    if reason not in (None, *_REASONS):
        yield f"the finish reason {reason!r} is not OpenAI's"
    if not all(map(_is_whole, reply.calls)):
        yield "a call is not whole, with an id, a name and a JSON object"
    elif len({call["id"] for call in reply.calls}) < len(reply.calls):
        yield "two calls share an id"
    if reason in ("tool_calls", "function_call") and not reply.calls:
        yield "the finish reason promises a call, and there is none"
    if reason == "stop" and reply.calls:
        yield "a reply with a call ends with stop"
    if reply.usage and not _adds_up(reply.usage):
        yield "the usage does not add up"


def _is_whole(call: Json) -> bool:
    match call:
        case {
            "id": str(call_id),
            "type": "function",
            "function": {"name": str(name), "arguments": str(arguments)},
        }:
            return bool(call_id and name) and json_object(arguments) is not None
    return False


def _adds_up(usage: Json) -> bool:
    match [usage.get(name) for name in _COUNTS]:
        case [int(read), int(written), int(total)]:
            return read + written == total
    return False
