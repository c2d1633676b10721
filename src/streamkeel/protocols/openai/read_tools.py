"""The tools of a chat completions request, and its choice among them."""

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Tool, ToolChoice, ToolKind, ToolMode
from streamkeel.protocols.openai.request_shapes import (
    AllowedTools,
    ChatRequest,
    ChatTool,
)

_MODES = {"required": ToolMode.ANY, "any": ToolMode.ANY, "none": ToolMode.NONE}


def tools_of(fields: ChatRequest, body: Json) -> list[Tool]:
    """Those that the model may use."""
    tools = [
        _declared(tool, body["tools"][index], f"tools[{index}]")
        for index, tool in enumerate(fields.tools or ())
    ]
    if allowed := _allowed(fields):
        names = {tool.function.name for tool in allowed.tools if tool.function}
        tools = [tool for tool in tools if tool.name in names]
    if body.get("web_search_options") is not None:
        tools.append(_tool("web_search", ToolKind.WEB_SEARCH, "web_search_options", {}))
    return tools


def choice_of(fields: ChatRequest) -> ToolChoice:
    given, one_call = fields.tool_choice, fields.parallel_tool_calls is False
    if allowed := _allowed(fields):
        given = allowed.mode
    if not isinstance(given, ChatTool):
        return ToolChoice(_MODES.get(given or "", ToolMode.AUTO), None, one_call)
    if given.function is None:
        raise HttpError(400, "tool_choice: Object missing required field `function`")
    return ToolChoice(ToolMode.NAMED, given.function.name, one_call)


def _allowed(fields: ChatRequest) -> AllowedTools | None:
    if isinstance(fields.tool_choice, ChatTool):
        return fields.tool_choice.allowed_tools
    return None


def _declared(fields: ChatTool, given: Json, where: str) -> Tool:
    if fields.type == "custom":
        problem = "a `custom` tool is not supported here; use /v1/responses"
        raise HttpError(400, f"streamkeel: {where}: {problem}")
    if fields.type != "function":
        return _tool(fields.type, ToolKind.FOREIGN, fields.type, given)
    if fields.function is None:
        raise HttpError(400, f"{where}: Object missing required field `function`")
    tool = _tool(fields.function.name, ToolKind.FUNCTION, fields.type, given)
    tool.description = fields.function.description or ""
    tool.schema = fields.function.parameters or {"type": "object", "properties": {}}
    return tool


def _tool(name: str, kind: ToolKind, type_name: str, given: Json) -> Tool:
    return Tool(
        name,
        kind,
        type_name,
        description="",
        schema=None,
        examples=None,
        deferred=False,
        allowed_domains=(),
        blocked_domains=(),
        extras=given,
    )
