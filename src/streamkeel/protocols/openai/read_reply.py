"""An assistant message, as the parts that the gateway once wrote it from."""

from collections import defaultdict
from collections.abc import Iterator

from streamkeel.core import marks
from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Message, Part, Role, Text, Thought, ToolCall
from streamkeel.protocols import json_body
from streamkeel.protocols.openai import keepsakes
from streamkeel.protocols.openai.keepsakes import Keepsake
from streamkeel.protocols.openai.read_content import parts_of
from streamkeel.protocols.openai.reasoning import PROVIDERS_OWN, REASONING_FIELDS
from streamkeel.protocols.openai.request_shapes import ChatMessage, ReplayedCall
from streamkeel.protocols.parsing import split_at_seams

_GOING_ON = marks.going_on(from_notes=False, effort=None).removesuffix("]")


class ReplyReader:
    """Reads a history's replies, and counts the memory of what it unpacks."""

    def __init__(self, room: int) -> None:
        self.size = 0
        self._room = room

    def message(self, fields: ChatMessage, given: Json, where: str) -> Message:
        said = parts_of(fields.content or fields.refusal, f"{where}.content")
        calls = fields.tool_calls or []
        kept = [thought for call in calls for thought in keepsakes.in_id(call.id)]
        in_details = keepsakes.in_details(given.get("reasoning_details"))
        kept += in_details or ()
        self.size += sum(len(each.text) + len(each.signature) for each in kept)
        is_ours = bool(kept) or in_details is not None or _was_cut_in_thinking(given)
        parts: list[Part] = [] if is_ours else list(_providers_own(given))

        after_calls: dict[int, list[Keepsake]] = defaultdict(list)
        for thought in kept:
            after_calls[thought.calls].append(thought)
        for part in _in_their_places(after_calls[0], said):
            parts += _split_at_seams(part)
        for index, call in enumerate(calls):
            parts.append(self._call(call, given["tool_calls"][index]))
            parts += (Thought(t.text, t.signature) for t in after_calls[index + 1])
        return Message(parts, given, edited=is_ours, role=Role.MODEL)

    def _call(self, call: ReplayedCall, given: Json) -> ToolCall:
        call_id = marks.bare_id(call.id)
        return ToolCall(call_id, call.function.name, self._arguments(call), given)

    def _arguments(self, call: ReplayedCall) -> Json:
        """A model may once have written bad JSON, which must not fail later turns."""
        given = call.function.arguments
        if isinstance(given, dict):
            return given
        if not given or given.isspace():
            return {}
        try:
            value, size = json_body.decode(given.encode(), self._room - self.size)
        except HttpError:
            return {"invalid_json": given}
        self.size += size
        if isinstance(value, dict):
            return value
        return {} if value is None else {"value": value}


def _was_cut_in_thinking(given: Json) -> bool:
    """For a client that keeps the text of reasoning, and none of its details."""
    texts = (given.get(name) for name in REASONING_FIELDS)
    return any(isinstance(text, str) and _GOING_ON in text for text in texts)


def _providers_own(given: Json) -> Iterator[Thought]:
    fields = {name: given[name] for name in REASONING_FIELDS if given.get(name)}
    if fields:
        yield Thought("", PROVIDERS_OWN, fields)


def _in_their_places(kept: list[Keepsake], said: list[Part]) -> Iterator[Part]:
    """Each thought stands where it stood in the text."""
    waiting = sorted(kept, key=lambda thought: thought.at)[::-1]
    passed = 0  # the characters of the earlier parts
    for part in said:
        text = part.text if isinstance(part, Text) else ""
        start = 0
        while waiting and waiting[-1].at < passed + len(text):
            thought = waiting.pop()
            end = max(thought.at - passed, start)
            if end > start:
                yield Text(text[start:end])
            yield Thought(thought.text, thought.signature)
            start = end
        yield Text(text[start:]) if start else part
        passed += len(text)
    for thought in reversed(waiting):
        yield Thought(thought.text, thought.signature)


def _split_at_seams(part: Part) -> list[Part]:
    """A seam ended a block, and a client has joined the blocks."""
    if not isinstance(part, Text) or marks.SEAM not in part.text:
        return [part]
    return list(map(Text, split_at_seams(part.text)))
