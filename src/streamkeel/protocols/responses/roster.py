"""Which output item an event speaks of.

Servers differ: some give no index, some give every item the same one, and some give an
item a new id in each event.
"""

from streamkeel.core.failure import Json
from streamkeel.protocols.responses.outputs import OutputItem, string_in


class Roster:
    """A reply's items, in the order in which they began."""

    def __init__(self) -> None:
        self.outputs: list[OutputItem] = []
        self._by_index: dict[int, OutputItem] = {}
        self._by_name: dict[tuple[str, str], list[OutputItem]] = {}

    @property
    def latest(self) -> OutputItem | None:
        if not self.outputs:
            return None
        return self.outputs[-1]

    def enter(self, output: OutputItem, index: int | None) -> None:
        self.outputs.append(output)
        if index is not None:
            self._by_index[index] = output
        if output.id:
            self._by_name.setdefault((output.kind, output.id), []).append(output)

    def at(self, index: int | None) -> OutputItem | None:
        if index is None:
            return None
        return self._by_index.get(index)

    def find(
        self, kind: str, index: int | None, item_id: str | None
    ) -> OutputItem | None:
        """The item of this kind that an event names."""
        namesakes = self._by_name.get((kind, item_id or ""), ())
        if index is None and namesakes:
            return namesakes[-1]
        found = self.latest if index is None else self.at(index)
        if found is None or found.kind != kind:
            return None
        if namesakes and found.id != item_id:
            return namesakes[-1]
        return found

    def stated(
        self, item: Json, index: int | None, *, begins: bool
    ) -> OutputItem | None:
        """The item that this one states again, if it is not a new one."""
        item_id = string_in(item, "id")
        found = self.find(str(item.get("type")), index, item_id)
        if found is None or _differ(found.item, item, "call_id"):
            return None
        if _share(found.item, item, "call_id") or _share(found.item, item, "id"):
            return found
        if found.is_done:
            return None
        if begins and _differ(found.item, item, "id"):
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


def _differ(one: Json, other: Json, field: str) -> bool:
    ours, theirs = string_in(one, field), string_in(other, field)
    return bool(ours and theirs) and ours != theirs


def _share(one: Json, other: Json, field: str) -> bool:
    ours = string_in(one, field)
    return ours is not None and ours == other.get(field)
