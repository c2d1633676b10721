"""A client's automatic request to go on after one of our cut replies.

Both are dropped from the history, so that the model answers in full.
"""

from streamkeel.core import marks
from streamkeel.core.prompt import (
    MODEL,
    SYSTEM,
    USER,
    Message,
    Prompt,
    Text,
    ToolCall,
    said_by,
)


def is_cut(reply: Message) -> bool:
    texts = (part.text for part in reply.parts if isinstance(part, Text))
    return any(marks.without_notice(text) is not text for text in texts)


def count_nudges(prompt: Prompt) -> int:
    """How many cut replies, each with nothing but a nudge, end the request."""
    spoken = (m for m in reversed(prompt.messages) if m.role is not SYSTEM)
    count = 0
    for message, reply in zip(spoken, spoken, strict=False):
        if len(message.parts) > 1 or _nudge_in(prompt, reply, message) is None:
            break
        count += 1
    return count


def without_nudges(prompt: Prompt) -> list[Message]:
    if not any(_opening_nudge(prompt, message) for message in prompt.messages):
        return prompt.messages
    kept: list[Message] = []
    last_spoken = last_asked = -1  # places in `kept`
    for message in prompt.messages:
        nudge = None
        if last_spoken >= 0:
            nudge = _nudge_in(prompt, kept[last_spoken], message)
        if nudge:
            kept[last_spoken] = said_by(MODEL)
            message = message.with_parts(message.parts[1:])
        if nudge and not message.parts:
            if last_asked >= 0 and nudge.cache_mark:
                # Without its mark, the whole conversation would be billed afresh.
                kept[last_asked] = kept[last_asked].with_cache_mark(nudge.cache_mark)
            continue
        if message.role is not SYSTEM:
            last_spoken = len(kept)
        if message.role is USER:
            last_asked = len(kept)
        kept.append(message)
    return kept


def _opening_nudge(prompt: Prompt, message: Message) -> Text | None:
    first = message.parts[0] if message.parts else None
    if type(first) is not Text or message.role is not USER:
        return None
    return first if prompt.client.is_nudge(first.text) else None


def _nudge_in(prompt: Prompt, reply: Message, message: Message) -> Text | None:
    """The nudge that opens `message`, if it follows a cut `reply`."""
    first = _opening_nudge(prompt, message)
    if first is None or reply.role is not MODEL:
        return None
    if any(isinstance(part, ToolCall) for part in reply.parts):
        return None  # the call was run, and must stay
    return first if is_cut(reply) else None
