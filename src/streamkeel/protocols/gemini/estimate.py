"""A Gemini request's tokens, where no upstream has counted them."""

import msgspec

from streamkeel.core.prompt import (
    BYTES_PER_TOKEN,
    Foreign,
    Media,
    Message,
    Part,
    Text,
    Tool,
    ToolCall,
    walk,
)

_IMAGE_TOKENS = 1600
_FILE_BASE64_PER_TOKEN = 50


def estimate_tokens(system: list[Part], messages: list[Message], tools: list[Tool]) -> int:
    said: list[object] = [(tool.name, tool.description, tool.schema) for tool in tools]
    tokens = 1
    for part in walk([*system, *(p for message in messages for p in message.parts)]):
        match part:
            case Text():
                said.append(part.text)
            case ToolCall():
                said.append((part.name, part.arguments))
            case Foreign():
                said.append(part.words)
            case Media() if part.mime.startswith("image/"):
                tokens += _IMAGE_TOKENS
            case Media():
                tokens += max(_IMAGE_TOKENS, len(part.data) // _FILE_BASE64_PER_TOKEN)
    return tokens + len(msgspec.json.encode(said)) // BYTES_PER_TOKEN
