"""Signed thinking, put where a chat completions client will give it back.

The protocol has no place for it, and many clients keep only a reply's text and each
call's id, name and arguments. So thinking that leads to a call rides in that call's id.
Any other, and any that is too large for an id, rides in `reasoning_details`.

Transcripts hold both forms, so every later release must read them.
"""

import base64
import zlib

import msgspec
from msgspec import Struct

from streamkeel.core import marks
from streamkeel.core.failure import Json

LONGEST_ID = 16_384
_IN_DETAIL = "streamkeel:1:thoughts:"
_MOST_GROWTH = 8  # in unpacking; prose grows about three times


class Keepsake(Struct, array_like=True):
    """One block of thinking."""

    at: int  # the characters of the reply's text that came before it
    text: str
    signature: str
    calls: int = 0  # that came before it


def id_with(call_id: str, keepsakes: list[Keepsake]) -> str | None:
    """None if they do not fit."""
    carrier = call_id + marks.THINKING_IN_ID + _packed(keepsakes)
    return carrier if len(carrier) <= LONGEST_ID else None


def in_id(given: str) -> list[Keepsake]:
    _, _, packed = given.partition(marks.THINKING_IN_ID)
    return _unpacked(packed) if packed else []


def detail_with(keepsakes: list[Keepsake], index: int) -> Json:
    """In OpenRouter's form for reasoning that only its author can read."""
    data = _IN_DETAIL + _packed(keepsakes)
    return {"type": "reasoning.encrypted", "data": data, "index": index}


def in_details(details: object) -> list[Keepsake] | None:
    """None if we wrote none of them."""
    if not isinstance(details, list):
        return None
    for detail in details:
        match detail:
            case {"data": str(data)} if data.startswith(_IN_DETAIL):
                return _unpacked(data.removeprefix(_IN_DETAIL))
    return None


def _packed(keepsakes: list[Keepsake]) -> str:
    document = msgspec.json.encode(keepsakes)
    squeezed = zlib.compress(document)
    if len(document) > _room_for(squeezed):  # such as one word, a million times
        squeezed = zlib.compress(document, level=0)
    return base64.urlsafe_b64encode(squeezed).decode().rstrip("=")


def _unpacked(packed: str) -> list[Keepsake]:
    """Nothing, if the client has cut or changed it. The reply can do without."""
    reader = zlib.decompressobj()
    try:
        squeezed = base64.urlsafe_b64decode(packed + "==")
        document = reader.decompress(squeezed, _room_for(squeezed) + 1)
        if not reader.eof:
            return []
        return msgspec.json.decode(document, type=list[Keepsake])
    except (ValueError, zlib.error, msgspec.DecodeError):
        return []


def _room_for(squeezed: bytes) -> int:
    """A request must not unpack to much more than the memory that it was allowed."""
    return len(squeezed) * _MOST_GROWTH
