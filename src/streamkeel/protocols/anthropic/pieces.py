"""The pieces of a Messages reply, whether it is streamed or sent whole."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from streamkeel.clients.claude_code import LONGEST_RETRY_AFTER
from streamkeel.core.events import (
    Channel,
    Finished,
    Sealed,
    Searched,
    Stop,
    Usage,
    Whole,
    WholeCall,
)
from streamkeel.core.failure import Headers, HttpError, Json
from streamkeel.protocols.anthropic.safeguards import with_no_verdict

STOP_REASONS = {
    Stop.END: "end_turn",
    Stop.CALL: "tool_use",
    Stop.LIMIT: "max_tokens",
    Stop.SEQUENCE: "stop_sequence",
    Stop.REFUSAL: "refusal",
    Stop.CONTEXT_FULL: "model_context_window_exceeded",
}
INPUT_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
_EMPTY_BLOCKS = {
    Channel.TEXT: {"type": "text", "text": ""},
    Channel.THINKING: {"type": "thinking", "thinking": "", "signature": ""},
}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def opening_message(request_id: str, model: str, extras: Json, usage: Usage) -> Json:
    """`extras` is the upstream's own `message_start`, if it sent one."""
    theirs = extras.get("message", {})
    counts = {"input_tokens": 0, "output_tokens": 0, **theirs.get("usage", {})}
    if not any(counts.get(name) for name in INPUT_COUNTS):
        # Some clients size their context by this alone.
        ours = _counts(usage)
        counts.update({name: ours[name] for name in INPUT_COUNTS if name in ours})
        counts["output_tokens"] = 0
    return {
        "id": f"msg_{request_id}",
        **theirs,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": counts,
    }


def empty_block(channel: Channel, extras: Json) -> Json:
    return {**extras, **_EMPTY_BLOCKS[channel]}


def whole_blocks(whole: Whole) -> Iterator[tuple[Json, list[Json]]]:
    """Each block as its opening and its deltas."""
    if isinstance(whole, Searched):
        yield from _search(whole)
        return
    opening, deltas = whole.extras.get("opening", {}), whole.extras.get("deltas", [])
    if isinstance(whole, WholeCall):
        names = {"type": "tool_use", "id": whole.id, "name": whole.name}
        yield {**opening, **names, "input": {}}, [_input(whole.arguments), *deltas]
    else:
        yield opening, deltas


def sealed(opening: Json, deltas: list[Json], arguments: str | None = None) -> Sealed:
    """A block as `whole_blocks` will give it back."""
    if arguments is not None:
        opening, deltas = {**opening, "input": {}}, [_input(arguments), *deltas]
    return Sealed(
        {"opening": opening, "deltas": deltas},
        is_thinking=opening["type"] == "redacted_thinking",
        is_call=opening["type"].endswith("tool_use"),
    )


def closing_event(finished: Finished, usage: Usage, checks: Sequence[str]) -> Json:
    """`message_delta`, with any further fields of the upstream's own."""
    finished = with_no_verdict(finished, usage, checks)
    delta = {"stop_sequence": finished.sequence, **finished.extras.get("delta", {})}
    if finished.stop is not Stop.OTHER:
        delta["stop_reason"] = STOP_REASONS[finished.stop]
    ours = {"type": "message_delta", "delta": delta, "usage": _counts(usage)}
    return {**finished.extras, **ours}


def error_body(error: HttpError) -> bytes:
    usual_type = "invalid_request_error" if error.status < 500 else "api_error"
    kind = _ERROR_TYPES.get(error.status, usual_type)
    fields = {**error.fields, "type": kind, "message": str(error)}
    body = msgspec.json.encode({"type": "error", "error": fields})
    # Claude Code ignores every retry hint on a body that holds this word.
    return body.replace(b"overloaded_error", b"overloaded")


def retry_hints(error: HttpError) -> Headers:
    if error.retry_after is None:
        return [(b"x-should-retry", b"false")]
    seconds = min(max(math.ceil(error.retry_after), 1), LONGEST_RETRY_AFTER)
    return [(b"retry-after", b"%d" % seconds)]


def _counts(usage: Usage) -> Json:
    counts = {**usage.extras, "input_tokens": usage.input}
    if not (usage.extras or usage.estimated):
        counts["cache_creation_input_tokens"] = usage.cache_write
        counts["cache_read_input_tokens"] = usage.cache_read
    counts["output_tokens"] = usage.output
    if usage.searches:
        searches = {"web_search_requests": usage.searches, "web_fetch_requests": 0}
        counts.setdefault("server_tool_use", searches)
    return counts


def _input(arguments: str) -> Json:
    return {"type": "input_json_delta", "partial_json": arguments}


def _search(search: Searched) -> Iterator[tuple[Json, list[Json]]]:
    call = {"type": "server_tool_use", "id": search.id, "name": "web_search"}
    query = msgspec.json.encode({"query": search.query}).decode()
    yield {**call, "input": {}}, [_input(query)]
    found = [
        {
            "type": "web_search_result",
            "url": source.url,
            "title": source.title,
            "encrypted_content": "",
            "page_age": None,
        }
        for source in search.sources
    ]
    result = {"type": "web_search_tool_result", "tool_use_id": search.id}
    yield {**result, "content": found}, []
