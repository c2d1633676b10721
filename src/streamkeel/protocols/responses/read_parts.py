"""The content of a Responses message or tool output, as the prompt's parts."""

import msgspec

from streamkeel.core.failure import Json
from streamkeel.core.prompt import Foreign, Media, Part, Text
from streamkeel.protocols.media import file_from, image_from
from streamkeel.protocols.parsing import checked
from streamkeel.protocols.responses import request_fields as fields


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
    if kind in ("input_image", "input_file"):
        attached = checked(given, fields.AttachedPart, where)
        return _attachment(kind, attached, where, extras)
    if kind == "encrypted_content":  # from another agent, whom only its provider reads
        return Foreign(kind, "(encrypted for another provider)", True, extras)
    return Foreign(kind, in_words(given), False, extras)


def _attachment(
    kind: str, given: fields.AttachedPart, where: str, extras: Json
) -> Part:
    if kind == "input_image" and given.image_url:
        return image_from(given.image_url, extras)
    if source := given.file_data or given.file_url:
        return file_from(source, given.filename, extras, where)
    problem = "it cannot read a `file_id`; send the data itself"
    return Media("application/octet-stream", untranslatable=problem, extras=extras)
