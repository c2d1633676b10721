"""The contract of `/v1/responses`, judged from what a client saw."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from streamkeel.core.failure import Json
from streamkeel.lab.client import Seen

_LONGEST_SILENCE = 3.5  # the default time between keepalives, and a little
_FRAME = re.compile(rb"event: ([^\n]+)\ndata: ([^\n]+)")
_NOTICE = re.compile(r"(^|\n)\[streamkeel: [^\]\n]+; this reply is incomplete\]\Z")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
# The kind of item in which each delta may stand.
_DELTAS = {
    "response.output_text.delta": "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
}


def is_stream(seen: Seen) -> bool:
    return seen.headers.get("content-type") == "text/event-stream"


def violations(seen: Seen) -> list[str]:
    if not (seen.complete and seen.closed):
        return ["the body did not end, or the connection was not closed cleanly"]
    try:
        if seen.status != 200:
            return list(_of_error(seen))
        if is_stream(seen):
            return list(_of_stream(seen))
        return list(_of_document(seen.json))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        return [f"the reply is malformed: {error!r}"]


def _of_error(seen: Seen) -> Iterator[str]:
    error = seen.json["error"]
    if not (error["message"] and error["type"] and "code" in error):
        yield "the error lacks its message, type or code"
    is_final = seen.headers.get("x-should-retry") == "false"
    if is_final == ("retry-after" in seen.headers):
        yield "the error does not say whether to try again"


def _of_document(response: Json) -> Iterator[str]:
    if response["status"] == "failed":
        yield "a document failed, where an HTTP error could be given"
    yield from _of_response(response)


def _of_stream(seen: Seen) -> Iterator[str]:
    events = _events(seen.body)
    if events[0]["type"] != "response.created":
        yield "the stream does not begin with response.created"
    endings = [event for event in events if event["type"] in _ENDINGS]
    if endings != events[-1:]:
        yield "the stream does not end with its one ending"
        return
    numbers = [e["sequence_number"] for e in events if e["type"] != "keepalive"]
    if numbers != list(range(len(numbers))):
        yield "the events are not numbered from 0"
    if any(event["type"] == "error" for event in events):
        yield "an error event, whose message Codex loses"
    times = [seen.head_time, *(time for time, _ in seen.chunks)]
    if any(later - earlier > _LONGEST_SILENCE for earlier, later in pairwise(times)):
        yield "a silence with no keepalive"
    response = events[-1]["response"]
    if events[-1]["type"] != f"response.{response['status']}":
        yield "the ending does not name the response's status"
    if response["id"] != events[0]["response"]["id"] and not response.get("store"):
        yield "the response changed its id"
    yield from _of_items(events, response["output"])
    yield from _of_response(response)


def _events(body: bytes) -> list[Json]:
    *frames, rest = body.split(b"\n\n")
    if rest:
        raise ValueError("the last frame is torn")
    events = []
    for frame in frames:
        match = _FRAME.fullmatch(frame)
        if match is None:
            raise ValueError("a frame is no named event")
        events.append(json.loads(match[2]))
        if events[-1]["type"] != match[1].decode():
            raise ValueError("an event's name is not its type")
    return events


def _of_items(events: list[Json], output: list[Json]) -> Iterator[str]:
    """One is open at a time, and it ends as its deltas have spelled it."""
    done: list[Json] = []
    opened: Json | None = None
    deltas: list[str] = []
    for event in events:
        kind = event["type"]
        if event.get("output_index", len(done)) != len(done):
            yield f"{kind} has a wrong output_index"
        if kind == "response.output_item.added":
            if opened:
                yield "an item began inside another"
            opened, deltas = event["item"], []
        elif kind in _DELTAS:
            if _identity(opened) != (_DELTAS[kind], event["item_id"]):
                yield f"{kind} does not fit the open item"
            deltas.append(event["delta"])
        elif kind == "response.output_item.done":
            if _identity(opened) != _identity(event["item"]):
                yield "an item ended that was not open"
            if "".join(deltas) != _spelled(event["item"]):
                yield "an item differs from its deltas"
            done.append(event["item"])
            opened = None
    if opened:
        yield "an item was left open, which Codex drops"
    if done != output:
        yield "the response's output differs from the finished items"


def _identity(item: Json | None) -> tuple[str, str] | None:
    return (item["type"], item["id"]) if item else None


def _spelled(item: Json) -> str:
    match item["type"]:
        case "message":
            return "".join(part["text"] for part in item["content"])
        case "reasoning":
            return "\n\n".join(part["text"] for part in item["summary"])
        case "function_call":
            return str(item["arguments"])
        case "custom_tool_call":
            return str(item["input"])
    return ""


def _of_response(response: Json) -> Iterator[str]:
    output, usage = response["output"], response["usage"]
    if usage["total_tokens"] != usage["input_tokens"] + usage["output_tokens"]:
        yield "the usage does not add up"
    item_ids = [item["id"] for item in output]
    call_ids = [item["call_id"] for item in output if item["type"] in _CALLS]
    if any(len(set(ids)) < len(ids) for ids in (item_ids, call_ids)):
        yield "an id is used twice"
    for item in output:
        if item["type"] == "reasoning" and not item["encrypted_content"]:
            yield "reasoning is not signed"
        if item["type"] == "function_call":
            if not isinstance(json.loads(item["arguments"]), dict):
                yield "a call's arguments are no object"
    yield from _of_status(response)


def _of_status(response: Json) -> Iterator[str]:
    output, status = response["output"], response["status"]
    texts = [_spelled(item) for item in output if item["type"] == "message"]
    is_cut = bool(texts and _NOTICE.search(texts[-1]))
    called = any(item["type"] in _CALLS for item in output)
    if status == "failed":
        if not (response["error"]["code"] and response["error"]["message"]):
            yield "a failure does not give its cause"
        if called and is_cut:
            yield "a delivered call ends in a failure, so it could be made twice"
    elif is_cut and not called:
        yield f"a cut reply is passed off as {status}"
    elif status == "incomplete":
        if not response["incomplete_details"]["reason"]:
            yield "an incomplete reply does not give its reason"
    elif status != "completed":
        yield f"the response ends as {status}"
    elif output and all(item["type"] == "reasoning" for item in output):
        yield "a completed reply is only reasoning"
