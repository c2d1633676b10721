"""The fields of a Gemini request that we read, and so must check.

Google takes each name in camelCase or in snake_case, and one item for a list of them.
"""

from functools import cache
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from streamkeel.core.failure import HttpError, Json

Objects = list[Json] | Json | None
_StopSequence = Annotated[str, Meta(max_length=256)]


class _Fields(Struct, rename="camel"):
    pass


class GenerateFields(_Fields):
    contents: Objects = None
    system_instruction: Json | str | None = None
    tools: Objects = None
    tool_config: Json | None = None
    generation_config: Json | None = None
    cached_content: str | None = None
    continuation_token: str | None = None
    generate_content_request: Json | None = None  # around a request to be counted


class ContentFields(_Fields):
    role: str | None = None
    parts: Objects = None


class PartFields(_Fields):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: Json | None = None
    function_response: Json | None = None
    inline_data: Json | None = None
    file_data: Json | None = None
    # These are only respelled. They come back as an upstream wrote them.
    executable_code: object = None
    code_execution_result: object = None
    tool_call: object = None
    tool_response: object = None


class FunctionCallFields(_Fields):
    name: str
    id: str | None = None
    args: Json | None = None


class FunctionResponseFields(_Fields):
    name: str = ""
    id: str | None = None
    response: Json | None = None
    parts: Objects = None


class BlobFields(_Fields):
    mime_type: str
    data: str


class FileDataFields(_Fields):
    file_uri: str
    mime_type: str | None = None


class ToolGroupFields(_Fields):
    function_declarations: Objects = None
    google_search: Json | None = None
    google_search_retrieval: Json | None = None


class GoogleSearchFields(_Fields):
    exclude_domains: list[str] | None = None


class DeclarationFields(_Fields):
    name: Annotated[str, Meta(min_length=1)]
    description: str | None = None
    parameters: Json | None = None
    parameters_json_schema: Json | None = None


class ToolConfigFields(_Fields):
    function_calling_config: Json | None = None


class CallingFields(_Fields):
    mode: str | None = None
    allowed_function_names: list[str] | None = None
    stream_function_call_arguments: bool | None = None


class GenerationFields(_Fields):
    max_output_tokens: Annotated[int, Meta(ge=0, le=2**31)] | None = None
    stop_sequences: Annotated[list[_StopSequence], Meta(max_length=256)] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: Annotated[float, Meta(ge=0, le=2**31)] | None = None  # SDKs write 40.0
    candidate_count: int | None = None
    response_mime_type: str | None = None
    response_schema: Json | None = None
    response_json_schema: Json | None = None
    response_format: Objects = None
    response_modalities: list[str] | None = None
    response_logprobs: bool | None = None
    thinking_config: Json | None = None


class ThinkingConfigFields(_Fields):
    include_thoughts: bool | None = None
    thinking_budget: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    thinking_level: str | None = None


T = TypeVar("T", bound=_Fields)


def read(given: Json | None, shape: type[T], where: str) -> T:
    """It also respells `given` in place, so that each field we know has one name."""
    if given is None:
        given = {}
    for snake, camel in _spellings(shape):
        if snake in given:
            value = given.pop(snake)
            if given.get(camel) is None:
                given[camel] = value
    try:
        return msgspec.convert(given, shape, strict=False)  # a number may be a string
    except msgspec.ValidationError as error:
        problem = f"{where}: {error}".removeprefix(": ").replace("`$.", "`")
        raise HttpError(400, problem) from None


def thinking_config(body: Json) -> ThinkingConfigFields:
    """Of a body whose `generationConfig` has been read."""
    given = (body.get("generationConfig") or {}).get("thinkingConfig")
    return read(given, ThinkingConfigFields, "generationConfig.thinkingConfig")


def listed(given: object) -> list[Json]:
    """The very objects of a field that `read` has checked as `Objects`."""
    if isinstance(given, list):
        return given
    if isinstance(given, dict):
        return [given]
    return []


def without(given: Json, *names: str) -> Json:
    return {name: value for name, value in given.items() if name not in names}


@cache
def _spellings(shape: type[_Fields]) -> list[tuple[str, str]]:
    pairs = zip(shape.__struct_fields__, shape.__struct_encode_fields__, strict=True)
    return [(snake, camel) for snake, camel in pairs if snake != camel]
