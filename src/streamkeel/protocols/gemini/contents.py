"""A conversation as Gemini's `contents`."""

from streamkeel.core import marks
from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Media, Thought, ToolCall
from streamkeel.protocols.translation import plain
from streamkeel.protocols.translation.conversation import (
    Conversation,
    FlatResult,
    Reminder,
    Speech,
)

# Google's documented stand-in for the signature of a call that it did not make.
DUMMY_SIGNATURE = "skip_thought_signature_validator"


def contents_of(ask: Ask, conversation: Conversation) -> list[Json]:
    contents: list[Json] = []
    calls: list[ToolCall] = []
    for speech in conversation.speeches:
        if speech.by_model:
            calls = speech.calls
            contents.append({"role": "model", "parts": _model_parts(speech, ask)})
            if ask.plain and any(marks.upstream_call_id(call.id) for call in calls):
                conversation.changes.add(plain.SIMPLE_IDS)
        else:
            contents.append({"role": "user", "parts": _user_parts(speech, calls, ask)})
    return contents


def _model_parts(speech: Speech, ask: Ask) -> list[Json]:
    parts: list[Json] = []
    signatures: dict[str, str] = {}  # for the next "text" and the next "call"
    if ask.target.facts.signed_calls:
        signatures["call"] = DUMMY_SIGNATURE  # the first must have one
    for piece in speech.pieces:
        if isinstance(piece, Thought):
            _, payload = marks.read_signature(piece.signature)
            place, _, signature = payload.partition(":")
            signatures[place] = signature
            continue
        if isinstance(piece, ToolCall):
            called = {**_identity(piece, ask), "args": piece.arguments}
            parts.append({"functionCall": called})
            signature = signatures.pop("call", "")
        else:
            parts.append({"text": piece})
            signature = signatures.pop("text", "")
        if signature:
            parts[-1]["thoughtSignature"] = signature
    return parts


def _identity(call: ToolCall, ask: Ask) -> Json:
    upstream_id = marks.upstream_call_id(call.id)
    if upstream_id and not ask.plain:  # without ids, results are matched by their order
        return {"id": upstream_id, "name": call.name}
    return {"name": call.name}


def _user_parts(speech: Speech, calls: list[ToolCall], ask: Ask) -> list[Json]:
    pieces = speech.pieces
    results = {p.call_id: p for p in pieces if isinstance(p, FlatResult)}
    if not results:
        return [_part(p) for p in pieces if isinstance(p, str | Reminder | Media)]

    # As parts of their own, reminders would make the model leak its thoughts. The
    # person's words must be parts all the same: a model does not obey a tool's output.
    reminders = [piece.text for piece in pieces if isinstance(piece, Reminder)]
    spoken = [piece for piece in pieces if isinstance(piece, str | Media)]
    responses: list[Json] = []
    beside: list[Media] = []
    for call in calls:
        result = results[call.id]
        words = result.text
        if call is calls[-1]:
            words = "\n\n".join([words, *reminders])
        outcome = "error" if result.failed else "output"
        response = {**_identity(call, ask), "response": {outcome: words}}
        for media in result.media:
            if media.data and ask.target.facts.media_in_results:
                response.setdefault("parts", []).append(_media(media))
            else:
                beside.append(media)
        responses.append({"functionResponse": response})
    return [*responses, *map(_media, beside), *map(_part, spoken)]


def _part(piece: str | Reminder | Media) -> Json:
    if isinstance(piece, Media):
        return _media(piece)
    if isinstance(piece, Reminder):
        return {"text": piece.text}
    return {"text": piece}


def _media(media: Media) -> Json:
    if media.url:
        return {"fileData": {"mimeType": media.mime, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.mime, "data": media.data}}
