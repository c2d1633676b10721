"""History repair: whatever a failure or another provider left, the history is legal.

Each message is mended from what came before it and from its own tool results alone, so
a longer history keeps the same repaired start and prompt caches hit. A message with
nothing to mend is passed on as the very same object.
"""

from msgspec import structs

from streamkeel.core import marks
from streamkeel.core.nudges import is_cut, without_nudges
from streamkeel.core.pairing import paired, without_blanks
from streamkeel.core.prompt import (
    MODEL,
    SYSTEM,
    USER,
    Foreign,
    Message,
    Part,
    Prompt,
    Text,
    Thought,
    said_by,
)


def repair(prompt: Prompt, *, origin: str | None, keep_unmarked: bool) -> list[Message]:
    """Keep only the thinking that we marked as from `origin`, and none if that is None.

    `keep_unmarked` is for the client's own protocol, whose signatures need no mark.
    """
    mended: list[Message] = []
    for message in without_nudges(prompt):
        if message.role is MODEL:
            parts = _mended_reply(message.parts, origin, keep_unmarked)
            message = message.with_parts(parts)
        elif message.role is USER:
            parts = without_blanks(message.parts) or [Text("(empty)")]
            message = message.with_parts(parts)
        mended.append(message)
    repaired = _without_empty_replies(list(paired(mended)))
    if repaired and repaired[-1].role is MODEL and is_cut(prompt.messages[-1]):
        repaired[-1] = _without_last_space(repaired[-1])
    return repaired


def _without_last_space(reply: Message) -> Message:
    """A cut reply may come back as a prefill, which must not end in white space."""
    *parts, last = reply.parts
    if not isinstance(last, Text):
        return reply
    last = structs.replace(last, text=last.text.rstrip())
    return reply.with_parts(without_blanks([*parts, last]))


def _mended_reply(
    parts: list[Part], origin: str | None, keep_unmarked: bool
) -> list[Part]:
    mended: list[Part] = []
    is_marked = False
    for part in parts:
        if type(part) is Text:
            is_marked |= marks.may_be_in(part.text)
        elif type(part) is Thought and not _can_be_read(part, origin, keep_unmarked):
            continue
        mended.append(part)
    if is_marked:
        mended = _without_marks(mended)
    mended = without_blanks(mended)
    while mended and type(mended[-1]) is Thought:
        mended.pop()
    return mended


def _without_marks(parts: list[Part]) -> list[Part]:
    """And without what they disown."""
    mended: list[Part] = []
    was_cut = False
    for part in _without_abandoned(parts):
        if isinstance(part, Text):
            words = marks.without_notice(part.text)
            was_cut |= words is not part.text
            words = marks.without_doubts(marks.without_warning(words))
            if words is not part.text:
                part = structs.replace(part, text=words)
        mended.append(part)
    if was_cut:
        return _without_unanswered_server_calls(mended)
    return mended


def _can_be_read(thought: Thought, origin: str | None, keep_unmarked: bool) -> bool:
    if origin is None:
        return False
    signer, payload = marks.read_signature(thought.signature)
    if signer is None:
        return keep_unmarked and bool(payload)
    return signer == origin


def _without_unanswered_server_calls(parts: list[Part]) -> list[Part]:
    answered = {part.answers for part in parts if isinstance(part, Foreign)}

    def is_unanswered(part: Part) -> bool:
        if isinstance(part, Foreign) and part.awaits is not None:
            return part.awaits not in answered
        return False

    return [part for part in parts if not is_unanswered(part)]


def _without_abandoned(parts: list[Part]) -> list[Part]:
    """A seam is ours only if the answer starts again after it; else it is a quote."""
    answer_follows = False
    for at in reversed(range(len(parts))):
        part = parts[at]
        if not isinstance(part, Text):
            answer_follows |= not isinstance(part, Thought)
        elif answer_follows and marks.ends_at_seam(part.text):
            kept = [old for old in parts[:at] if not isinstance(old, Text | Thought)]
            return [*kept, *parts[at + 1 :]]
        elif not part.is_blank:
            answer_follows = True
    return parts


def _without_empty_replies(messages: list[Message]) -> list[Message]:
    if all(message.parts for message in messages):
        return messages
    kept: list[Message] = []
    dropped = False  # the latest reply
    for message in messages:
        if message.role is SYSTEM:
            kept.append(message)
            continue
        after_system = bool(kept) and kept[-1].role is SYSTEM
        if dropped and after_system and message.role is USER:
            # Only a reply may follow a system message.
            kept.append(said_by(MODEL, Text("(no reply)")))
        dropped = not message.parts
        if not dropped:
            kept.append(message)
    return kept
