"""A conversation as the messages of a chat completions request."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from streamkeel.core import marks
from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Media, Thought
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.gemini.contents import DUMMY_SIGNATURE
from streamkeel.protocols.translation import openai_terms, plain
from streamkeel.protocols.translation.conversation import (
    Conversation,
    FlatResult,
    Reminder,
    Speech,
    as_json,
    unsupported,
)

AFTER_RESULTS = {"role": "assistant", "content": "(I have the results.)"}


class Reasoning(Struct, omit_defaults=True):
    """What a provider needs to get its reasoning back. It rides in a signature."""

    # "think": it came between <think> tags, at the start of the content.
    field: Literal["reasoning_content", "reasoning", "think"] | None = None
    details: list[Json] = []
    call_extras: list[Json | None] = []
    gap: str = ""  # the white space between </think> and the answer


def messages_of(ask: Ask, conversation: Conversation) -> list[Json]:
    messages: list[Json] = []
    if conversation.system:
        messages.append({"role": "system", "content": conversation.system})
    ids = openai_terms.call_ids(ask, conversation)
    for speech in conversation.speeches:
        if not speech.by_model:
            messages += _user(speech, ids, ask)
            continue
        message = _assistant(speech, ids, ask)
        # Some servers refuse null here and others "", so each form has one of them.
        only_calls = "tool_calls" in message and not message["content"].strip()
        if ask.plain and only_calls:
            message["content"] = None
            conversation.changes.add(plain.NO_EMPTY_CONTENT)
        messages.append(message)
    return messages


def _assistant(speech: Speech, ids: dict[str, str], ask: Ask) -> Json:
    thoughts = [piece for piece in speech.pieces if isinstance(piece, Thought)]
    text = "".join(piece for piece in speech.pieces if isinstance(piece, str))
    fields, extras = with_reasoning(thoughts, text)
    message = {"role": "assistant", **fields}
    if speech.calls:
        message["tool_calls"] = _calls(speech, ids, extras)
        add_stand_ins(message, ask)
    return message


def with_reasoning(
    thoughts: list[Thought], text: str
) -> tuple[Json, list[Json | None]]:
    """A reply's content and reasoning fields, and the `extra_content` of its calls."""
    fields: Json = {}
    texts: dict[str, list[str]] = {"content": []}  # by field
    extras: list[Json | None] = []
    for thought, reasoning in _reasonings(thoughts):
        if reasoning.details:
            fields.setdefault("reasoning_details", []).extend(reasoning.details)
        if reasoning.field == "think":
            texts["content"].append(f"<think>{thought}</think>{reasoning.gap}")
        elif reasoning.field and not reasoning.details:
            texts.setdefault(reasoning.field, []).append(thought)
        extras += reasoning.call_extras
    texts["content"].append(text)
    fields.update({field: "".join(pieces) for field, pieces in texts.items()})
    return fields, extras


def add_stand_ins(message: Json, ask: Ask) -> None:
    """For the reasoning that a model demands with its calls, where that is lost."""
    facts, calls = ask.target.facts, message["tool_calls"]
    is_signed = any(call.get("extra_content") for call in calls)
    if facts.signed_calls and not (is_signed or message.get("reasoning_details")):
        calls[0]["extra_content"] = {"google": {"thought_signature": DUMMY_SIGNATURE}}
    if facts.needs_reasoning or Complaint.MISSING_REASONING.found_in(ask.complaints):
        if not message.get("reasoning_content"):
            message["reasoning_content"] = " "  # some take "" for a missing one


def _reasonings(thoughts: list[Thought]) -> Iterator[tuple[str, Reasoning]]:
    for thought in thoughts:
        _, payload = marks.read_signature(thought.signature)
        try:
            yield thought.text, msgspec.json.decode(payload, type=Reasoning)
        except (msgspec.DecodeError, RecursionError):
            continue


def _calls(
    speech: Speech, ids: dict[str, str], extras: list[Json | None]
) -> list[Json]:
    calls: list[Json] = []
    for call in speech.calls:
        function = {"name": call.name, "arguments": as_json(call.arguments)}
        calls.append({"id": ids[call.id], "type": "function", "function": function})
    for sent, extra in zip(calls, extras, strict=False):
        if extra:
            sent["extra_content"] = extra
    return calls


def _user(speech: Speech, ids: dict[str, str], ask: Ask) -> list[Json]:
    messages: list[Json] = []
    said: list[str | Media] = []
    for piece in speech.pieces:
        if isinstance(piece, FlatResult):
            call_id = ids[piece.call_id]
            content = openai_terms.result_text(piece)
            messages.append(
                {"role": "tool", "tool_call_id": call_id, "content": content}
            )
            if piece.media:  # a tool message can hold only text
                said += [f"Attachments from tool call {call_id}:", *piece.media]
        elif isinstance(piece, Reminder):
            said.append(piece.text)
        elif isinstance(piece, str | Media):
            said.append(piece)
    if not said:
        return messages
    if messages and Complaint.USER_AFTER_TOOL.found_in(ask.complaints):
        messages.append(AFTER_RESULTS)
    return [*messages, {"role": "user", "content": _content(said)}]


def _content(said: list[str | Media]) -> str | list[Json]:
    texts = [piece for piece in said if isinstance(piece, str)]
    if len(texts) == len(said):
        return "\n\n".join(texts)
    return list(map(_content_part, said))


def _content_part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    url = openai_terms.url_of(piece)
    if piece.mime.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    if piece.url:
        raise unsupported("it cannot fetch a document from a URL; send the data itself")
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
