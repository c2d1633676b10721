"""One output item of each kind, as far as the stream has told of it.

The methods return the events for the client. The decoder sees to their order.
"""

import msgspec

from streamkeel.core.events import Channel, CutCall, Detail, Event, Thinking
from streamkeel.core.failure import Json
from streamkeel.protocols.arguments import as_object
from streamkeel.protocols.cut_calls import beyond_doubt
from streamkeel.protocols.responses.memo import Memo, ThinkingField
from streamkeel.protocols.responses.names import flat_name
from streamkeel.protocols.responses.shapes import (
    CallItem,
    MessageItem,
    ReasoningItem,
    StreamEvent,
)
from streamkeel.protocols.responses.spelling import Spelling
from streamkeel.protocols.translation.conversation import as_json

_REFUSAL_BEGINS = {
    "type": "response.content_part.added",
    "part": {"type": "refusal", "refusal": ""},
}
_TOOL_SEARCH = "tool_search_call"
_BETWEEN_THOUGHTS = "\n\n"


class OutputItem:
    """An item that we only pass on, and what every other kind has too."""

    def __init__(self, item: Json) -> None:
        self.item = item  # as it was last stated
        self.kind = str(item.get("type"))
        self.is_done = False
        self.size = 0  # of what is held for it

    @property
    def id(self) -> str | None:
        return string_in(self.item, "id")

    @property
    def is_cut(self) -> bool:
        return self.item.get("status") == "incomplete"

    def introduce(self, item: Json) -> None:
        """The event that begins the item has come late, or again."""

    def doubt(self) -> None:
        """An event may have been lost, doubled or moved."""

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        """`kind` is the event's, such as "output_text" for a delta of that."""
        return []

    def end_part(self, kind: str, event: StreamEvent) -> list[Event]:
        return []

    def end(self, item: Json) -> list[Event]:
        self.item = {**self.item, **item}
        if "status" not in item:
            self.item.pop("status", None)
        self.is_done = True
        return []


class MessageOutput(OutputItem):
    """A part of the answer's text."""

    def __init__(self, item: Json) -> None:
        super().__init__(item)
        self.spelling = Spelling()
        self.refuses = False

    def doubt(self) -> None:
        self.spelling.in_doubt = True

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        return self._said(self.spelling.add(event.delta or ""), kind == "refusal")

    def end_part(self, kind: str, event: StreamEvent) -> list[Event]:
        rest = self.spelling.end_part(event.part_index, event.whole_text)
        return self._said(rest, kind == "refusal")

    def end(self, item: Json) -> list[Event]:
        parts = msgspec.convert(item, MessageItem).parts
        rest = self.spelling.end(text_of(item))
        events = self._said(rest, any(part.refusal for part in parts))
        is_news = _has_news(item, self.item)
        super().end(item)
        if is_news and self.spelling.text.strip():
            events.append(_restatement(Channel.TEXT, item))
        return events

    def _said(self, text: str, is_refusal: bool) -> list[Event]:
        if not text:
            return []
        if is_refusal and not self.refuses:
            self.refuses = True
            return [Detail(Channel.TEXT, _REFUSAL_BEGINS), text]
        return [text]


class ReasoningOutput(OutputItem):
    """Thinking: a summary or the reasoning itself, whichever comes first.

    No answer depends on its text, so pieces are taken as they come.
    """

    def __init__(self, item: Json) -> None:
        # The encrypted reasoning of an item that has just begun is only a part.
        super().__init__({**item, "encrypted_content": None})
        self._shown: ThinkingField | None = None
        self._pieces: list[str] = []
        self._length = 0  # of those pieces, which make the latest part
        self._part = 0
        self._parts_shown: set[int] = set()

    @property
    def encrypted(self) -> str | None:
        return string_in(self.item, "encrypted_content")

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        return self._show(_field_of(kind), event.part_index, event.delta or "")

    def end_part(self, kind: str, event: StreamEvent) -> list[Event]:
        return self._show_whole(_field_of(kind), event.part_index, event.whole_text)

    def end(self, item: Json) -> list[Event]:
        stated = msgspec.convert(item, ReasoningItem)
        events: list[Event] = []
        for index, part in enumerate(stated.summary or ()):
            events += self._show_whole("summary", index, part.words)
        for index, part in enumerate(stated.content or ()):
            events += self._show_whole("content", index, part.words)
        super().end(item)
        return [*events, _restatement(Channel.THINKING, item)]

    def memo(self) -> Memo:
        """With nothing stored, a summary alone is of no use to the provider."""
        has_text = self._shown == "content" or self.item.get("content")
        if not (self.encrypted or has_text):
            return Memo()
        left_out = ("type", "status", self._shown)
        item = {k: v for k, v in self.item.items() if v and k not in left_out}
        return Memo(item, self._shown)

    def _show_whole(self, field: ThinkingField, index: int, text: str) -> list[Event]:
        if index == self._part and len(text) > self._length:
            if text.startswith("".join(self._pieces)):
                return self._show(field, index, text[self._length :])
        if index in self._parts_shown:
            return []
        return self._show(field, index, text)

    def _show(self, field: ThinkingField, index: int, text: str) -> list[Event]:
        if not text or self._shown not in (None, field):
            return []
        gap = ""
        if index != self._part:
            self._pieces.clear()
            self._length = 0
            if self._shown:
                gap = _BETWEEN_THOUGHTS
        self._shown, self._part = field, index
        self._parts_shown.add(index)
        self._pieces.append(text)
        self._length += len(text)
        return [Thinking(gap + text)]


