"""The fields of a Responses request that we read, and so must check."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamkeel.core.failure import Json

Contents = str | list[Json]
_Name = Annotated[str, Meta(min_length=1)]


class ReasoningOptions(Struct):
    effort: str | None = None


class AnswerFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    schema: Json | None = None


class TextOptions(Struct):
    format: AnswerFormat | None = None


class ChosenTool(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: list["ChosenTool"] = []  # those that are allowed


class ResponseOptions(Struct):
    model: Annotated[str, Meta(min_length=1, max_length=512)]
    input: Contents | None = None
    instructions: str | None = None
    stream: bool | None = None
    background: bool | None = None
    tools: list[Json] | None = None
    tool_choice: Literal["auto", "required", "none"] | ChosenTool | None = None
    parallel_tool_calls: bool | None = None
    max_output_tokens: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    reasoning: ReasoningOptions | None = None
    text: TextOptions | None = None
    temperature: float | None = None
    top_p: float | None = None


class AnyKind(Struct):
    """A tool or a content part."""

    type: str


class GrammarFormat(Struct):
    syntax: str = ""
    definition: str = ""


class NamedTool(Struct):
    name: _Name
    description: str | None = None
    parameters: Json | None = None
    format: GrammarFormat | None = None
    defer_loading: bool | None = None


class ToolNamespace(Struct):
    name: _Name
    tools: list[Json]
    description: str | None = None


class ToolFinder(Struct):
    execution: str | None = None
    description: str | None = None
    parameters: Json | None = None


class DomainFilters(Struct):
    allowed_domains: list[str] | None = None
    blocked_domains: list[str] | None = None


class WebSearcher(Struct):
    filters: DomainFilters | None = None


class GivenItem(Struct):
    type: str | None = None
    id: str | None = None
    call_id: str | None = None


class GivenMessage(Struct):
    role: Literal["user", "assistant", "system", "developer"]
    content: Contents


class GivenAgentMessage(Struct):
    content: Contents


class WordsPart(Struct):
    text: str


class GivenReasoning(Struct):
    summary: list[WordsPart] | None = None
    content: list[WordsPart] | None = None
    encrypted_content: str | None = None


class GivenCall(Struct):
    call_id: str
    name: str
    namespace: str | None = None
    arguments: str | None = None  # a proxy may give the other kind's field as null
    input: str | None = None


class GivenOutput(Struct):
    output: Contents


class GivenTools(Struct):
    tools: list[Json]


class GivenUpdate(Struct):
    reasoning: ReasoningOptions | None = None


class RefusalPart(Struct):
    refusal: str


class AttachedPart(Struct):
    image_url: str | None = None
    file_url: str | None = None
    file_data: str | None = None
    filename: str | None = None
