"""A Responses request's tools, as plain functions that any upstream can be given."""

from streamkeel.core.failure import Json
from streamkeel.core.prompt import Tool, ToolKind
from streamkeel.protocols.parsing import checked
from streamkeel.protocols.responses import request_fields as fields
from streamkeel.protocols.responses.names import flat_name

TOOL_SEARCH = "tool_search"  # the type of that tool, and its name as a function
_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The raw input."}},
    "required": ["input"],
}
_HOW_TO_CALL = "Give this tool's raw input, whole, as the string argument `input`."


class ToolReader:
    """Gathers the tools from wherever a request gives them, by their flat names.

    Each `Tool.extras` holds the tool's own `name` and `namespace`, to spell its calls.
    """

    def __init__(self) -> None:
        self.clash: str | None = None  # a flat name that two tools share
        self._tools: dict[str, Tool] = {}

    def tools(self) -> list[Tool]:
        tools = list(self._tools.values())
        if not any(tool.type_name == TOOL_SEARCH for tool in tools):
            for tool in tools:  # nothing could ever load it
                tool.deferred = False
        return tools

    def add(self, given: list[Json], where: str, *, loaded: bool = False) -> list[str]:
        """Their names. A search has found those that are `loaded`."""
        names = []
        for index, entry in enumerate(given):
            for tool in _tools_of(entry, f"{where}[{index}]"):
                if loaded:
                    tool.deferred = False
                self._keep(tool)
                names.append(tool.name)
        return names

    def _keep(self, tool: Tool) -> None:
        if old := self._tools.get(tool.name):
            if old.extras.get("name") != tool.extras.get("name"):
                self.clash = tool.name
            if old.deferred:  # it goes last, so that the cached prompt stays as it was
                del self._tools[tool.name]
        self._tools[tool.name] = tool


def _tools_of(given: Json, where: str) -> list[Tool]:
    if given.get("type") != "namespace":
        return [_tool(given, where, None)]
    namespace = checked(given, fields.ToolNamespace, where)
    tools = [
        _tool(entry, f"{where}.tools[{index}]", namespace.name)
        for index, entry in enumerate(namespace.tools)
    ]
    if tools and namespace.description:  # once is enough, as it may be long
        about = f"About the `{namespace.name}` tools: {namespace.description}"
        tools[0].description = f"{tools[0].description}\n\n{about}".lstrip()
    return tools


def _tool(given: Json, where: str, namespace: str | None) -> Tool:
    kind = checked(given, fields.AnyKind, where).type
    extras = {**given, "namespace": namespace}
    tool = Tool(kind, ToolKind.FOREIGN, kind, "", None, None, False, (), (), extras)
    if kind in ("function", "custom"):
        _read_named(tool, checked(given, fields.NamedTool, where), namespace)
    elif kind == TOOL_SEARCH:
        _read_finder(tool, checked(given, fields.ToolFinder, where))
    elif kind.startswith("web_search"):
        _read_searcher(tool, checked(given, fields.WebSearcher, where))
    return tool


def _read_named(tool: Tool, given: fields.NamedTool, namespace: str | None) -> None:
    tool.kind, tool.name = ToolKind.FUNCTION, flat_name(namespace, given.name)
    tool.description, tool.schema = given.description or "", given.parameters
    tool.deferred = bool(given.defer_loading)
    if tool.type_name == "custom":
        tool.description = f"{tool.description}\n\n{_usage(given.format)}".lstrip()
        tool.schema = _ONE_STRING


def _usage(grammar: fields.GrammarFormat | None) -> str:
    if grammar is None or not grammar.definition:
        return _HOW_TO_CALL
    rule = f"That string must fit this {grammar.syntax} grammar:"
    return f"{_HOW_TO_CALL} {rule}\n{grammar.definition}"


def _read_finder(tool: Tool, given: fields.ToolFinder) -> None:
    tool.kind = ToolKind.TOOL_SEARCH
    if given.execution == "client":
        tool.kind = ToolKind.FUNCTION
        tool.description, tool.schema = given.description or "", given.parameters


def _read_searcher(tool: Tool, given: fields.WebSearcher) -> None:
    tool.kind, tool.name = ToolKind.WEB_SEARCH, "web_search"
    if given.filters:
        tool.allowed_domains = given.filters.allowed_domains or ()
        tool.blocked_domains = given.filters.blocked_domains or ()