class CallOutput(OutputItem):
    """A call of a function, or of a custom tool, whose input is any text."""

    def __init__(self, item: Json) -> None:
        super().__init__(item)
        self.stated = msgspec.convert(item, CallItem)
        self.is_whole = False
        self._spelling = Spelling()
        self._whole = ""  # nothing was passed on, so this counts before the pieces

    @property
    def name(self) -> str:
        if self.kind == _TOOL_SEARCH:
            return "tool_search"
        if not self.stated.name:
            return ""
        return flat_name(self.stated.namespace, self.stated.name)

    @property
    def in_doubt(self) -> bool:
        return self._spelling.in_doubt and not self._whole

    @property
    def arguments(self) -> str:
        text = self._whole or self._spelling.text or _input_of(self.stated)
        if self._is_custom:
            return as_json({"input": text})
        return text

    def _has_ended_whole(self) -> bool:
        """Beyond doubt. A call with no input may be one that the limit cut."""
        if self.is_cut or self.in_doubt or not self.name:
            return False
        if self._is_custom:  # only its status can show that a text is whole
            return self.item.get("status") == "completed"
        return as_object(self.arguments) not in (None, "{}")

    @property
    def _is_custom(self) -> bool:
        return self.kind == "custom_tool_call"

    def so_far(self) -> CutCall | None:
        arguments = self.arguments
        if self._is_custom:
            arguments = arguments.removesuffix('"}')
        return beyond_doubt(CutCall(self.name, arguments))

    def introduce(self, item: Json) -> None:
        self.stated = msgspec.convert(item, CallItem)
        self.item = item

    def doubt(self) -> None:
        self._spelling.in_doubt = True

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        self._spelling.add(event.delta or "")
        return []

    def end_part(self, kind: str, event: StreamEvent) -> list[Event]:
        self._state(event.whole_text)
        return []

    def end(self, item: Json) -> list[Event]:
        self._state(_input_of(msgspec.convert(item, CallItem)))
        super().end({name: value for name, value in item.items() if value != ""})
        self.stated = msgspec.convert(self.item, CallItem)
        self.is_whole = self._has_ended_whole()
        return []

    def _state(self, text: str) -> None:
        """Some servers state an empty input for one that they sent in pieces."""
        is_stand_in = text == "{}" and (self._whole or self._spelling.has_pieces)
        if text and not is_stand_in:
            self._whole = text


_KINDS: dict[str, type[OutputItem]] = {
    "message": MessageOutput,
    "reasoning": ReasoningOutput,
    "function_call": CallOutput,
    "custom_tool_call": CallOutput,
}


def output_for(item: Json) -> OutputItem:
    if item.get("type") == _TOOL_SEARCH and item.get("execution") == "client":
        return CallOutput(item)
    return _KINDS.get(str(item.get("type")), OutputItem)(item)


def text_of(item: Json) -> str:
    """What a whole item adds to the answer."""
    if item.get("type") != "message":
        return ""
    return "".join(part.words for part in msgspec.convert(item, MessageItem).parts)


def string_in(item: Json, name: str) -> str | None:
    value = item.get(name)
    if isinstance(value, str) and value:
        return value
    return None


def _field_of(kind: str) -> ThinkingField:
    if kind == "reasoning_summary_text":
        return "summary"
    return "content"


def _input_of(call: CallItem) -> str:
    if isinstance(call.arguments, dict):
        return as_json(call.arguments)
    return call.arguments or call.input or ""


def _has_news(done: Json, added: Json) -> bool:
    """Whether the finished item says something that no other event has told."""
    known = ("id", "type", "role", "status", "content")
    return any(name not in known and done[name] != added.get(name) for name in done)


def _restatement(channel: Channel, item: Json) -> Detail:
    return Detail(channel, {"type": "response.output_item.done", "item": item})
