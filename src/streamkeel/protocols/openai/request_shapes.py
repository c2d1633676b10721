"""The fields of a chat completions request that we read, and so must check."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamkeel.core.failure import Json

_Limit = Annotated[int, Meta(ge=1, le=2**31)]
_Stop = Annotated[str, Meta(max_length=256)]
_Name = Annotated[str, Meta(min_length=1)]


class NamedFunction(Struct):
    """A function as a tool declares it, or as `tool_choice` names it."""

    name: _Name
    description: str | None = None
    parameters: Json | None = None


class ChatTool(Struct):
    """An item of `tools`. `tool_choice` has the same shape."""

    type: str = "function"
    function: NamedFunction | None = None
    allowed_tools: "AllowedTools | None" = None


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[ChatTool]


class CalledFunction(Struct):
    name: _Name
    arguments: str | Json | None = None


class ReplayedCall(Struct):
    id: str
    function: CalledFunction


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    refusal: str | None = None
    tool_calls: list[ReplayedCall] | None = None
    tool_call_id: str | None = None


class NamedSchema(Struct):
    schema: Json | None = None


class ResponseFormat(Struct):
    type: str
    json_schema: NamedSchema | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class RouterReasoning(Struct):
    """OpenRouter's form, which many tools send."""

    effort: str | None = None
    max_tokens: int | None = None
    enabled: bool | None = None
    exclude: bool | None = None


class ChatRequest(Struct):
    model: Annotated[str, Meta(min_length=1, max_length=512)]
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: Annotated[int, Meta(ge=-1, le=2**31)] | None = None  # -1 means none
    max_completion_tokens: _Limit | None = None
    tools: list[ChatTool] | None = None
    tool_choice: Literal["auto", "none", "required", "any"] | ChatTool | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    reasoning_effort: str | None = None
    reasoning: RouterReasoning | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=256)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    n: Annotated[int, Meta(ge=1)] | None = None
    modalities: list[str] | None = None


class ImageAddress(Struct):
    url: str


class FileField(Struct):
    file_data: str | None = None
    filename: str | None = None


class ChatPart(Struct):
    """An item of a message's `content`."""

    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | ImageAddress | None = None
    file: FileField | None = None
