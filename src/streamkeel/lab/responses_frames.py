"""A made-up reply in the Responses dialect, with every event that OpenAI sends.

Each function gives events, and `numbered` makes a stream's frames of them.
"""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from streamkeel.core.failure import Json

RESPONSE_ID = "resp_scripted"


def numbered(events: Iterable[Json], first: int = 0) -> list[bytes]:
    return [
        frame({**event, "sequence_number": number})
        for number, event in enumerate(events, first)
    ]


def frame(event: Json) -> bytes:
    name = str(event.get("type")).encode()
    return b"event: %b\ndata: %b\n\n" % (name, msgspec.json.encode(event))


def event(kind: str, **fields: object) -> Json:
    return {"type": f"response.{kind}", **fields}


def lifecycle(kind: str, status: str, **fields: object) -> Json:
    response = {
        "id": RESPONSE_ID,
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": status,
        "output": [],
        **fields,
    }
    return event(kind, response=response)


def reply(
    items: Iterable[Iterable[Json]], usage: Json, incomplete: str | None = None
) -> list[Json]:
    """`items` holds each item's events. `incomplete` is why the reply stops early."""
    events = [lifecycle("created", "in_progress")]
    output = []
    for index, item in enumerate(items):
        events += ({**each, "output_index": index} for each in item)
        output.append(events[-1]["item"])
    status, details = "completed", None
    if incomplete:
        status, details = "incomplete", {"reason": incomplete}
    fields = {"output": output, "usage": usage, "incomplete_details": details}
    return [*events, lifecycle(status, status, **fields)]


def counts(prompt: int, output: int) -> Json:
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": prompt + output,
    }


def message(
    texts: Sequence[str], item_id: str = "msg_1", **fields: object
) -> Iterator[Json]:
    item = {"id": item_id, "type": "message", "role": "assistant", **fields}
    place = {"item_id": item_id, "content_index": 0}
    text = "".join(texts)
    part = {"type": "output_text", "text": text, "annotations": []}
    yield _added(item, content=[], status="in_progress")
    yield event("content_part.added", part={**part, "text": ""}, **place)
    for piece in texts:
        yield event("output_text.delta", delta=piece, **place)
    yield event("output_text.done", text=text, **place)
    yield event("content_part.done", part=part, **place)
    yield _done(item, content=[part], status="completed")


def reasoning(
    texts: Sequence[str], encrypted: str, item_id: str = "rs_1"
) -> Iterator[Json]:
    item = {"id": item_id, "type": "reasoning"}
    place = {"item_id": item_id, "summary_index": 0}
    text = "".join(texts)
    part = {"type": "summary_text", "text": text}
    yield _added(item, summary=[])
    if not texts:
        yield _done(item, summary=[], encrypted_content=encrypted)
        return
    yield event("reasoning_summary_part.added", part={**part, "text": ""}, **place)
    for piece in texts:
        yield event("reasoning_summary_text.delta", delta=piece, **place)
    yield event("reasoning_summary_text.done", text=text, **place)
    yield event("reasoning_summary_part.done", part=part, **place)
    yield _done(item, summary=[part], encrypted_content=encrypted)


def function_call(
    name: str, pieces: Sequence[str], call_id: str = "call_1", **fields: object
) -> Iterator[Json]:
    item = {"type": "function_call", "name": name, "call_id": call_id, **fields}
    return _call(item, "function_call_arguments", "arguments", pieces)


def custom_call(
    name: str, pieces: Sequence[str], call_id: str = "call_1", **fields: object
) -> Iterator[Json]:
    item = {"type": "custom_tool_call", "name": name, "call_id": call_id, **fields}
    return _call(item, "custom_tool_call_input", "input", pieces)


def _call(item: Json, kind: str, field: str, pieces: Sequence[str]) -> Iterator[Json]:
    item_id = f"fc_{item['call_id']}"
    item = {"id": item_id, **item}
    whole = {field: "".join(pieces)}
    yield _added(item, status="in_progress", **{field: ""})
    for piece in pieces:
        yield event(f"{kind}.delta", delta=piece, item_id=item_id)
    yield event(f"{kind}.done", item_id=item_id, **whole)
    yield _done(item, status="completed", **whole)


def whole_item(item: Json) -> Iterator[Json]:
    """Such as a search, which has no pieces."""
    known_at_once = ("id", "type", "call_id", "execution")
    begun = {name: item[name] for name in known_at_once if name in item}
    yield _added(begun, status="in_progress")
    yield _done(item)


def _added(item: Json, **fields: object) -> Json:
    return event("output_item.added", item={**item, **fields})


def _done(item: Json, **fields: object) -> Json:
    return event("output_item.done", item={**item, **fields})
