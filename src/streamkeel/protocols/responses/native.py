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
from streamkeel.protocols.responses.output_items import is_our_id
from streamkeel.protocols.responses.parse import items_of
from streamkeel.protocols.responses.read_items import count_leading, kind_of
from streamkeel.protocols.responses.read_parts import in_words

_LONGEST_CALL_ID = 64
_LEAST_LIMIT = 16  # a lower one is refused


def body_of(ask: Ask) -> Json:
    given = ask.prompt.extras
    items = items_of(given)
    items = items[: count_leading(items)] + _history(ask.messages)
    body = {**given, "model": ask.target.model, "stream": True}
    if items:
        body["input"] = list(map(_without_our_marks, items))
    if given.get("max_output_tokens"):
        limit = min(ask.max_tokens, ask.target.facts.max_output or ask.max_tokens)
        body["max_output_tokens"] = max(limit, _LEAST_LIMIT)
    if ask.effort:
        _lower_effort(body, ask.effort)
    return body


def _lower_effort(body: Json, effort: str) -> None:
    for holder in [body, *filter(_sets_effort, body.get("input") or ())]:
        holder["reasoning"] = {**(holder.get("reasoning") or {}), "effort": effort}


def _sets_effort(item: Json) -> bool:
    return kind_of(item) == "configuration_update" and bool(item.get("reasoning"))


def _history(messages: list[Message]) -> list[Json]:
    items: list[Json] = []
    call_kinds: dict[str, str] = {}  # by id, as an output must be of its call's kind
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                call_kinds[part.id] = part.extras["item"]["type"]
        if not message.edited:
            items += message.extras["items"]
        elif _has_lost_reasoning(message):
            # By its id, the upstream would find that an item lacks its reasoning.
            items += map(_without_id, _rewritten(message, call_kinds))
        else:
            items += _rewritten(message, call_kinds)
    return items


def _has_lost_reasoning(message: Message) -> bool:
    given = message.extras.get("items", ())
    had = sum(kind_of(item) == "reasoning" for item in given)
    return had > sum(isinstance(part, Thought) for part in message.parts)


def _without_id(item: Json) -> Json:
    if kind_of(item) not in ("message", "function_call", "custom_tool_call"):
        return item
    return {name: value for name, value in item.items() if name != "id"}


def _rewritten(message: Message, call_kinds: dict[str, str]) -> Iterator[Json]:
    for _, group in groupby(message.parts, _home):
        parts = list(group)
        first = parts[0]
        if isinstance(first, ToolResult):
            yield _output(first, call_kinds[first.call_id])
        elif isinstance(first, ToolCall):
            yield {**first.extras["item"], "call_id": first.id}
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


def _output(result: ToolResult, call_kind: str) -> Json:
    given = result.extras.get("item")
    if given and not result.edited:
        return {**given, "call_id": result.call_id}
    if call_kind == "tool_search_call":
        nothing = {"type": "tool_search_output", "execution": "client", "tools": []}
        return {**nothing, **(given or {}), "call_id": result.call_id}
    output = [_content(part, by_model=False) for part in result.parts]
    own = {"type": f"{call_kind}_output", **(given or {})}
    return {**own, "call_id": result.call_id, "output": output}


def _without_our_marks(given: Json) -> Json:
    """A copy, as the upstream wrote it or would have. It knows none of our ids."""
    item = dict(given)
    if is_our_id(item.get("id") or ""):
        if item.get("type") == "web_search_call":  # it has no such search on file
            return _message([Text(in_words(item))], Role.MODEL)
        del item["id"]
    if len(item.get("call_id") or "") > _LONGEST_CALL_ID:
        digest = hashlib.sha256(item["call_id"].encode()).hexdigest()
        item["call_id"] = f"call_{digest[:32]}"
    if item.get("type") == "reasoning" and item.get("encrypted_content"):
        _, item["encrypted_content"] = marks.read_signature(item["encrypted_content"])
        if not item["encrypted_content"]:
            del item["encrypted_content"]
    return item
