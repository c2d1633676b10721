"""An output item that calls one of the client's tools. It is held until it is whole."""

import msgspec

from streamkeel.core.events import CutCall, Event
from streamkeel.core.failure import Json
from streamkeel.protocols.arguments import as_object
from streamkeel.protocols.cut_calls import beyond_doubt
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.responses.names import flat_name
from streamkeel.protocols.responses.outputs import OutputItem
from streamkeel.protocols.responses.shapes import CallItem, StreamEvent
from streamkeel.protocols.responses.spelling import Spelling
from streamkeel.protocols.translation.conversation import as_json

_TOOL_SEARCH = "tool_search_call"


def is_clients_call(item: Json) -> bool:
    if item.get("type") == _TOOL_SEARCH:
        return item.get("execution") == "client"
    return item.get("type") in ("function_call", "custom_tool_call")


def is_built_in_call(item: Json) -> bool:
    """Of one of the provider's own tools, which runs on the client's machine."""
    if item.get("type") == "shell_call":
        return "container" not in str(object_in(item, "environment").get("type"))
    if item.get("type") == _TOOL_SEARCH:
        return item.get("execution") != "server"
    return item.get("type") in ("apply_patch_call", "local_shell_call", "computer_call")


class CallOutput(OutputItem):
    """A call of a function, or of a custom tool, whose input is any text."""

    def __init__(self, item: Json) -> None:
        super().__init__(item)
        self.stated = msgspec.convert(item, CallItem)
        self.is_whole = False
        self._spelling = Spelling()
        self._whole = ""  # nothing was passed on, so this counts before the pieces

    @property
    def name(self) -> str:
        if self.kind == _TOOL_SEARCH:
            return "tool_search"
        if not self.stated.name:
            return ""
        return flat_name(self.stated.namespace, self.stated.name)

    @property
    def in_doubt(self) -> bool:
        return self._spelling.in_doubt and not self._whole

    @property
    def arguments(self) -> str:
        text = self._whole or self._spelling.text or _input_of(self.stated)
        if self._is_custom:
            return as_json({"input": text})
        return text

    def may_be_unfinished(self, *, server_ends_items: bool) -> bool:
        """In a response that claims to be complete. Only JSON shows its own end."""
        if self.is_stated:
            return False
        if self._is_custom:
            return True
        return server_ends_items and as_object(self.arguments or "{}") == "{}"

    def _has_ended_whole(self) -> bool:
        """Beyond doubt. A call with no input may be one that the limit cut."""
        if self.is_cut or self.in_doubt or not self.name:
            return False
        if self._is_custom:  # only its status can show that a text is whole
            return self.item.get("status") == "completed"
        return as_object(self.arguments) not in (None, "{}")

    @property
    def _is_custom(self) -> bool:
        return self.kind == "custom_tool_call"

    def so_far(self) -> CutCall | None:
        arguments = self.arguments
        if self._is_custom:
            arguments = arguments.removesuffix('"}')
        return beyond_doubt(CutCall(self.name, arguments))

    def introduce(self, item: Json) -> None:
        self.stated = msgspec.convert(item, CallItem)
        self.item = item

    def doubt(self) -> None:
        self._spelling.in_doubt = True

    def add(self, kind: str, event: StreamEvent) -> list[Event]:
        self._spelling.add(event.delta or "")
        return []

    def end_part(self, kind: str, event: StreamEvent) -> list[Event]:
        self._state(event.whole_text)
        return []

    def end(self, item: Json) -> list[Event]:
        self._state(_input_of(msgspec.convert(item, CallItem)))
        super().end({name: value for name, value in item.items() if value != ""})
        self.stated = msgspec.convert(self.item, CallItem)
        self.is_whole = self._has_ended_whole()
        return []

    def _state(self, text: str) -> None:
        """Some servers state an empty input for one that they sent in pieces."""
        is_stand_in = text == "{}" and (self._whole or self._spelling.has_pieces)
        if text and not is_stand_in:
            self._whole = text


def _input_of(call: CallItem) -> str:
    if isinstance(call.arguments, dict):
        return as_json(call.arguments)
    return call.arguments or call.input or ""
