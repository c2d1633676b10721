"""The fields of a Messages request that we read, and so must check."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamkeel.core.failure import Json

Blocks = str | list[Json]
_StopSequence = Annotated[str, Meta(max_length=256)]


class ThinkingField(Struct):
    type: str
    budget_tokens: int | None = None


class FormatField(Struct):
    schema: Json


class OutputField(Struct):
    effort: str | None = None
    format: FormatField | None = None


class ChoiceField(Struct):
    type: str
    name: str | None = None
    disable_parallel_tool_use: bool | None = None


class ToolFields(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: Json | None = None
    defer_loading: bool | None = None
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class MessageFields(Struct):
    role: Literal["user", "assistant", "system"]
    content: Blocks = ""
    output_config: OutputField | None = None


class RequestFields(Struct):
    """`max_tokens` is absent only when tokens are counted."""

    model: Annotated[str, Meta(min_length=1, max_length=512)]
    messages: Annotated[list[MessageFields], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=0, le=2**31)] = 0
    stream: bool | None = None
    system: Blocks | None = None
    tools: list[ToolFields] | None = None
    tool_choice: ChoiceField | None = None
    thinking: ThinkingField | None = None
    output_config: OutputField | None = None
    output_format: FormatField | None = None
    stop_sequences: Annotated[list[_StopSequence], Meta(max_length=256)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None


class AnyBlock(Struct):
    type: str


class TextBlock(Struct):
    text: str


class ThinkingBlock(Struct):
    thinking: str = ""
    signature: str | None = None


class CallBlock(Struct):
    id: str
    name: str


class ServerCallBlock(Struct):
    id: str


class ResultBlock(Struct):
    tool_use_id: str
    content: Blocks | None = None


class ReferenceBlock(Struct):
    tool_name: str


class ToolChangeBlock(Struct):
    tool: Json


class SourceField(Struct):
    type: str
    media_type: str = ""
    data: str = ""
    url: str = ""
    content: Blocks = ""


class AttachmentBlock(Struct):
    source: SourceField
