"""A conversation as the messages of a Messages request."""

import base64

from msgspec import structs

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Media, Thought, ToolCall, walk
from streamkeel.protocols.anthropic.translated.thinking import block_of
from streamkeel.protocols.translation import attachments
from streamkeel.protocols.translation.conversation import (
    FlatResult,
    Piece,
    Reminder,
    Speech,
    unsupported,
)

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF = "application/pdf"
# How the base64 of each type begins
_OPENINGS = {
    "/9j/": "image/jpeg",
    "iVBORw0KGg": "image/png",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBERi0": _PDF,
}
_TEXT_TYPES = ("text/", "application/json", "application/xml")
_LONGEST_TYPE = 64  # in an error


def without_unreadable_media(ask: Ask) -> Ask:
    """An old recording or video would fail every later turn too."""
    parts = walk([part for message in ask.messages for part in message.parts])
    types = {part.mime for part in parts if isinstance(part, Media)}
    unreadable = tuple(mime for mime in types if not _is_readable(_bare(mime)))
    if not unreadable:
        return ask
    return structs.replace(ask, messages=attachments.without_old_media(ask, unreadable))


def messages_of(speeches: list[Speech], *, with_thinking: bool) -> list[Json]:
    messages: list[Json] = []
    for speech in speeches:
        pieces = [piece for piece in speech.pieces if not _is_blank(piece)]
        if not with_thinking:
            pieces = [piece for piece in pieces if not isinstance(piece, Thought)]
        while pieces and isinstance(pieces[-1], Thought):
            pieces.pop()  # only white space followed it, and it cannot come last
        role = "assistant" if speech.by_model else "user"
        content = list(map(_block, pieces or ["(empty)"]))
        messages.append({"role": role, "content": content})
    last = messages[-1]["content"][-1]
    if speeches[-1].by_model and last["type"] == "text":
        last["text"] = last["text"].rstrip()  # as a prefill must be
    return messages


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _is_blank(piece: Piece) -> bool:
    if isinstance(piece, Reminder):
        piece = piece.text
    return isinstance(piece, str) and not piece.strip()


def _block(piece: Piece) -> Json:
    match piece:
        case str():
            return text_block(piece)
        case Reminder():
            return text_block(piece.text)
        case Thought():
            return block_of(piece)
        case ToolCall():
            names = {"type": "tool_use", "id": piece.id, "name": piece.name}
            return {**names, "input": piece.arguments}
        case FlatResult():
            return _result(piece)
        case Media():
            return _attachment(piece)


def _result(result: FlatResult) -> Json:
    pieces: list[Piece] = [result.text, *result.media]
    said = [piece for piece in pieces if not _is_blank(piece)]
    block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
    block["content"] = list(map(_block, said or ["(no output)"]))
    if result.failed:
        block["is_error"] = True
    return block


def _bare(mime: str) -> str:
    bare = mime.partition(";")[0].strip().lower()
    return "image/jpeg" if bare == "image/jpg" else bare


def _is_readable(mime: str) -> bool:
    return mime in (*_IMAGE_TYPES, _PDF) or mime.startswith(_TEXT_TYPES)


def _attachment(media: Media) -> Json:
    mime = _bare(media.mime)
    if not _is_readable(mime):
        raise unsupported(
            f"it cannot read an attachment of type {mime[:_LONGEST_TYPE]}"
        )
    if mime.startswith(_TEXT_TYPES):
        return _text_file(media)
    data = "".join(media.data.split())  # many encoders break the lines
    mime = _true_type(data) or mime
    kind = "document" if mime == _PDF else "image"
    if media.url:
        return {"type": kind, "source": {"type": "url", "url": media.url}}
    source = {"type": "base64", "media_type": mime, "data": data}
    return {"type": kind, "source": source}


def _true_type(data: str) -> str | None:
    """OpenAI takes any image as "image/jpeg". Claude rejects one that is not."""
    for opening, mime in _OPENINGS.items():
        if data.startswith(opening):
            return mime
    return None


def _text_file(media: Media) -> Json:
    if media.url:
        raise unsupported(
            "it cannot fetch a text file from a URL; send the data itself"
        )
    try:
        text = base64.b64decode(media.data).decode("utf-8-sig", errors="replace")
    except ValueError:
        raise unsupported("an attachment's data is not base64") from None
    if not text.strip():
        return text_block("(an empty file)")
    source = {"type": "text", "media_type": "text/plain", "data": text}
    return {"type": "document", "source": source}
