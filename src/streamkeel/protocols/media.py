"""Images and files that a request gives as a data URL, an address or bare base64."""

import base64
import mimetypes
from urllib.parse import unquote_to_bytes

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Document, Media, Part, Text

USUAL_FILE = "application/pdf"
_USUAL_IMAGE = "image/jpeg"
_WEBP = {".webp": "image/webp"}  # older Pythons lack it


def image_from(source: str, extras: Json) -> Media:
    return _media(source, _USUAL_IMAGE, extras)


def file_from(source: str, name: str | None, extras: Json, where: str) -> Part:
    """A text file becomes text, which every upstream can read."""
    media = _media(source, _mime_of(name or "", USUAL_FILE), extras)
    media.labels = [f"File: {name}"] if name else []
    if not (media.data and media.mime.startswith("text/")):
        return media
    try:
        words = base64.b64decode(media.data).decode("utf-8-sig", errors="replace")
    except ValueError:
        raise HttpError(400, f"{where}: `file_data` is not valid base64") from None
    return Document([Text(words)], extras, labels=media.labels)


def _media(source: str, usual_mime: str, extras: Json) -> Media:
    if source[:5].lower() == "data:":
        heading, _, data = source[5:].partition(",")
        mime, *options = heading.lower().split(";")
        if "base64" not in options:
            data = base64.b64encode(unquote_to_bytes(data)).decode()
        return Media(mime or usual_mime, data, extras=extras)
    if "://" in source[:16]:
        path = source.partition("?")[0]
        return Media(_mime_of(path, usual_mime), url=source, extras=extras)
    return Media(usual_mime, source, extras=extras)


def _mime_of(name: str, usual: str) -> str:
    """By the ending of a file's name or address."""
    suffix = "." + name.rpartition(".")[2].lower()
    mime = _WEBP.get(suffix) or mimetypes.types_map.get(suffix, usual)
    if usual == _USUAL_IMAGE and not mime.startswith("image/"):
        return usual
    return mime
