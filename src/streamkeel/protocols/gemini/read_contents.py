"""A Gemini request's `contents`, as the history that the core expects."""

from collections import defaultdict, deque
from itertools import groupby

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import (
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.gemini.read_parts import part_of
from streamkeel.protocols.gemini.request_shapes import (
    ContentFields,
    listed,
    read,
    without,
)
from streamkeel.protocols.gemini.signatures import DUMMIES, CarriedThought, unpacked
from streamkeel.protocols.parsing import split_at_seams

_ROLES = {
    "model": Role.MODEL,
    **dict.fromkeys(("user", "function", "tool", "system"), Role.USER),
}


def parts_of(content: Json, where: str) -> list[Part]:
    read(content, ContentFields, where)
    given = enumerate(listed(content.get("parts")))
    return [part_of(part, f"{where}.parts[{index}]") for index, part in given]


def messages_of(contents: list[Json]) -> list[Message]:
    """A run of contents from one side is one message: an SDK keeps one for a chunk."""
    messages: list[Message] = []
    calls: list[ToolCall] = []
    for role, run in groupby(enumerate(contents), lambda pair: _role(*pair)):
        extras: Json = {}
        parts: list[Part] = []
        given: list[Json] = []
        for index, content in run:
            parts += parts_of(content, f"contents[{index}]")
            given += listed(content.get("parts"))
            extras |= without(content, "role", "parts")
        if role is Role.MODEL:
            parts = _reply(parts, given)
            calls = _name_calls(parts, len(messages))
        else:
            _match_results(parts, calls)
        messages.append(Message(parts, extras, role=role))
    return messages


def _role(index: int, content: Json) -> Role:
    """Vertex AI's own examples write it in capitals."""
    where = f"contents[{index}]"
    name = read(content, ContentFields, where).role or "user"
    if name.lower() not in _ROLES:
        raise HttpError(400, f'{where}: `role` must be "user" or "model"')
    return _ROLES[name.lower()]


def _reply(parts: list[Part], given: list[Json]) -> list[Part]:
    """Each signature becomes a thought, ahead of the part that bore it."""
    settled: list[Part] = []  # no later signature reaches back into these
    reply: list[Part] = []
    closing: list[Part] = []  # repair drops a last thought, so this one comes first
    for part, original in zip(parts, given, strict=True):
        signature = original.get("thoughtSignature") or ""
        if signature in DUMMIES:
            signature = ""
        carried = unpacked(signature)
        if carried is not None:
            _put_back(carried, reply)
            settled += reply
            reply.clear()
            signature = ""
        if isinstance(part, Text) and original.get("thought"):
            if signature:  # without one it is only a summary, which no model reads
                reply.append(Thought(part.text, signature, original))
        elif isinstance(part, Text) and not part.text:
            if signature:
                closing.append(Thought("", signature, original))
        elif signature:
            reply += [Thought("", signature), part]
        else:
            reply.append(part)
    return closing + _as_written(settled + reply)


def _put_back(carried: list[CarriedThought], reply: list[Part]) -> None:
    """Each thought goes to its old place in the text that ends `reply`."""
    pieces: list[str] = []
    reach = max((thought.back for thought in carried), default=0)
    while reach > 0 and reply and isinstance(last := reply[-1], Text):
        pieces.append(last.text)
        reach -= len(last.text)
        reply.pop()
    text, start = "".join(reversed(pieces)), 0
    for thought in carried:
        end = max(len(text) - thought.back, start)
        if words := text[start:end]:
            reply.append(Text(words))
        reply.append(Thought(thought.text, thought.signature))
        start = end
    if words := text[start:]:
        reply.append(Text(words))


def _as_written(reply: list[Part]) -> list[Part]:
    """Clients split and join texts as they like, but a seam must end a part."""
    parts: list[Part] = []
    for is_plain, run in groupby(reply, _is_plain_text):
        if is_plain:
            text = "".join(part.text for part in run if isinstance(part, Text))
            parts += map(Text, split_at_seams(text))
        else:
            parts += run
    return parts


def _is_plain_text(part: Part) -> bool:
    return isinstance(part, Text) and part.extras.keys() <= {"text"}


def _name_calls(parts: list[Part], number: int) -> list[ToolCall]:
    """An id of our making depends only on the call's place, so it never changes."""
    calls = [part for part in parts if isinstance(part, ToolCall)]
    for index, call in enumerate(calls):
        call.id = call.id or f"call_{number}_{index}"
    return calls


def _match_results(parts: list[Part], calls: list[ToolCall]) -> None:
    """A result with no id of a call answers the first of its name that has none."""
    results = [part for part in parts if isinstance(part, ToolResult)]
    answered = {result.call_id for result in results}
    known = {call.id for call in calls}
    waiting: dict[str, deque[str]] = defaultdict(deque)
    for call in calls:
        if call.id not in answered:
            waiting[call.name].append(call.id)
    for result in results:
        ids = waiting[result.extras["functionResponse"].get("name", "")]
        if result.call_id not in known and ids:
            result.call_id = ids.popleft()
