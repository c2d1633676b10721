"""The content of a Responses message or tool output, as the prompt's parts."""

import base64
import mimetypes
from urllib.parse import unquote_to_bytes

import msgspec

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Document, Foreign, Media, Part, Text
from streamkeel.protocols.anthropic.shapes import checked
from streamkeel.protocols.responses import request_fields as fields

_USUAL_TYPES = {"input_image": "image/jpeg", "input_file": "application/pdf"}


def parts_of(content: fields.Contents, where: str, item: Json | None) -> list[Part]:
    """Each one's `extras` hold its own JSON as `part`, and its message as `item`."""
    if isinstance(content, str):
        return [Text(content, {"item": item})]
    return [
        _part(given, f"{where}[{index}]", {"item": item, "part": given})
        for index, given in enumerate(content)
    ]


def in_words(given: Json) -> str:
    """An item or part as text, for an upstream that cannot take it as it is."""
    hidden = ("type", "id", "call_id", "status", "encrypted_content")
    shown = {name: value for name, value in given.items() if name not in hidden}
    return f"[{given.get('type')}: {msgspec.json.encode(shown).decode()}]"


def _part(given: Json, where: str, extras: Json) -> Part:
    kind = checked(given, fields.AnyKind, where).type
    if kind in ("input_text", "output_text", "text"):
        return Text(checked(given, fields.WordsPart, where).text, extras)
    if kind == "refusal":
        return Text(checked(given, fields.RefusalPart, where).refusal, extras)
    if kind in _USUAL_TYPES:
        attached = checked(given, fields.AttachedPart, where)
        return _attachment(attached, _USUAL_TYPES[kind], where, extras)
    if kind == "encrypted_content":  # from another agent, whom only its provider reads
        return Foreign(kind, "(encrypted for another provider)", True, extras)
    return Foreign(kind, in_words(given), False, extras)


def _attachment(
    given: fields.AttachedPart, usual_type: str, where: str, extras: Json
) -> Part:
    labels = [given.filename] if given.filename else []
    address = given.image_url or given.file_url or ""
    source = given.file_data or address
    if source.startswith("data:"):
        mime, data = _read_data_url(source, where)
    elif given.file_data:
        mime, data = _type_of(given.filename or "", usual_type), given.file_data
    elif address:
        return Media(_type_of(address, usual_type), "", address, labels, "", extras)
    else:
        problem = "it cannot read a `file_id`; send the data itself"
        return Media(usual_type, "", "", labels, problem, extras)
    if mime.startswith("text/"):  # few providers take text as a file
        return Document([Text(_decoded(data, where))], extras, labels=labels)
    return Media(mime or usual_type, data, "", labels, "", extras)


def _read_data_url(url: str, where: str) -> tuple[str, str]:
    """Its type, and its data in base64."""
    heading, comma, data = url.partition(",")
    if not comma:
        raise HttpError(400, f"{where}: the data URL has no comma before its data")
    if not heading.endswith(";base64"):
        data = base64.b64encode(unquote_to_bytes(data)).decode()
    return heading.removeprefix("data:").partition(";")[0], data


def _type_of(name: str, usual_type: str) -> str:
    suffix = name.partition("?")[0].rpartition(".")[2]
    guessed = mimetypes.types_map.get(f".{suffix.lower()}", usual_type)
    if usual_type.startswith("image/") and not guessed.startswith("image/"):
        return usual_type
    return guessed


def _decoded(data: str, where: str) -> str:
    try:
        return base64.b64decode(data).decode("utf-8-sig", errors="replace")
    except ValueError:
        raise HttpError(400, f"{where}: the file's data is not valid base64") from None
