"""The blocks of an Anthropic stream that are held until they are whole."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec import Struct

from streamkeel.core import marks
from streamkeel.core.events import CutCall, Sealed, Whole, WholeCall
from streamkeel.core.failure import Cause, Failure, HttpError, Json
from streamkeel.protocols.anthropic.collector import gathered
from streamkeel.protocols.anthropic.pieces import sealed
from streamkeel.protocols.anthropic.read_blocks import BlockReader
from streamkeel.protocols.arguments import Repeats, as_object, is_blank

T = TypeVar("T")
CallLabel = tuple[str, str]  # id and name: what a call shares with a repeat of it
Deliver = Callable[[Whole], None]


def field_of(source: Json, name: str, kind: type[T], default: T | None = None) -> T:
    value = source.get(name)
    if value is None:
        value = default
    if type(value) is not kind:
        raise Failure(Cause.MALFORMED)
    return value


def label_of(block: Json) -> CallLabel | None:
    if block["type"] != "tool_use":
        return None
    return field_of(block, "id", str), field_of(block, "name", str)


def can_come_back(opening: Json, deltas: list[Json]) -> bool:
    """Or the client's every later request would be refused for this block."""
    try:
        BlockReader().parts([opening, gathered(opening, deltas)], "")
    except (HttpError, RecursionError):
        return False
    return True


class HeldBlock(Struct):
    opening: Json
    arguments: list[str] = []
    deltas: list[Json] = []

    def input(self) -> str:
        """Blank if none was given. Some gateways put it in the block's opening."""
        if text := "".join(self.arguments).strip():
            return text
        if given := self.opening.get("input"):
            return msgspec.json.encode(given).decode()
        return ""

    def sealed(self, arguments: str | None = None) -> Sealed:
        if not can_come_back(self.opening, self.deltas):
            raise Failure(Cause.MALFORMED)
        return sealed(self.opening, self.deltas, arguments)


class HeldBlocks:
    """A block is open, then either delivered or doubtful.

    A doubtful one is a call that closed with no input, or a broken one. What follows it
    shows whether that was meant, or was the output limit.
    """

    def __init__(self, request_id: str) -> None:
        self.open: dict[int, HeldBlock] = {}  # by index
        self.shared_ids: set[str] = set()  # that the upstream gave to several calls
        self._request_id = request_id
        self._doubtful: list[HeldBlock] = []
        self._repeats = Repeats()
        self._call_ids: set[str] = set()
        self._calls = 0
        self._calls_begun = 0  # those of server tools too
        self._latest_call: HeldBlock | None = None

    def begin(self, index: int, opening: Json) -> None:
        self.open[index] = HeldBlock(opening)
        if opening["type"].endswith("tool_use"):
            self._calls_begun += 1
            self._latest_call = self.open[index]

    def cut_call(self) -> CutCall | None:
        """The only call so far, if it is the client's and we still hold it."""
        call = self._latest_call
        if call is None or self._calls_begun > 1:
            return None
        still_held = [*self.open.values(), *self._doubtful]
        if still_held != [call] or not label_of(call.opening):
            return None
        if call.opening.get("input"):
            return None  # its pieces may restate that, or go on from it
        return CutCall(call.opening["name"], "".join(call.arguments))

    def close(self, index: int, deliver: Deliver) -> None:
        held = self.open.pop(index)
        is_call = held.opening["type"].endswith("tool_use")
        if not is_call and not held.arguments:
            deliver(held.sealed())
        elif not self._deliver_call(held, "".join(held.arguments), deliver):
            self._doubtful.append(held)

    def blank_calls(self) -> list[str]:
        """The names of the client's tools that were called with no input."""
        calls = (held for held in self._doubtful if label_of(held.opening))
        return [held.opening["name"] for held in calls if is_blank(held.input())]

    def settle(self, deliver: Deliver, next_label: CallLabel | None = None) -> None:
        """The reply went on or ended well, so a call with no input meant it."""
        doubtful, self._doubtful = self._doubtful, []
        for held in doubtful:
            text, label = held.input(), label_of(held.opening)
            if is_blank(text):
                if label and (label == next_label or self._repeats.knows(label)):
                    continue  # only the heading came twice
                text = "{}"
            if not self._deliver_call(held, text, deliver):
                raise Failure(Cause.BAD_CALL)

    def _deliver_call(self, held: HeldBlock, text: str, deliver: Deliver) -> bool:
        """Returns False if the input is not whole."""
        arguments = as_object(text)
        if arguments is None:
            return False
        label = label_of(held.opening)
        if label is None:
            deliver(held.sealed(arguments))
        elif self._repeats.admit(label, arguments):
            call_id, name = label
            extras = {"opening": held.opening, "deltas": held.deltas}
            deliver(WholeCall(self._unique(call_id), name, arguments, extras))
        return True

    def _unique(self, call_id: str) -> str:
        """A client matches results to calls by id, so two calls cannot share one."""
        self._calls += 1
        if call_id in self._call_ids:
            self.shared_ids.add(call_id)
            return marks.call_id(self._request_id, self._calls, None)
        self._call_ids.add(call_id)
        return call_id
