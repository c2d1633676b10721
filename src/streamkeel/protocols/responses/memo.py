"""What a provider needs to get a reply back as it wrote it. It rides in a signature."""

from typing import Literal

import msgspec
from msgspec import Struct

from streamkeel.core import marks
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Thought

ThinkingField = Literal["summary", "content"]
_PART_TYPES = {"summary": "summary_text", "content": "reasoning_text"}


class Memo(Struct, omit_defaults=True):
    """A reasoning item, and how the item after it began. Transcripts hold these.

    OpenAI takes reasoning back only with the id of the item that followed it.
    """

    item: Json | None = None  # without the text that the client was shown
    shown: ThinkingField | None = None  # where that text belongs
    message_id: str | None = None
    call_item_id: str | None = None
    phase: str | None = None  # of the message

    def signature(self, origin: str) -> str:
        if self.item is None and self.phase is None:
            return marks.OURS
        return marks.sign(origin, msgspec.json.encode(self).decode())

    def reasoning_item(self, text: str) -> Json | None:
        if self.item is None:
            return None
        item = {"type": "reasoning", "summary": [], **self.item}
        if self.shown and text:
            item[self.shown] = [{"type": _PART_TYPES[self.shown], "text": text}]
        return item


def memo_of(thought: Thought) -> Memo:
    """An empty one, if the signature holds none."""
    _, payload = marks.read_signature(thought.signature)
    try:
        return msgspec.json.decode(payload, type=Memo)
    except (msgspec.DecodeError, RecursionError):
        return Memo()
