"""A reply in each provider's frames, with the fields that its real streams carry."""

import random
from typing import NamedTuple

from msgspec.json import encode

from streamkeel.lab import frames, responses_frames

from .script import Script

TOKENS_PER_EVENT = 4
TOOL_FRAGMENT_CHARS = 100


class Frames(NamedTuple):
    opening: list[bytes]
    texts: list[bytes]  # one for each piece
    closing: list[bytes]


def gemini(script: Script, prompt_tokens: int) -> Frames:
    pieces = script.pieces()
    fields = {"modelVersion": "gemini-2.5-pro", "responseId": f"{script.seed:022x}"}
    texts = []
    for count, piece in enumerate(pieces, 1):
        output_tokens = count * TOKENS_PER_EVENT
        usage = {
            "promptTokenCount": prompt_tokens,
            "candidatesTokenCount": output_tokens,
            "totalTokenCount": prompt_tokens + output_tokens,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": prompt_tokens}],
        }
        candidate = {"index": 0}
        if count == len(pieces):
            candidate["finishReason"] = "STOP"
        texts.append(frames.gemini_chunk({"text": piece}, usage, candidate, **fields))
    return Frames([], texts, [])


def anthropic(script: Script, prompt_tokens: int) -> Frames:
    usage = {
        "input_tokens": prompt_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {
        "id": f"msg_{script.seed:024x}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": usage,
    }
    start = frames.anthropic_event("message_start", message=message)
    block_start, *texts, block_stop = frames.anthropic_text(0, script.pieces())
    closing = [block_stop]
    stop_reason = "end_turn"
    if tool_input := script.tool_input():
        call = frames.Call("tool_0", tool_input, f"toolu_{script.seed:024x}")
        fragments = split(encode(tool_input).decode(), TOOL_FRAGMENT_CHARS)
        closing += frames.anthropic_call(1, call, fragments)
        stop_reason = "tool_use"
    usage["output_tokens"] = len(texts) * TOKENS_PER_EVENT
    closing += frames.anthropic_ending(stop_reason, usage)
    return Frames([start, block_start, frames.anthropic_event("ping")], texts, closing)


def openai(script: Script, prompt_tokens: int) -> Frames:
    fields = {
        "id": f"chatcmpl-{script.seed:029x}",
        "object": "chat.completion.chunk",
        "created": 1_790_000_000,
        "model": "gpt-4.1",
        "service_tier": "default",
        "system_fingerprint": "fp_51e1070cf2",
        "usage": None,
    }

    def chunk(delta: dict, finish_reason: str | None = None) -> bytes:
        return frames.openai_chunk(delta, finish_reason, {"logprobs": None}, **fields)

    opening = chunk({"role": "assistant", "content": "", "refusal": None})
    texts = [chunk({"content": piece}) for piece in script.pieces()]
    output_tokens = len(texts) * TOKENS_PER_EVENT
    usage = {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": prompt_tokens + output_tokens,
    }
    totals = frames.data_frame({**fields, "choices": [], "usage": usage})
    return Frames([opening], texts, [chunk({}, "stop"), totals, frames.OPENAI_DONE])


def responses(script: Script, prompt_tokens: int) -> Frames:
    pieces = script.pieces()
    chance = random.Random(script.seed)
    events = responses_frames.reply(
        [responses_frames.message(pieces, f"msg_{script.seed:050x}")],
        responses_frames.counts(prompt_tokens, len(pieces) * TOKENS_PER_EVENT),
    )
    for event in events:
        if "response" in event:
            event["response"] |= {"id": f"resp_{script.seed:050x}", "model": "gpt-5"}
        if "delta" in event:
            event |= {"logprobs": [], "obfuscation": chance.randbytes(6).hex()}
    first = next(at for at, event in enumerate(events) if "delta" in event)
    end = first + len(pieces)
    written = responses_frames.numbered(events)
    return Frames(written[:first], written[first:end], written[end:])


def split(whole: str | bytes, size: int) -> list:
    return [whole[at : at + size] for at in range(0, len(whole), size)]
