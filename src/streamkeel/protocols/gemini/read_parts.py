"""One part of a Gemini request, as a part of a `Prompt`."""

import base64
import mimetypes

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Media,
    Part,
    Text,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.gemini import request_shapes as shapes
from streamkeel.protocols.gemini.request_shapes import listed, read, without
from streamkeel.protocols.gemini.signatures import standard_base64
from streamkeel.protocols.translation.conversation import as_json

_SERVER_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
_TEXT_TYPES = ("text/", "application/json")
_FILES_API = "https://generativelanguage.googleapis.com/"


def part_of(given: Json, where: str) -> Part:
    """Without its signature. A call or result that has no id gets an empty one."""
    fields = read(given, shapes.PartFields, where)
    extras = without(given, "thoughtSignature")
    if fields.function_call is not None:
        inside = f"{where}.functionCall"
        call = read(given["functionCall"], shapes.FunctionCallFields, inside)
        return ToolCall(call.id or "", call.name, call.args or {}, extras)
    if fields.function_response is not None:
        return _result(extras, f"{where}.functionResponse")
    if fields.inline_data is not None:
        return _blob(extras, f"{where}.inlineData")
    if fields.file_data is not None:
        return _file(extras, f"{where}.fileData")
    for kind in _SERVER_PARTS:
        if given.get(kind) is not None:
            return Foreign(kind, f"[{kind}: {as_json(given[kind])}]", True, extras)
    others = [name for name, value in extras.items() if value is not None]
    if fields.text is not None or others in ([], ["thought"]):
        return Text(fields.text or "", extras)
    return Foreign(others[0], as_json(extras), False, extras)


def _result(extras: Json, where: str) -> ToolResult:
    given = extras["functionResponse"]
    result = read(given, shapes.FunctionResponseFields, where)
    response = result.response or {}
    parts: list[Part] = [Text(_words_of(response))]
    for index, inner in enumerate(listed(given.get("parts"))):
        inside = f"{where}.parts[{index}]"
        parts.append(part_of(inner, inside))
        if isinstance(parts[-1], ToolCall | ToolResult):
            problem = "a function's call or response cannot be inside a response"
            raise HttpError(400, f"{inside}: {problem}")
    failed = bool(response.get("error")) and "output" not in response
    return ToolResult(parts, extras, call_id=result.id or "", failed=failed)


def _words_of(response: Json) -> str:
    """A lone `output` or `error` is only the wrapper that Google asks for."""
    if list(response) in (["output"], ["error"]):
        [words] = response.values()
        if isinstance(words, str):
            return words
    return as_json(response)


def _blob(extras: Json, where: str) -> Part:
    """A text file becomes text, which every upstream can read."""
    blob = read(extras["inlineData"], shapes.BlobFields, where)
    data = standard_base64(blob.data)
    if not blob.mime_type.startswith(_TEXT_TYPES):
        return Media(blob.mime_type, data, extras=extras)
    try:
        words = base64.b64decode(data).decode("utf-8-sig")
    except ValueError:  # another encoding, which we would only guess at
        return Media(blob.mime_type, data, extras=extras)
    return Document([Text(words)], extras)


def _file(extras: Json, where: str) -> Media:
    file = read(extras["fileData"], shapes.FileDataFields, where)
    address = file.file_uri
    guessed, _ = mimetypes.guess_type("file." + address.rpartition(".")[2][:16])
    mime = file.mime_type or guessed or "application/octet-stream"
    problem = ""
    if address.startswith(_FILES_API) or not address.startswith(("http:", "https:")):
        problem = "it cannot read `fileData` that Google holds; send it as `inlineData`"
    return Media(mime, url=address, untranslatable=problem, extras=extras)
