"""A Responses request's flat list of items, as the messages that the core expects.

A reply's items make one message, and so do the outputs that answer it. A message's
`extras` hold its `items`, and a part's hold its `item`, for a native route.
"""

import sys

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.json_body import decode
from streamkeel.protocols.parsing import checked
from streamkeel.protocols.responses import request_fields as fields
from streamkeel.protocols.responses.names import flat_name
from streamkeel.protocols.responses.read_parts import in_words, parts_of
from streamkeel.protocols.responses.read_tools import TOOL_SEARCH, ToolReader

_ROLES = {"user": Role.USER, "assistant": Role.MODEL}
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_NOTES = ("current_time_reminder", "reasoning_deadline")
_UNSIGNED = "unsigned"  # not our mark, so its own protocol keeps it and no other does


def kind_of(item: Json) -> str:
    """Messages and references may leave their type out."""
    if kind := item.get("type"):
        return str(kind)
    return "item_reference" if item.keys() <= {"id", "type"} else "message"


def count_leading(items: list[Json]) -> int:
    """How many items come before the conversation, and so are its system prompt."""
    for count, item in enumerate(items):
        is_instruction = item.get("role") in ("system", "developer")
        if not is_instruction or kind_of(item) not in ("message", "additional_tools"):
            return count
    return len(items)


