"""The checker's own reading of a Responses stream, which says its text many times."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

_WHOLE = ("completed", "incomplete")
_OF_TEXT = ("output_text.delta", "output_text.done", "refusal.delta", "refusal.done")
_LAST_EVENTS = (*_WHOLE, "done", "failed", "cancelled")


class _Contradiction(Exception):
    """The stream has stated a text that does not begin with what it sent before."""


class _Messages:
    """The text of each message, by the index at which it began."""

    def __init__(self) -> None:
        self._texts: dict[object, str] = {}
        self._stated: dict[object, list[str]] = {}  # the parts that have ended
        self._places: dict[str, object] = {}  # by the message's id
        self._ended: dict[object, str] = {}  # the id of each message that is done
        self._successors: dict[object, object] = {}  # where an index is used again
        self._closed: set[object] = set()  # no more deltas count for these

    @property
    def text(self) -> str:
        return "".join(self._texts.values())

    def lose_the_thread(self) -> None:
        self._closed.update(self._texts)

    def read(self, kind: str, event: Json, in_step: bool) -> None:
        is_item = kind.startswith("output_item.") and _is_message(event.get("item"))
        if not (is_item or kind in _OF_TEXT):
            return
        index = self._place_of(kind, event)
        if kind in ("output_text.delta", "refusal.delta"):
            self._texts.setdefault(index, "")
            if not in_step:
                self._closed.add(index)
            if index not in self._closed:
                self._state(index, self._texts[index] + _string(event.get("delta")))
        elif kind in ("output_text.done", "refusal.done"):
            self._end_part(index, event.get("content_index") or 0, _words(event))
        elif is_item:
            self._texts.setdefault(index, "")
            if kind == "output_item.done":
                self._state(index, _text_of(event["item"]))
                self._ended[index] = _string(event["item"].get("id"))

    def _end_part(self, index: object, number: object, words: str) -> None:
        parts = self._stated.setdefault(index, [])
        if number != len(parts):
            return
        before = "".join(parts)
        if words:
            self._state(index, before + words)
            self._closed.discard(index)
        else:  # it states nothing, so the part is what its deltas said
            words = self._texts.setdefault(index, "")[len(before) :]
        parts.append(words)

    def _place_of(self, kind: str, event: Json) -> object:
        """An id counts before an index, which some servers get wrong or leave out."""
        name = _string(event.get("item_id"))
        if kind.startswith("output_item."):
            name = _string(event["item"].get("id"))
        index = event.get("output_index")
        latest = next(reversed(self._texts), None)
        goes_on = kind != "output_item.added"
        if goes_on and name in self._places:
            return self._places[name]
        awaits_index = latest is None and None in self._texts
        if not isinstance(index, int) or (awaits_index and goes_on):
            index = latest
        place = self._successors.get(index, index)
        if self._is_another(place, kind, event, name):
            place = self._successors[index] = object()
        index = place
        if name:
            self._places[name] = index
        return index

    def _is_another(self, place: object, kind: str, event: Json, name: str) -> bool:
        """Some servers give every message the same index."""
        if place not in self._ended or not kind.startswith("output_item."):
            return False
        if name and self._ended[place]:
            return name != self._ended[place]
        is_whole = kind == "output_item.done"
        return is_whole and _text_of(event["item"]) != self._texts[place]

    def _state(self, index: object, whole: str) -> None:
        old = self._texts.setdefault(index, "")
        new = _extended(old, whole)
        if new != old and index != next(reversed(self._texts)):
            raise _Contradiction  # a later message has begun
        self._texts[index] = new


def read_responses(events: Iterable[Json | None]) -> tuple[str, bool]:
    """The text up to the end or the first fault, and whether the reply was whole."""
    messages, numbers = _Messages(), list[int]()
    spare = 0  # numbers that deltas may have used without showing them
    try:
        for event in events:
            if event is None or event.get("error") or event.get("type") == "error":
                break
            number = event.get("sequence_number")
            in_step = _is_in_step(numbers, number, spare)
            if isinstance(number, int):
                spare = 0
            elif _string(event.get("type")).endswith(".delta"):
                spare += 1
            if not in_step:
                messages.lose_the_thread()
            kind = _string(event.get("type")).partition("response.")[2]
            if kind in _LAST_EVENTS:
                return _ending(kind, event.get("response"), messages.text)
            messages.read(kind, event, in_step)
    except _Contradiction:
        pass
    return messages.text, False


def _is_in_step(numbers: list[int], number: object, spare: int) -> bool:
    if not isinstance(number, int):
        return True
    numbers.append(number)
    if numbers[0] == number and len(set(numbers)) == 1:
        return True  # the server does not count
    return 1 <= number - numbers[-2] <= 1 + spare


def _ending(kind: str, response: object, text: str) -> tuple[str, bool]:
    if not isinstance(response, dict):
        response = {}
    status = response.get("status") or "completed"
    if kind in ("failed", "cancelled") or status not in _WHOLE or response.get("error"):
        return text, False
    output = response.get("output")
    if not isinstance(output, list):
        return text, True
    stated = "".join(map(_text_of, filter(_is_message, output)))
    return _extended(text, stated), True


def _extended(text: str, stated: str) -> str:
    """White space at either end may differ."""
    if stated.startswith(text):
        return stated
    if not stated:
        return text
    if stated.lstrip().startswith(text.strip()):
        return text + stated.lstrip().removeprefix(text.strip()).rstrip()
    raise _Contradiction


def _is_message(item: object) -> bool:
    return isinstance(item, dict) and item.get("type") == "message"


def _text_of(message: Json) -> str:
    content = message.get("content")
    if not isinstance(content, list):
        return _string(content)
    return "".join(_words(part) for part in content if isinstance(part, dict))


def _words(part: Json) -> str:
    return _string(part.get("text")) or _string(part.get("refusal"))


def _string(value: object) -> str:
    if isinstance(value, str):
        return value
    return ""
