"""The plain form: the least that means the same, for a rejection that we do not know.

This holds what all dialects do to the history, and the words for each change. A change
is named only if the request really differs from the usual one in that way.
"""

from streamkeel.core.dialect import Ask
from streamkeel.core.prompt import Foreign, Message, Part, Text, Thought, ToolResult
from streamkeel.protocols.translation import attachments

MODEST_LIMIT = 4096  # output tokens; the lowest ceiling among common servers

NO_TUNING = "no tuning options"
NO_HINTS = "no hints"
NO_BETAS = "no betas"
LOWER_LIMIT = "a modest output limit"
NO_THINKING = "no old thinking"
NO_MEDIA = "old media replaced by a note"
BLOCKS_AS_TEXT = "foreign blocks as text"
SYSTEM_FOLDED = "system messages folded"
NO_EMPTY_CONTENT = "no empty content beside a call"
SIMPLE_TOOLS = "simple tool definitions"
SCHEMA_IN_WORDS = "the JSON schema in words"
SIMPLE_IDS = "simple call ids"


def history(ask: Ask, changes: set[str]) -> list[Message]:
    """`ask.messages` with no thinking, no old media, and unknown parts as text."""
    messages = attachments.without_old_media(ask, attachments.ANY_TYPE)
    if messages != ask.messages:
        changes.add(NO_MEDIA)
    # A part of an unknown kind may be an attachment too.
    attached = attachments.just_attached(ask)
    fresh_kinds = {part.type_name for part in attached if isinstance(part, Foreign)}

    def simplified(parts: list[Part]) -> list[Part]:
        kept: list[Part] = []
        for part in parts:
            match part:
                case Thought():
                    changes.add(NO_THINKING)
                case ToolResult():
                    kept.append(part.with_parts(simplified(part.parts)))
                case Foreign(known=False) if part.type_name not in fresh_kinds:
                    changes.add(BLOCKS_AS_TEXT)
                    kept.append(Text(part.words))
                case _:
                    kept.append(part)
        return kept

    return [message.with_parts(simplified(message.parts)) for message in messages]
