"""A made-up reply, written as any dialect's stream.

`frames` writes a whole reply. The functions below it write one frame each, for streams
that need other fields or another order.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import msgspec

from streamkeel.core.failure import Json
from streamkeel.lab import responses_frames
from streamkeel.lab.dialects import DialectName


@dataclass(frozen=True)
class Think:
    """One delta of the model's thinking."""

    text: str


@dataclass(frozen=True)
class Call:
    """One tool call that the model makes."""

    name: str
    arguments: Json
    id: str = "call_1"


ScriptedItem = str | Think | Call  # a `str` is one delta of text
ScriptedStop = Literal["end_turn", "max_tokens"]
PROMPT_TOKENS = 100
OPENAI_DONE = b"data: [DONE]\n\n"
_GEMINI_FINISHES = {"end_turn": "STOP", "max_tokens": "MAX_TOKENS"}


def frames(
    dialect: DialectName,
    items: Sequence[ScriptedItem],
    stop: ScriptedStop = "end_turn",
    signature: str = "c2lnbmF0dXJl",
) -> list[bytes]:
    """`signature` goes where the dialect signs: on thinking, or Gemini's first call."""
    match dialect:
        case "gemini":
            return list(_gemini(items, stop, signature))
        case "anthropic":
            return list(_anthropic(items, stop, signature))
        case "openai":
            return list(_openai(items, stop))
        case "responses":
            return responses_frames.numbered(responses_events(items, stop, signature))


# Single frames


def data_frame(payload: Json, end: bytes = b"\n\n") -> bytes:
    return b"data: " + msgspec.json.encode(payload) + end


def error_frame(dialect: DialectName) -> bytes:
    if dialect == "anthropic":
        overloaded = {"type": "overloaded_error", "message": "Overloaded"}
        return anthropic_event("error", error=overloaded)
    message = "The model is overloaded."
    if dialect == "responses":
        busy = {"type": "error", "code": "server_is_overloaded", "message": message}
        return responses_frames.frame(busy)
    error = {"code": 503, "message": message, "status": "UNAVAILABLE"}
    return data_frame({"error": error})


def gemini_chunk(
    part: Json, usage: Json, candidate: Json | None = None, **fields: object
) -> bytes:
    """`candidate` holds what stands beside the content, such as a finish reason."""
    whole: Json = {"content": {"role": "model", "parts": [part]}}
    if candidate:
        whole.update(candidate)
    payload = {"candidates": [whole], "usageMetadata": usage, **fields}
    return data_frame(payload, b"\r\n\r\n")


def anthropic_event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\n".encode() + data_frame({"type": kind, **fields})


def anthropic_block(index: int, block: Json, deltas: Iterable[Json]) -> Iterator[bytes]:
    yield anthropic_event("content_block_start", index=index, content_block=block)
    for delta in deltas:
        yield anthropic_event("content_block_delta", index=index, delta=delta)
    yield anthropic_event("content_block_stop", index=index)


def anthropic_text(index: int, texts: Iterable[str]) -> Iterator[bytes]:
    deltas = ({"type": "text_delta", "text": text} for text in texts)
    return anthropic_block(index, {"type": "text", "text": ""}, deltas)


def anthropic_call(index: int, call: Call, pieces: Iterable[str]) -> Iterator[bytes]:
    """`pieces` are those in which the JSON of its arguments is sent."""
    block = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    return anthropic_block(index, block, deltas)


def anthropic_ending(stop_reason: str, usage: Json) -> Iterator[bytes]:
    delta = {"stop_reason": stop_reason, "stop_sequence": None}
    yield anthropic_event("message_delta", delta=delta, usage=usage)
    yield anthropic_event("message_stop")


def openai_chunk(
    delta: Json,
    finish_reason: str | None = None,
    choice: Json | None = None,
    **fields: object,
) -> bytes:
    """`choice` holds what else stands beside the delta."""
    whole = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    if choice:
        whole.update(choice)
    return data_frame({**fields, "choices": [whole]})


# Whole replies


def _halves(call: Call) -> tuple[str, str]:
    arguments = msgspec.json.encode(call.arguments).decode()
    middle = len(arguments) // 2
    return arguments[:middle], arguments[middle:]


def _has_call(items: Sequence[ScriptedItem]) -> bool:
    return any(isinstance(item, Call) for item in items)