class ItemReader:
    """Checks each item and makes parts of it, noting what concerns the whole request.

    With `stored` history, an output may answer a call that only the upstream has.
    """

    def __init__(self, tools: ToolReader, room: int, *, stored: bool) -> None:
        self.system: list[Part] = []
        self.messages: list[Message] = []
        self.effort: str | None = None  # an update's, which holds over the request's
        self.size = 0  # of the memory that the calls' decoded arguments take
        self._tools = tools
        self._room = room
        self._stored = stored
        self._called: set[str] = set()  # the ids of all calls
        self._awaited: set[str] = set()  # and of the latest reply's, until answered

    def read(self, items: list[Json]) -> None:
        leading = count_leading(items)
        for index, item in enumerate(items):
            role, parts = self._item(item, f"input[{index}]")
            if index < leading:
                self.system += parts
            else:
                self._add(role, parts, item)

    def _add(self, role: Role, parts: list[Part], item: Json) -> None:
        if not self._continues(role, item):
            self.messages.append(Message([], {"items": []}, role=role))
            if role is Role.MODEL:
                self._awaited.clear()
        self._awaited.update(part.id for part in parts if isinstance(part, ToolCall))
        self.messages[-1].parts += parts
        self.messages[-1].extras["items"].append(item)

    def _continues(self, role: Role, item: Json) -> bool:
        if not self.messages or self.messages[-1].role is not role:
            return False
        before = self.messages[-1].extras["items"][-1]
        return role is Role.MODEL or (_is_output(before) and _is_output(item))

    def _item(self, item: Json, where: str) -> tuple[Role, list[Part]]:
        call_id = checked(item, fields.GivenItem, where).call_id
        kind = kind_of(item)
        if kind == "message":
            message = checked(item, fields.GivenMessage, where)
            parts = parts_of(message.content, f"{where}.content", item)
            return _ROLES.get(message.role, Role.SYSTEM), parts
        if kind == "agent_message":
            content = checked(item, fields.GivenAgentMessage, where).content
            return Role.USER, parts_of(content, f"{where}.content", item)
        if kind == "reasoning":
            return Role.MODEL, [_thought(item, where)]
        if kind in ("function_call", "custom_tool_call"):
            return Role.MODEL, [self._call(item, where)]
        if kind == "tool_search_call" and call_id and _is_clients(item):
            return Role.MODEL, [self._search_call(item)]
        if kind in _OUTPUTS:
            output = checked(item, fields.GivenOutput, where).output
            parts = parts_of(output, f"{where}.output", None)
            return Role.USER, [self._result(item, call_id, parts)]
        if kind == "tool_search_output":
            return self._found_tools(item, call_id, where)
        if kind == "additional_tools":
            given = checked(item, fields.GivenTools, where).tools
            self._tools.add(given, f"{where}.tools")
            return Role.SYSTEM, []
        if kind == "configuration_update":
            return Role.SYSTEM, self._update(item, where)
        return self._foreign(kind, item)

    def _foreign(self, kind: str, item: Json) -> tuple[Role, list[Part]]:
        """The use of a provider's own tool can be told in words; little else can."""
        is_call = kind.endswith("_call")
        known = is_call or kind.endswith("_call_output") or kind in _NOTES
        part = Foreign(kind, in_words(item), known, {"item": item})
        if is_call or (not known and self._is_within_reply(item)):
            return Role.MODEL, [part]
        return Role.USER, [part]

    def _is_within_reply(self, item: Json) -> bool:
        """Reasoning leads to the next item, and a call's output is still to come."""
        if not self._continues(Role.MODEL, item) or _is_output(item):
            return False
        before = self.messages[-1].extras["items"][-1]
        return kind_of(before) == "reasoning" or bool(self._awaited)

    def _call(self, item: Json, where: str) -> ToolCall:
        call = checked(item, fields.GivenCall, where)
        arguments = {"input": call.input or ""}
        if item["type"] == "function_call":
            arguments = self._arguments(call.arguments or "")
        return self._made(item, flat_name(call.namespace, call.name), arguments)

    def _made(self, item: Json, name: str, arguments: Json) -> ToolCall:
        self._called.add(item["call_id"])
        return ToolCall(item["call_id"], name, arguments, {"item": item})

    def _arguments(self, text: str) -> Json:
        """A history may hold a call that a model botched."""
        try:
            value, size = decode(text.encode() or b"{}", self._room - self.size)
        except HttpError:
            return {"input": text}
        self.size += size
        return value if isinstance(value, dict) else {"input": text}

    def _search_call(self, item: Json) -> ToolCall:
        arguments = item.get("arguments")
        if not isinstance(arguments, dict):
            arguments = {"input": arguments}
        return self._made(item, TOOL_SEARCH, arguments)

    def _result(self, item: Json, call_id: str | None, parts: list[Part]) -> Part:
        """A late or further output, or one that names no call, needs no repair."""
        is_awaited = call_id in self._awaited
        is_orphan = call_id not in self._called and not self._stored
        if call_id and (is_awaited or is_orphan):
            self._awaited.discard(call_id)
            return ToolResult(parts, {"item": item}, call_id=call_id)
        return Document(parts, {"item": item}, labels=["Output of a tool:"])

    def _found_tools(
        self, item: Json, call_id: str | None, where: str
    ) -> tuple[Role, list[Part]]:
        given = checked(item, fields.GivenTools, where).tools
        names = self._tools.add(given, f"{where}.tools", loaded=True)
        words = f"Tools that are now available: {', '.join(names) or 'none'}."
        if call_id and _is_clients(item):
            return Role.USER, [self._result(item, call_id, [Text(words)])]
        return Role.MODEL, [Foreign(item["type"], words, True, {"item": item})]

    def _update(self, item: Json, where: str) -> list[Part]:
        reasoning = checked(item, fields.GivenUpdate, where).reasoning
        if reasoning and reasoning.effort:
            self.effort = reasoning.effort
        if item.get("tools") or item.get("text"):
            return [Foreign(item["type"], in_words(item), False, {"item": item})]
        return []


def can_come_back(item: Json) -> bool:
    """Or the client's every later request would be refused for this output item."""
    try:
        ItemReader(ToolReader(), sys.maxsize, stored=False).read([item])
    except (HttpError, RecursionError):
        return False
    return kind_of(item) != "item_reference"  # it could get an id of our making


def _thought(item: Json, where: str) -> Thought:
    reasoning = checked(item, fields.GivenReasoning, where)
    pieces = reasoning.summary or reasoning.content or ()
    text = "\n\n".join(piece.text for piece in pieces)
    return Thought(text, reasoning.encrypted_content or _UNSIGNED, {"item": item})


def _is_clients(search_item: Json) -> bool:
    return search_item.get("execution") != "server"


def _is_output(item: Json) -> bool:
    return kind_of(item).endswith("_output")
