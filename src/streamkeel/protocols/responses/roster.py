"""Which output item an event speaks of.

Servers differ: some give no index, some give every item the same one, and some give an
item a new id in each event.
"""

from streamkeel.core.failure import Json
from streamkeel.protocols.responses.outputs import OutputItem, string_in, text_of


class Roster:
    """A reply's items, in the order in which they began."""

    def __init__(self) -> None:
        self.outputs: list[OutputItem] = []
        self._by_index: dict[int, OutputItem] = {}
        self._unplaced: set[OutputItem] = set()
        # The latest of a kind: with an id, at an index, or (under None) of all.
        self._known: dict[tuple[str, str | int | None], OutputItem] = {}

    @property
    def latest(self) -> OutputItem | None:
        if not self.outputs:
            return None
        return self.outputs[-1]

    def enter(self, output: OutputItem, index: int | None) -> None:
        self.outputs.append(output)
        if index is None:
            self._unplaced.add(output)
        else:
            self._by_index[index] = output
        for label in (output.id, index, None):
            self._known[output.kind, label] = output

    def at(self, index: int | None) -> OutputItem | None:
        if index is None:
            return None
        return self._by_index.get(index)

    def find(
        self, kind: str, index: int | None, item_id: str | None, *, begins: bool = False
    ) -> OutputItem | None:
        """The item of this kind that an event names."""
        placed = self._known.get((kind, index))
        if placed is None:
            named = self._known.get((kind, item_id or ""))
            if named and not (begins or named.is_done):
                return named  # only its index is wrong
            return self._without_index(kind, item_id)
        if item_id and placed.id != item_id:
            return self._known.get((kind, item_id), placed)
        return placed

    def _without_index(self, kind: str, item_id: str | None) -> OutputItem | None:
        """A new index means a new item, unless an open one has been given none yet."""
        latest = self._known.get((kind, item_id or None))
        if latest and latest in self._unplaced and not latest.is_done:
            return latest
        return None

    def stated(
        self, item: Json, index: int | None, *, begins: bool
    ) -> OutputItem | None:
        """The item that this one states again, if it is not a new one."""
        item_id = string_in(item, "id")
        found = self.find(str(item.get("type")), index, item_id, begins=begins)
        if found is None or _differ(found.item, item, "call_id"):
            return None
        if _share(found.item, item, "call_id") or _share(found.item, item, "id"):
            return found
        if not found.is_done:
            is_another = begins and _differ(found.item, item, "id")
        elif index is None or _differ(found.item, item, "id"):
            is_another = True
        else:
            is_another = not begins and _content(item) != _content(found.item)
        if is_another:
            return None
        return found

    def paired_with(self, final: list[Json]) -> list[tuple[OutputItem | None, Json]]:
        """Each item of the last event's list, with ours: by id, or else in order."""
        by_id: dict[tuple[str, str], list[OutputItem]] = {}
        for output in reversed(self.outputs):
            by_id.setdefault(_identity(output.item), []).append(output)
        named: list[OutputItem | None] = []
        for item in final:
            same = by_id.get(_identity(item))
            named.append(same.pop() if same else None)
        taken = set(named)
        spare: dict[str, list[OutputItem]] = {}
        for output in reversed(self.outputs):
            if output not in taken:
                spare.setdefault(output.kind, []).append(output)
        pairs = []
        for ours, item in zip(named, final, strict=True):
            others = spare.get(str(item.get("type")))
            if ours is None and others:
                ours = others.pop()
            pairs.append((ours, item))
        return pairs


def _identity(item: Json) -> tuple[str, str]:
    name = string_in(item, "call_id") or string_in(item, "id") or ""
    return str(item.get("type")), name


def _content(item: Json) -> tuple[object, ...]:
    return text_of(item), item.get("name"), item.get("arguments"), item.get("input")


def _differ(one: Json, other: Json, field: str) -> bool:
    ours, theirs = string_in(one, field), string_in(other, field)
    return bool(ours and theirs) and ours != theirs


def _share(one: Json, other: Json, field: str) -> bool:
    ours = string_in(one, field)
    return ours is not None and ours == other.get(field)
