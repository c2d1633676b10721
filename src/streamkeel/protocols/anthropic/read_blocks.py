"""A Messages request's content blocks and tools, as the prompt's parts and tools."""

import mimetypes

import msgspec
from msgspec import convert

from streamkeel.core import marks
from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Media,
    Part,
    Text,
    Thought,
    Tool,
    ToolCall,
    ToolChange,
    ToolKind,
    ToolResult,
)
from streamkeel.protocols.anthropic import shapes
from streamkeel.protocols.parsing import checked, misfit

_USUAL_TYPES = {"image": "image/jpeg", "document": "application/pdf"}
_SOURCES_OF_TEXT = ("text", "content")
_TELLING_FIELDS = ("name", "title", "source", "input", "content")
_LONGEST_NAME = 64  # of a type, in an error


class BlockReader:
    """Checks each block and makes a part of it, noting what concerns the whole request.

    A block that no upstream would take back is mended on the way, and counted.
    """

    def __init__(self) -> None:
        self.mends = 0
        self.met_cache_mark = False
        self.met_compaction = False

    def parts(
        self, content: shapes.Blocks | None, where: str, *, nested: bool = False
    ) -> list[Part]:
        if isinstance(content, str):
            return [Text(content)]
        parts = []
        for index, block in enumerate(content or ()):
            try:
                part = self._part(block)
            except msgspec.ValidationError as error:
                raise misfit(error, f"{where}[{index}]") from None
            except HttpError as error:  # which names a place within the block
                raise HttpError(400, f"{where}[{index}].{error}") from None
            if nested and isinstance(part, ToolCall | ToolResult):
                problem = f"a `{block['type']}` block cannot be inside another block"
                raise HttpError(400, f"{where}[{index}]: {problem}")
            if block.get("cache_control"):
                self.met_cache_mark = True
            parts.append(part)
        return parts

    def _part(self, block: Json) -> Part:
        match block.get("type"):
            case "text":
                text = convert(block, shapes.TextBlock).text
                return Text(text, block, block.get("cache_control"))
            case "tool_use":
                return self._call(block)
            case "tool_result":
                return self._result(block)
            case "thinking":
                thought = convert(block, shapes.ThinkingBlock)
                return Thought(thought.thinking, thought.signature or "", block)
            case "redacted_thinking":
                return Thought("", str(block.get("data") or ""), block)
            case "image" | "document":
                return self._attachment(block)
            case "tool_reference":
                name = convert(block, shapes.ReferenceBlock).tool_name
                return ToolChange(name, True, True, None, block)
            case "tool_addition" | "tool_removal":
                return _tool_change(block)
            case "compaction":
                self.met_compaction = True
                summary = block.get("content") or "(earlier messages were removed)"
                return Foreign("compaction", str(summary), True, block)
        return self._foreign(convert(block, shapes.AnyBlock).type, block)

    def _call(self, block: Json) -> ToolCall:
        call = convert(block, shapes.CallBlock)
        arguments = block.get("input")
        if not isinstance(arguments, dict):
            self.mends += 1
            arguments = {"input": arguments} if arguments else {}
        return ToolCall(call.id, call.name, arguments, block)

    def _result(self, block: Json) -> ToolResult:
        call_id = convert(block, shapes.ResultBlock).tool_use_id
        parts = self.parts(block.get("content"), "content", nested=True)
        return ToolResult(parts, block, False, call_id, bool(block.get("is_error")))

    def _attachment(self, block: Json) -> Media | Document:
        source = convert(block, shapes.AttachmentBlock).source
        parts = self.parts(
            block["source"].get("content"), "source.content", nested=True
        )
        labels = _labels(block)
        match source.type:
            case "base64":
                return Media(_media_type(block), source.data, "", labels, "", block)
            case "url":
                return Media(_media_type(block), "", source.url, labels, "", block)
            case "text":
                return Document([Text(source.data)], block, labels=labels)
            case "content":
                return Document(parts, block, labels=labels)
        kind = source.type[:_LONGEST_NAME]
        problem = f"it cannot read a `{kind}` source; send the data itself"
        return Media(_media_type(block), "", "", labels, problem, block)

    def _foreign(self, kind: str, block: Json) -> Part:
        if kind == "server_tool_use":
            convert(block, shapes.ServerCallBlock)
        if kind.endswith(("_tool_use", "_tool_result")):
            return self._server_block(kind, block)
        if kind in ("search_result", "fallback"):
            return Foreign(kind, describe(block), True, block)
        source = block.get("source")
        if isinstance(source, dict) and source.get("type") not in _SOURCES_OF_TEXT:
            problem = f"it has no equal of a `{kind[:_LONGEST_NAME]}` block"
            return Media(_media_type(block), "", "", _labels(block), problem, block)
        fields = {k: v for k, v in block.items() if k not in ("type", "cache_control")}
        return Foreign(kind, describe({"type": kind, "content": fields}), False, block)

    def _server_block(self, kind: str, block: Json) -> Part:
        call_id = str(block.get("id") or block.get("tool_use_id"))
        if call_id.startswith(marks.SEARCH_ID_PREFIX):
            self.mends += 1  # our search results lack Anthropic's encrypted fields
            return Text(describe(block))
        if kind.endswith("_tool_use"):
            return Foreign(kind, describe(block), True, block, awaits=call_id)
        return Foreign(kind, describe(block), True, block, answers=call_id)


def tool_of(fields: shapes.ToolFields, given: Json) -> Tool:
    type_name = fields.type or "custom"
    if type_name == "custom" and fields.name:
        kind = ToolKind.FUNCTION
    elif type_name.startswith("web_search_"):
        kind = ToolKind.WEB_SEARCH
    elif type_name.startswith("tool_search_tool"):
        kind = ToolKind.TOOL_SEARCH
    else:
        kind = ToolKind.FOREIGN
    return Tool(
        name=fields.name,
        kind=kind,
        type_name=type_name,
        description=fields.description or "",
        schema=fields.input_schema,
        examples=given.get("input_examples"),
        deferred=bool(fields.defer_loading),
        allowed_domains=fields.allowed_domains or (),
        blocked_domains=fields.blocked_domains or (),
        extras=given,
    )


def describe(block: Json) -> str:
    """A block as text, for an upstream that cannot take it as it is."""
    shown = {name: block[name] for name in _TELLING_FIELDS if name in block}
    return f"[{block['type']}: {msgspec.json.encode(_readable(shown)).decode()}]"


def _readable(value: object) -> object:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if isinstance(value, dict):
        names = (name for name in value if not name.startswith("encrypted_"))
        return {name: _readable(value[name]) for name in names}
    return value


def _tool_change(block: Json) -> ToolChange:
    reference = convert(block, shapes.ToolChangeBlock).tool
    offered = block["type"] == "tool_addition"
    if "definition" not in reference:
        return ToolChange(str(reference.get("name")), offered, False, None, block)
    given = reference["definition"]
    tool = tool_of(checked(given, shapes.ToolFields, "tool.definition"), given)
    return ToolChange(tool.name, offered, False, tool, block)


def _labels(block: Json) -> list[str]:
    return [str(block[label]) for label in ("title", "context") if block.get(label)]


def _media_type(block: Json) -> str:
    source, kind = block["source"], block["type"]
    if stated := source.get("media_type"):
        return str(stated)
    address = str(source.get("url", "")).partition("?")[0]
    guessed, _ = mimetypes.guess_type(address)
    if kind == "image" and not str(guessed).startswith("image/"):
        guessed = None  # an address such as "chart.html" may serve an image
    return guessed or _USUAL_TYPES.get(kind, "application/octet-stream")
