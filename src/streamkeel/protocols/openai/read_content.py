"""The `content` of a chat completions message, as parts."""

import base64
import mimetypes
from urllib.parse import unquote

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Document, Foreign, Media, Part, Text
from streamkeel.protocols.anthropic.shapes import checked
from streamkeel.protocols.openai.request_shapes import ChatPart, FileField

_ONLY_NATIVE = "works only on an OpenAI-compatible upstream"
USUAL_IMAGE = "image/jpeg"
_WEBP = {".webp": "image/webp"}  # older Pythons lack it
_USUAL_FILE = "application/pdf"


def parts_of(content: str | list[Json] | None, where: str) -> list[Part]:
    if content is None:
        return []
    if isinstance(content, str):
        return [Text(content)]
    return [_part(given, f"{where}[{index}]") for index, given in enumerate(content)]


def _part(given: Json, where: str) -> Part:
    part = checked(given, ChatPart, where)
    if part.type == "text" and part.text is not None:
        return Text(part.text, given, given.get("cache_control"))
    if part.type == "refusal" and part.refusal is not None:
        return Text(part.refusal)
    if part.type == "image_url" and part.image_url:
        address = part.image_url
        url = address if isinstance(address, str) else address.url
        return media_of(url, USUAL_IMAGE, given)
    if part.type == "file" and part.file:
        return file_of(part.file, given, where)
    if part.type in ("text", "refusal", "image_url", "file"):
        raise HttpError(400, f"{where}: Object missing required field `{part.type}`")
    if part.type == "input_audio":
        problem = f"`input_audio` {_ONLY_NATIVE}"
        return Media("audio/*", untranslatable=problem, extras=given)
    words = f"[An attachment of the type {part.type[:64]} is left out.]"
    return Foreign(part.type, words, known=False, extras=given)


def file_of(file: FileField, given: Json, where: str) -> Part:
    if not file.file_data:
        problem = f"a `file_id` {_ONLY_NATIVE}; send `file_data`"
        return Media(_USUAL_FILE, untranslatable=problem, extras=given)
    media = media_of(file.file_data, _mime_of(file.filename or "", _USUAL_FILE), given)
    media.labels = [f"File: {file.filename}"] if file.filename else []
    if not (media.data and media.mime.startswith("text/")):
        return media
    try:
        words = base64.b64decode(media.data).decode("utf-8-sig", errors="replace")
    except ValueError:
        raise HttpError(400, f"{where}: `file_data` is not valid base64") from None
    return Document([Text(words)], given, labels=media.labels)


def media_of(source: str, usual_mime: str, given: Json) -> Media:
    """`source` is a data URL, an address, or bare base64."""
    if source[:5].lower() == "data:":
        heading, _, data = source[5:].partition(",")
        mime, *options = heading.lower().split(";")
        if "base64" not in options:
            data = base64.b64encode(unquote(data).encode()).decode()
        return Media(mime or usual_mime, data, extras=given)
    if "://" in source[:16]:
        path = source.partition("?")[0]
        return Media(_mime_of(path, usual_mime), url=source, extras=given)
    return Media(usual_mime, source, extras=given)


def _mime_of(name: str, usual: str) -> str:
    """By the ending of a file's name or address."""
    suffix = "." + name.rpartition(".")[2].lower()
    mime = _WEBP.get(suffix) or mimetypes.types_map.get(suffix, usual)
    if usual == USUAL_IMAGE and not mime.startswith("image/"):
        return usual
    return mime
