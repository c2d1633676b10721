"""One output item of each kind, as far as the stream has told of it.

The methods return the events for the client. The decoder sees to their order.
"""

import msgspec

from streamkeel.core.events import Channel, Detail, Event, Thinking
from streamkeel.core.failure import Json
from streamkeel.protocols.responses.memo import Memo, ThinkingField
from streamkeel.protocols.responses.output_items import text_part
from streamkeel.protocols.responses.shapes import (
    MessageItem,
    ReasoningItem,
    StreamEvent,
)
from streamkeel.protocols.responses.spelling import Spelling

_REFUSAL_BEGINS = {
    "type": "response.content_part.added",
    "part": {"type": "refusal", "refusal": ""},
}
_BETWEEN_THOUGHTS = "\n\n"


class OutputItem:
    """An item that we only pass on, and what every other kind has too."""

    def __init__(self, item: Json) -> None:
        self.item = item  # as it was last stated
        self.kind = str(item.get("type"))
        self.is_done = False
        self.reasoning_id: str | None = None  # of the reasoning that led to it
        self.size = 0  # of what is held for it
        self.is_stated = False  # its latest event ended it, or one of its parts

    @property
    def id(self) -> str | None:
        return string_in(self.item, "id")

    @property
    def extras(self) -> Json:
        """For a Responses client's writer."""
        return {"item": self.item, "reasoning_id": self.reasoning_id}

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

    def end_again(self, item: Json) -> list[Event]:
        """Only its words count, which must agree with those that were passed on."""
        return self._said(self.spelling.end(text_of(item)), is_refusal=False)

    def _said(self, text: str, is_refusal: bool) -> list[Event]:
        if not text:
            return []
        if is_refusal and not self.refuses:
            self.refuses = True
            return [Detail(Channel.TEXT, _REFUSAL_BEGINS), text]
        return [text]


class PreambleOutput(OutputItem):
    """A commentary beside a JSON answer. It is no part of that, so it goes on whole."""

    def __init__(self, item: Json) -> None:
        super().__init__(item)
        self._pieces: list[str] = []

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        self._pieces.append(event.delta or "")
        return []

    def end(self, item: Json) -> list[Event]:
        part = text_part(text_of(item) or "".join(self._pieces), [])
        return super().end({**item, "role": "assistant", "content": [part]})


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


def _has_news(done: Json, added: Json) -> bool:
    """Whether the finished item says something that no other event has told."""
    if done.get("phase") == "final_answer":
        return True  # a resume may have joined its text to a commentary
    known = ("id", "type", "role", "status", "content")
    return any(name not in known and done[name] != added.get(name) for name in done)


def _restatement(channel: Channel, item: Json) -> Detail:
    return Detail(channel, {"type": "response.output_item.done", "item": item})
