"""A Gemini request's `tools` and `toolConfig`."""

from collections.abc import Iterator, Sequence

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Tool, ToolChoice, ToolKind, ToolMode
from streamkeel.protocols.gemini import request_shapes as shapes
from streamkeel.protocols.gemini.google_schema import json_schema
from streamkeel.protocols.gemini.request_shapes import listed, read

_MODES = {
    "MODE_UNSPECIFIED": ToolMode.AUTO,
    "AUTO": ToolMode.AUTO,
    "VALIDATED": ToolMode.AUTO,
    "ANY": ToolMode.ANY,
    "NONE": ToolMode.NONE,
}
_SEARCHES = ("googleSearch", "googleSearchRetrieval")
_CALLING = "toolConfig.functionCallingConfig"


def tools_of(body: Json) -> tuple[list[Tool], ToolChoice]:
    """Only the tools that the model is allowed to call."""
    tools: list[Tool] = []
    for index, group in enumerate(listed(body.get("tools"))):
        tools += _group(group, f"tools[{index}]")
    config = body.get("toolConfig") or {}
    read(config, shapes.ToolConfigFields, "toolConfig")
    calling = read(config.get("functionCallingConfig"), shapes.CallingFields, _CALLING)
    mode = _MODES.get((calling.mode or "AUTO").upper())
    if mode is None:
        raise HttpError(400, f"{_CALLING}.mode must be one of {', '.join(_MODES)}")
    allowed = set(calling.allowed_function_names or ())
    if not allowed:
        return tools, ToolChoice(mode)
    if mode is ToolMode.ANY and len(allowed) == 1:
        return tools, ToolChoice(ToolMode.NAMED, allowed.pop())
    kept = [t for t in tools if t.kind is not ToolKind.FUNCTION or t.name in allowed]
    return kept, ToolChoice(mode)


def _group(group: Json, where: str) -> Iterator[Tool]:
    read(group, shapes.ToolGroupFields, where)
    for kind, value in group.items():
        if value is None:
            continue
        if kind == "functionDeclarations":
            for index, declaration in enumerate(listed(value)):
                yield _function(declaration, f"{where}.{kind}[{index}]")
        elif kind in _SEARCHES:
            search = read(value, shapes.GoogleSearchFields, f"{where}.{kind}")
            blocked = search.exclude_domains or ()
            yield _tool("web_search", ToolKind.WEB_SEARCH, kind, blocked=blocked)
        else:
            yield _tool(kind, ToolKind.FOREIGN, kind)


def _function(declaration: Json, where: str) -> Tool:
    fields = read(declaration, shapes.DeclarationFields, where)
    tool = _tool(fields.name, ToolKind.FUNCTION, "function")
    tool.description = fields.description or ""
    given = fields.parameters_json_schema or fields.parameters
    tool.schema = json_schema(given or {"type": "object", "properties": {}})
    return tool


def _tool(
    name: str, kind: ToolKind, type_name: str, blocked: Sequence[str] = ()
) -> Tool:
    return Tool(
        name=name,
        kind=kind,
        type_name=type_name,
        description="",
        schema=None,
        examples=None,
        deferred=False,
        allowed_domains=(),
        blocked_domains=blocked,
        extras={},
    )
