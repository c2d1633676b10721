"""A request for an upstream of the client's own protocol.

It is the client's own JSON, with only our repairs and further messages laid over it.
"""

import hashlib
from collections.abc import Iterator
from itertools import groupby

from streamkeel.core import marks
from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.responses.encode import LEAST_LIMIT
from streamkeel.protocols.responses.output_items import is_our_id
from streamkeel.protocols.responses.parse import items_of
from streamkeel.protocols.responses.read_items import count_leading, kind_of
from streamkeel.protocols.responses.read_parts import in_words

_LONGEST_CALL_ID = 64


def body_of(ask: Ask) -> Json:
    given = ask.prompt.extras
    items = items_of(given)
    items = items[: count_leading(items)] + _history(ask)
    body = {**given, "model": ask.target.model, "stream": True}
    if items:
        body["input"] = list(map(_without_our_marks, items))
    if given.get("max_output_tokens"):
        limit = min(ask.max_tokens, ask.target.facts.max_output or ask.max_tokens)
        body["max_output_tokens"] = max(limit, LEAST_LIMIT)
    if ask.effort:
        _lower_effort(body, ask.effort)
    return body


def _lower_effort(body: Json, effort: str) -> None:
    for holder in [body, *filter(_sets_effort, body.get("input") or ())]:
        holder["reasoning"] = {**(holder.get("reasoning") or {}), "effort": effort}


def _sets_effort(item: Json) -> bool:
    return kind_of(item) == "configuration_update" and bool(item.get("reasoning"))


def _history(ask: Ask) -> list[Json]:
    items: list[Json] = []
    calls = _calls_in(ask.messages)
    unhurried = _unhurried(ask.messages, calls)
    for message in ask.messages:
        kept = message.extras.get("items", [])
        if message.edited:
            kept = list(_rewritten(message, calls, unhurried))
        if message.role is Role.MODEL and (message.edited or not ask.old_thinking):
            kept = _without_broken_links(kept, message, all_lost=not ask.old_thinking)
        items += kept
    return items


def _calls_in(messages: list[Message]) -> dict[str, Json]:
    """Their items, by their repaired ids. Only a repeated id needs that repair here."""
    calls: dict[str, Json] = {}
    used: set[str] = set()
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolCall):
            item = part.extras["item"]
            if item["call_id"] in used or not item["call_id"]:
                item = {**item, "call_id": part.id}
            used.add(item["call_id"])
            calls[part.id] = item
    return calls


def _unhurried(messages: list[Message], calls: dict[str, Json]) -> set[str]:
    """The repaired ids of the calls whose output comes later, or may still come."""
    parts = (part for message in messages for part in message.parts)
    outputs = (part.extras.get("item") for part in parts if isinstance(part, Document))
    late = {output.get("call_id") for output in outputs if output}
    return {
        repaired
        for repaired, call in calls.items()
        if call.get("async") is True or call["call_id"] in late
    }


def _without_broken_links(
    kept: list[Json], reply: Message, *, all_lost: bool
) -> list[Json]:
    """By their ids, OpenAI takes reasoning and what it led to only together."""
    kept_objects = set(map(id, kept))
    orphans = set()
    is_lost = all_lost  # the latest reasoning
    for item in reply.extras.get("items", ()):
        if kind_of(item) == "reasoning":
            is_lost = id(item) not in kept_objects
        elif is_lost and item.get("id") and _can_be_unlinked(item):
            orphans.add(item["id"])
    return [_unlinked(item) if item.get("id") in orphans else item for item in kept]


def _can_be_unlinked(item: Json) -> bool:
    """Others, such as a reference or a request for approval, are known by their id."""
    kind = kind_of(item)
    return kind == "message" or kind.endswith(("_call", "_output"))


def _unlinked(item: Json) -> Json:
    """The use of a provider's own tool is nothing without its id, so it is told."""
    if kind_of(item).endswith("_call") and "call_id" not in item:
        return _message([Text(in_words(item))], Role.MODEL)
    return {name: value for name, value in item.items() if name != "id"}


def _rewritten(
    message: Message, calls: dict[str, Json], unhurried: set[str]
) -> Iterator[Json]:
    for _, group in groupby(message.parts, _home):
        parts = list(group)
        first = parts[0]
        if isinstance(first, ToolResult):
            is_made_up = "item" not in first.extras
            if not (is_made_up and first.call_id in unhurried):
                yield _output(first, calls[first.call_id])
        elif isinstance(first, ToolCall):
            yield calls[first.id]
        elif _is_item(first):
            yield first.extras["item"]
        else:
            yield _message(parts, message.role)


def _is_item(part: Part) -> bool:
    """As against a part of a message's content."""
    if isinstance(part, Foreign | Document):
        return "part" not in part.extras
    return isinstance(part, Thought | ToolCall | ToolResult)


def _home(part: Part) -> int:
    """The same for the parts that make one item."""
    return id(part) if _is_item(part) else id(part.extras.get("item"))


def _message(parts: list[Part], role: Role) -> Json:
    by_model = role is Role.MODEL
    own = {"type": "message", "role": "assistant" if by_model else "user"}
    content = [_content(part, by_model=by_model) for part in parts]
    return {**(parts[0].extras.get("item") or own), "content": content}


def _content(part: Part, *, by_model: bool) -> Json:
    given: Json = part.extras.get("part", {})
    if not isinstance(part, Text) or given.get("type") == "refusal":
        return given
    kind = "output_text" if by_model else "input_text"
    return {"type": kind, **given, "text": part.text}


def _output(result: ToolResult, call: Json) -> Json:
    """It must be of its call's kind."""
    given: Json = result.extras.get("item") or {}
    if given and not result.edited:
        return {**given, "call_id": call["call_id"]}
    if call["type"] == "tool_search_call":
        nothing = {"type": "tool_search_output", "execution": "client", "tools": []}
        return {**nothing, **given, "call_id": call["call_id"]}
    output = [_content(part, by_model=False) for part in result.parts]
    own = {"type": f"{call['type']}_output", **given}
    return {**own, "call_id": call["call_id"], "output": output}


def _without_our_marks(given: Json) -> Json:
    """A copy, as the upstream wrote it or would have. It knows none of our ids."""
    item = dict(given)
    if is_our_id(item.get("id") or ""):
        item = _unlinked(item)
    if len(item.get("call_id") or "") > _LONGEST_CALL_ID:
        digest = hashlib.sha256(item["call_id"].encode()).hexdigest()
        item["call_id"] = f"call_{digest[:32]}"
    if item.get("type") == "reasoning" and item.get("encrypted_content"):
        _, item["encrypted_content"] = marks.read_signature(item["encrypted_content"])
        if not item["encrypted_content"]:
            del item["encrypted_content"]
    return item
