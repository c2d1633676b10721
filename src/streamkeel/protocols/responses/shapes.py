"""The parts of a Responses stream that we read. Servers leave out nearly any field."""

from typing import Annotated

from msgspec import Meta, Struct

from streamkeel.core.failure import Json

# The events that end a stream, and the status that each stands for.
ENDINGS = {
    "response.completed": "completed",
    "response.done": "completed",  # OpenRouter's
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "response.cancelled": "cancelled",
}
KEEPALIVES = ("keepalive", "ping")

# A client may get it as the name of a frame.
TypeName = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.:-]+\Z")]


class UnknownEvent(Struct):
    type: TypeName
    output_index: int | None = None
    item_id: str | None = None


class AnyItem(Struct):
    type: TypeName
    id: str | None = None
    call_id: str | None = None


class StreamEvent(Struct):
    """The fields of all the events that speak of one output item."""

    output_index: int | None = None
    item_id: str | None = None
    content_index: int | None = None
    summary_index: int | None = None
    delta: str | None = None
    item: Json | None = None
    # A `.done` event has one of these.
    text: str | None = None
    refusal: str | None = None
    arguments: str | None = None
    input: str | None = None

    @property
    def part_index(self) -> int:
        return self.summary_index or self.content_index or 0

    @property
    def whole_text(self) -> str:
        return self.text or self.refusal or self.arguments or self.input or ""


class ItemPart(Struct):
    type: str | None = None
    text: str | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None

    @property
    def words(self) -> str:
        return self.text or self.refusal or ""


class MessageItem(Struct):
    content: list[ItemPart] | str | None = None
    phase: str | None = None

    @property
    def parts(self) -> list[ItemPart]:
        if isinstance(self.content, str):
            return [ItemPart(text=self.content)]
        return self.content or []


class ReasoningItem(Struct):
    summary: list[ItemPart] | None = None
    content: list[ItemPart] | None = None
    encrypted_content: str | None = None


class CallItem(Struct):
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: str | Json | None = None
    input: str | None = None  # a custom tool's


class SearchSource(Struct):
    url: str | None = None
    title: str | None = None


class SearchAction(Struct):
    query: str | None = None
    queries: list[str] | None = None
    sources: list[SearchSource] | None = None
    url: str | None = None  # of a page that it opened


class SearchItem(Struct):
    action: SearchAction | None = None


class Incompleteness(Struct):
    reason: str | None = None


class ResponseState(Struct):
    """The response as a whole, which the last event repeats."""

    status: str | None = None
    output: list[Json] | None = None
    error: object = None
    incomplete_details: Incompleteness | None = None
