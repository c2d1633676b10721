"""A chat completions reply's reasoning, which must go back in the form that it came."""

from itertools import groupby

import msgspec

from streamkeel.core import marks
from streamkeel.core.events import Event, Signed, Thinking
from streamkeel.core.failure import Json
from streamkeel.protocols.openai.messages import Reasoning
from streamkeel.protocols.openai.shapes import Delta

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
# In place of a signature, for reasoning that a client has in the provider's own fields.
PROVIDERS_OWN = "own"
# The details that come in pieces, and the field that holds the piece.
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Signer:
    """Notes how the reasoning since the last signature came, and signs it with that."""

    def __init__(self, origin: str) -> None:
        self.unsigned: Reasoning | None = None
        self._origin = origin

    def from_fields(self, delta: Delta) -> list[Event]:
        events: list[Event] = []
        text = delta.reasoning_content or delta.reasoning
        if text:
            events += self._switch(tagged=False)
            if delta.reasoning_content:
                self._begun().field = "reasoning_content"
            else:
                self._begun().field = "reasoning"
            events.append(Thinking(text))
        for detail in delta.reasoning_details or ():
            piece = text_of_detail(detail)
            if piece and not text:
                events += self._switch(tagged=False)
                events.append(Thinking(piece))
            self._begun().details.append(detail)
        return events

    def from_tags(self, gap: str = "") -> list[Event]:
        events = self._switch(tagged=True)
        reasoning = self._begun()
        reasoning.field, reasoning.gap = "think", gap
        return events

    def keep_call_extras(self, extras: list[Json | None]) -> None:
        if any(extras):
            self._begun().call_extras = extras

    def sign(self) -> list[Event]:
        reasoning, self.unsigned = self.unsigned, None
        if reasoning is None:
            return []
        reasoning.details = joined_details(reasoning.details)
        return [
            Signed(marks.sign(self._origin, msgspec.json.encode(reasoning).decode()))
        ]

    def _switch(self, *, tagged: bool) -> list[Event]:
        """Thinking from tags and from a field go back apart, so are signed apart."""
        if self.unsigned is None or self.unsigned.field is None:
            return []
        was_tagged = self.unsigned.field == "think"
        return self.sign() if was_tagged != tagged else []

    def _begun(self) -> Reasoning:
        if self.unsigned is None:
            self.unsigned = Reasoning()
        return self.unsigned


def text_of_detail(detail: Json) -> str:
    return str(detail.get(_text_field(detail)) or "")


def _text_field(detail: Json) -> str:
    return _DETAIL_TEXTS.get(str(detail.get("type")), "")


def joined_details(details: list[Json]) -> list[Json]:
    """The details as a reply that is not streamed has them, each in one piece."""
    joined: list[Json] = []
    for _, run in groupby(details, lambda d: (d.get("type"), d.get("index"))):
        pieces = list(run)
        field = _text_field(pieces[0])
        if not field or len(pieces) == 1:
            joined += pieces
            continue
        whole = dict(pieces[0])
        for piece in pieces:
            whole.update({key: value for key, value in piece.items() if value})
        whole[field] = "".join(str(piece.get(field) or "") for piece in pieces)
        joined.append(whole)
    return joined
