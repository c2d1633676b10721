"""A prompt's tokens, where no upstream has counted them."""

import msgspec

from streamkeel.core.prompt import (
    BYTES_PER_TOKEN,
    Foreign,
    Media,
    Message,
    Part,
    Text,
    Thought,
    Tool,
    ToolCall,
    walk,
)

_IMAGE_BYTES = 1600 * BYTES_PER_TOKEN
_FILE_BASE64_PER_BYTE = 12


def estimate_tokens(
    system: list[Part], messages: list[Message], tools: list[Tool]
) -> int:
    parts = [*system, *(part for message in messages for part in message.parts)]
    shown = [(t.name, t.description, t.schema) for t in tools if not t.deferred]
    length = len(msgspec.json.encode(shown)) + sum(map(_length, walk(parts)))
    return length // BYTES_PER_TOKEN + len(messages)


def _length(part: Part) -> int:
    match part:
        case Text(text) | Thought(text) | Foreign(words=text):
            return len(text.encode())
        case ToolCall():
            return len(msgspec.json.encode((part.name, part.arguments)))
        case Media() if part.mime.startswith("image/"):
            return _IMAGE_BYTES
        case Media():
            return max(_IMAGE_BYTES, len(part.data) // _FILE_BASE64_PER_BYTE)
    return 0