def _gemini(
    items: Sequence[ScriptedItem], stop: ScriptedStop, signature: str
) -> Iterator[bytes]:
    def usage(output: int) -> Json:
        return {"promptTokenCount": PROMPT_TOKENS, "candidatesTokenCount": output}

    unsent_signature = {"thoughtSignature": signature}
    for count, item in enumerate(items, 1):
        part: Json
        match item:
            case Call():
                call = {"name": item.name, "args": item.arguments, "id": item.id}
                part = {"functionCall": call, **unsent_signature}
                unsent_signature = {}
            case Think():
                part = {"text": item.text, "thought": True}
            case _:
                part = {"text": item}
        yield gemini_chunk(part, usage(count))
    finish = {"finishReason": _GEMINI_FINISHES[stop]}
    yield gemini_chunk({"text": "", **unsent_signature}, usage(len(items)), finish)


def _anthropic(
    items: Sequence[ScriptedItem], stop: ScriptedStop, signature: str
) -> Iterator[bytes]:
    message = {
        "id": f"msg_{signature}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
        "usage": {"input_tokens": PROMPT_TOKENS, "output_tokens": 1},
    }
    yield anthropic_event("message_start", message=message)
    for index, (_, run) in enumerate(groupby(items, _block_key)):
        yield from _anthropic_run(index, list(run), signature)
    reason: str = stop
    if stop == "end_turn" and _has_call(items):
        reason = "tool_use"
    yield from anthropic_ending(reason, {"output_tokens": len(items)})


def _block_key(item: ScriptedItem) -> object:
    """Neighbours with the same key share a block."""
    if isinstance(item, Call):
        return item.id
    return type(item)


def _anthropic_run(
    index: int, run: list[ScriptedItem], signature: str
) -> Iterator[bytes]:
    match run[0]:
        case Call() as call:
            return anthropic_call(index, call, _halves(call))
        case Think():
            thoughts = [item.text for item in run if isinstance(item, Think)]
            deltas = [{"type": "thinking_delta", "thinking": text} for text in thoughts]
            deltas.append({"type": "signature_delta", "signature": signature})
            block = {"type": "thinking", "thinking": "", "signature": ""}
            return anthropic_block(index, block, deltas)
        case _:
            return anthropic_text(index, map(str, run))


def _openai(items: Sequence[ScriptedItem], stop: ScriptedStop) -> Iterator[bytes]:
    calls = 0
    for item in items:
        match item:
            case Call():
                yield from _openai_call(calls, item)
                calls += 1
            case Think():
                yield openai_chunk({"reasoning_content": item.text})
            case _:
                yield openai_chunk({"content": item})
    if stop == "max_tokens":
        yield openai_chunk({}, "length")
    elif calls:
        yield openai_chunk({}, "tool_calls")
    else:
        yield openai_chunk({}, "stop")
    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": len(items)}
    yield data_frame({"choices": [], "usage": usage})
    yield OPENAI_DONE


def _openai_call(index: int, call: Call) -> Iterator[bytes]:
    head, tail = _halves(call)
    function = {"name": call.name, "arguments": head}
    first = {"index": index, "id": call.id, "type": "function", "function": function}
    second = {"index": index, "function": {"arguments": tail}}
    yield openai_chunk({"tool_calls": [first]})
    yield openai_chunk({"tool_calls": [second]})


def responses_events(
    items: Sequence[ScriptedItem],
    stop: ScriptedStop = "end_turn",
    signature: str = "c2lnbmF0dXJl",
) -> list[Json]:
    """Not yet numbered, so that a test can bend them."""
    runs = (list(run) for _, run in groupby(items, _block_key))
    written = [_responses_item(run, n, signature) for n, run in enumerate(runs)]
    usage = responses_frames.counts(PROMPT_TOKENS, len(items))
    if stop == "max_tokens":
        return responses_frames.reply(written, usage, "max_output_tokens")
    return responses_frames.reply(written, usage)


def _responses_item(
    run: list[ScriptedItem], index: int, signature: str
) -> Iterator[Json]:
    match run[0]:
        case Call() as call:
            return responses_frames.function_call(call.name, _halves(call), call.id)
        case Think():
            thoughts = [item.text for item in run if isinstance(item, Think)]
            return responses_frames.reasoning(thoughts, signature, f"rs_{index}")
        case _:
            return responses_frames.message(list(map(str, run)), f"msg_{index}")
