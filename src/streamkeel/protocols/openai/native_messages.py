"""A chat completions client's own messages, changed only where repair changed them."""

from collections.abc import Sequence

from streamkeel.core import marks
from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import (
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.openai.messages import (
    AFTER_RESULTS,
    add_stand_ins,
    with_reasoning,
)
from streamkeel.protocols.openai.parse import leading_system
from streamkeel.protocols.openai.reasoning import PROVIDERS_OWN, REASONING_FIELDS
from streamkeel.protocols.translation import attachments
from streamkeel.protocols.translation.conversation import as_json, digest

_OUR_IDS = "toolu_sk"  # too long for OpenAI
_ESSENTIAL = {"role", "content"}
_REBUILT = {"content", "tool_calls", "refusal", *REASONING_FIELDS}


def native_messages(ask: Ask) -> list[Json]:
    written = leading_system(ask.prompt.extras)
    ids = _call_ids(ask.messages)
    for message in _readable(ask):
        if message.role is Role.MODEL:
            written.append(_assistant(message, ids, ask))
            continue
        results = [part for part in message.parts if isinstance(part, ToolResult)]
        written += (_result(result, ids) for result in results)
        said = [part for part in message.parts if not isinstance(part, ToolResult)]
        if results and not said:
            continue
        if written and written[-1]["role"] == "tool":
            if Complaint.USER_AFTER_TOOL.found_in(ask.complaints):
                written.append(AFTER_RESULTS)
        written.append(_spoken(message, said))
    return written


def _readable(ask: Ask) -> list[Message]:
    """Without old media of a kind that the upstream has complained of."""
    kinds = {"image/": Complaint.IMAGES, "application/": Complaint.DOCUMENTS}
    named = (kind for kind in kinds if kinds[kind].found_in(ask.complaints))
    if unreadable := tuple(named):
        return attachments.without_old_media(ask, unreadable)
    return ask.messages


def _call_ids(messages: list[Message]) -> dict[str, str]:
    """The provider's own, which some models read, even where repair has renamed it."""
    ids: dict[str, str] = {}
    taken: set[str] = set()
    parts = (part for message in messages for part in message.parts)
    for call in (part for part in parts if isinstance(part, ToolCall)):
        own = marks.bare_id(call.extras["id"])
        if not own or own in taken or own.startswith(_OUR_IDS):
            own = digest(call.id, 9)
        taken.add(own)
        ids[call.id] = own
    return ids


def _spoken(message: Message, said: Sequence[Part]) -> Json:
    if not message.edited:
        return message.extras
    return {"role": "user", **message.extras, "content": _content(said, "\n\n")}


def _result(result: ToolResult, ids: dict[str, str]) -> Json:
    written = {**result.extras, "role": "tool", "tool_call_id": ids[result.call_id]}
    if result.edited:
        written["content"] = _content(result.parts, "\n")
    return written


def _assistant(reply: Message, ids: dict[str, str], ask: Ask) -> Json:
    written = _rebuilt(reply) if reply.edited else reply.extras
    written = _without_refused(written, ask)
    if not written.get("refusal"):  # our documents have a null one, as OpenAI's do
        written.pop("refusal", None)
    calls = [part for part in reply.parts if isinstance(part, ToolCall)]
    if calls:
        written["tool_calls"] = [_call(call, ids[call.id], ask) for call in calls]
        add_stand_ins(written, ask)
    return written


def _without_refused(fields: Json, ask: Ask) -> Json:
    """The gateway or another provider may have written what this one does not know."""
    refused = set(Complaint.EXTRA_FIELD.found_in(ask.complaints)) - _ESSENTIAL
    return {name: value for name, value in fields.items() if name not in refused}


def _rebuilt(reply: Message) -> Json:
    kept = {k: v for k, v in reply.extras.items() if k not in _REBUILT}
    said = [part for part in reply.parts if not isinstance(part, Thought | ToolCall)]
    thoughts = [part for part in reply.parts if isinstance(part, Thought)]
    content = _content(said, "")
    written = {**kept, "role": "assistant", "content": content}
    if isinstance(content, str):
        written.update(with_reasoning(thoughts, content)[0])
    if not written["content"] and reply.extras.get("content") is None:
        written["content"] = None
    for thought in thoughts:
        if thought.signature == PROVIDERS_OWN:
            written.update(thought.extras)
    return written


def _call(call: ToolCall, call_id: str, ask: Ask) -> Json:
    """Without the `index` that an SDK leaves in a call that it gathered."""
    written = {"type": "function", **_without_refused(call.extras, ask), "id": call_id}
    written.pop("index", None)
    if not ask.old_thinking:
        written.pop("extra_content", None)
    given = call.extras["function"].get("arguments")
    if not isinstance(given, str) or not given.strip():
        given = as_json(call.arguments)
    written["function"] = {"name": call.name, "arguments": given}
    return written


def _content(parts: Sequence[Part], gap: str) -> str | list[Json]:
    """Plain text is one string, which every server takes."""
    texts = [part.text for part in parts if isinstance(part, Text) and _is_bare(part)]
    if len(texts) == len(parts):
        return gap.join(texts)
    return list(map(_part, parts))


def _is_bare(text: Text) -> bool:
    return text.extras.keys() <= {"type", "text"}


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {**part.extras, "type": "text", "text": part.text}
    return part.extras
