"""The `content` of a chat completions message, as parts."""

from streamkeel.core.failure import HttpError, Json
from streamkeel.core.prompt import Foreign, Media, Part, Text
from streamkeel.protocols.media import USUAL_FILE, file_from, image_from
from streamkeel.protocols.openai.request_shapes import ChatPart, FileField
from streamkeel.protocols.parsing import checked

_ONLY_NATIVE = "works only on an OpenAI-compatible upstream"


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
        return image_from(url, given)
    if part.type == "file" and part.file:
        return _file(part.file, given, where)
    if part.type in ("text", "refusal", "image_url", "file"):
        raise HttpError(400, f"{where}: Object missing required field `{part.type}`")
    if part.type == "input_audio":
        problem = f"`input_audio` {_ONLY_NATIVE}"
        return Media("audio/*", untranslatable=problem, extras=given)
    words = f"[An attachment of the type {part.type[:64]} is left out.]"
    return Foreign(part.type, words, known=False, extras=given)


def _file(file: FileField, given: Json, where: str) -> Part:
    if not file.file_data:
        problem = f"a `file_id` {_ONLY_NATIVE}; send `file_data`"
        return Media(USUAL_FILE, untranslatable=problem, extras=given)
    return file_from(file.file_data, file.filename, given, where)
