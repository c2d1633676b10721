"""A conversation as the input items of a Responses request."""

from collections.abc import Iterator
from itertools import groupby

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Media, Thought, ToolCall
from streamkeel.protocols.responses.memo import Memo, memo_of
from streamkeel.protocols.translation import openai_terms
from streamkeel.protocols.translation.conversation import (
    Conversation,
    FlatResult,
    Piece,
    Reminder,
    Speech,
    as_json,
)

Said = list[str | Media]


def items_of(ask: Ask, conversation: Conversation) -> list[Json]:
    items: list[Json] = []
    if conversation.system:
        # Not as `instructions`, which some models put last, where no cache reaches.
        items.append(_message("system", conversation.system))
    ids = openai_terms.call_ids(ask, conversation)
    for speech in conversation.speeches:
        if speech.by_model:
            items += _reply(speech, ids)
        else:
            items += _user(speech, ids, ask)
    return items


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


def _reply(speech: Speech, ids: dict[str, str]) -> Iterator[Json]:
    before = Memo()  # of the thought that the next piece follows
    for piece in _with_texts_joined(speech.pieces):
        if isinstance(piece, Thought):
            before = memo_of(piece)
            if item := before.reasoning_item(piece.text):
                yield item
            continue
        if isinstance(piece, ToolCall):
            yield _call(piece, ids, before)
        elif isinstance(piece, str):
            yield _answer(piece, before)
        before = Memo()


def _with_texts_joined(pieces: list[Piece]) -> Iterator[Piece]:
    for kind, run in groupby(pieces, type):
        if kind is str:
            yield "".join(map(str, run))
        else:
            yield from run


def _answer(text: str, memo: Memo) -> Json:
    item = _message("assistant", text)
    if memo.message_id:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item.update(id=memo.message_id, status="completed", content=content)
    if memo.phase:
        item["phase"] = memo.phase
    return item


def _call(call: ToolCall, ids: dict[str, str], memo: Memo) -> Json:
    item = {
        "type": "function_call",
        "call_id": ids[call.id],
        "name": call.name,
        "arguments": as_json(call.arguments),
    }
    if memo.call_item_id:
        item["id"] = memo.call_item_id
    return item


def _user(speech: Speech, ids: dict[str, str], ask: Ask) -> Iterator[Json]:
    holds_media = ask.target.facts.media_in_results and not ask.plain
    said: Said = []
    for piece in speech.pieces:
        if isinstance(piece, FlatResult):
            call_id = ids[piece.call_id]
            output = _output(piece, holds_media=holds_media)
            yield {"type": "function_call_output", "call_id": call_id, "output": output}
            if piece.media and not holds_media:
                said += [f"Attachments from tool call {call_id}:", *piece.media]
        elif isinstance(piece, Reminder):
            said.append(piece.text)
        elif isinstance(piece, str | Media):
            said.append(piece)
    if said:
        yield _message("user", _content(said))


def _output(result: FlatResult, *, holds_media: bool) -> str | list[Json]:
    if not (result.media and holds_media):
        return openai_terms.result_text(result)
    words = result.text
    if result.failed:
        words = f"Error: {words}"
    if not words:
        return _content([*result.media])
    return _content([words, *result.media])


def _content(said: Said) -> str | list[Json]:
    if any(isinstance(piece, Media) for piece in said):
        return list(map(_part, said))
    return "\n\n".join(map(str, said))


def _part(piece: str | Media) -> Json:
    if isinstance(piece, str):
        return {"type": "input_text", "text": piece}
    url = openai_terms.url_of(piece)
    if piece.mime.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if piece.url:
        return {"type": "input_file", "file_url": url}
    return {"type": "input_file", "filename": _file_name(piece), "file_data": url}


def _file_name(media: Media) -> str:
    """The upstream wants one, and tells the kind of file by its ending."""
    import mimetypes  # it reads the system's tables, which few requests need

    return "document" + (mimetypes.guess_extension(media.mime) or "")
