"""A request body's JSON, decoded at a cost that is linear, bounded and known.

Three bytes of JSON can become a Python object of sixty, so a body's length says little
about its memory. The number of its values does, and they can be counted beforehand.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from streamkeel.core.failure import HttpError
from streamkeel.core.frontend import NoRoom
from streamkeel.protocols import half_pairs
from streamkeel.protocols.json_count import count_values

MAX_DEPTH = 200  # far beyond any real request, and far within Python's recursion limit
MAX_VALUES = 1_000_000  # keys among them; as many tokens fill the largest context
VALUE_BYTES = 128  # an object, its place in its parent, and its part of checked copies
_PIECE_BYTES = 2**16  # mending makes an object for each match, so it works in pieces
_HIDDEN_BACKSLASH = b"\0"  # which no valid JSON holds


def decode(data: bytes, room: int) -> tuple[Any, int]:
    """The value, and the bytes of memory that it takes. `room` is how many it may."""
    value, size, _ = decode_with_source(data, room)
    return value, size


def decode_with_source(data: bytes, room: int) -> tuple[Any, int, bytes]:
    """Also the JSON text that the value came from: `data`, mended if it had to be."""
    _check_values(data, room)
    try:
        value, source = _parse(data)
    except RecursionError:
        raise _too_deep() from None
    values, text_bytes = _measure(value)
    return value, values * VALUE_BYTES + max(text_bytes, len(data)), source


def _check_values(data: bytes, room: int) -> None:
    affordable = min(MAX_VALUES, (room - len(data)) // VALUE_BYTES)
    values = count_values(data, enough=affordable, most=MAX_VALUES)
    if values > MAX_VALUES:
        raise HttpError(413, f"the request holds more than {MAX_VALUES:,} JSON values")
    if values > affordable:
        raise NoRoom(len(data) + values * VALUE_BYTES)


def _parse(data: bytes) -> tuple[object, bytes]:
    try:
        return msgspec.json.decode(data), data
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if _HIDDEN_BACKSLASH in data:
            raise _invalid(error) from None
    # A client that cuts text inside an emoji keeps the half in its history, and sends
    # it on every turn.
    mended = _without_half_pairs(data)
    try:
        return msgspec.json.decode(mended), mended
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _invalid(error) from None


def _without_half_pairs(data: bytes) -> bytes:
    """Each lone surrogate becomes U+FFFD."""
    # After this, every backslash begins an escape.
    hidden = data.replace(half_pairs.ESCAPED_BACKSLASH, _HIDDEN_BACKSLASH)
    mended = bytearray()
    for piece in _pieces_with_whole_pairs(hidden):
        replaced = half_pairs.LONE_HALF.sub(rb"\\ufffd", piece)
        mended += replaced.replace(_HIDDEN_BACKSLASH, half_pairs.ESCAPED_BACKSLASH)
    return bytes(mended)


def _pieces_with_whole_pairs(hidden: bytes) -> Iterator[bytes]:
    start = 0
    while (end := hidden.find(b"\\", start + _PIECE_BYTES)) >= 0:
        if half_pairs.WHOLE_PAIR.match(hidden, end - half_pairs.ESCAPE_BYTES):
            end += half_pairs.ESCAPE_BYTES
        yield hidden[start:end]
        start = end
    yield hidden[start:]


def _measure(value: object) -> tuple[int, int]:
    """The number of values and keys, and the memory of their text. Checks the depth."""
    count = text_bytes = 0
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        keys: list[str] = []
        children: list[object] = []
        for item in level:
            if type(item) is str:
                # One emoji makes each character of its string take four bytes.
                text_bytes += item.__sizeof__()
            elif type(item) is dict:
                keys += item
                children += item.values()
            elif type(item) is list:
                children += item
        count += len(level) + len(keys)
        text_bytes += "".join(keys).__sizeof__()
        if not children:
            return count, text_bytes
        level = children
    raise _too_deep()


def _invalid(error: Exception) -> HttpError:
    return HttpError(400, f"the request body is not valid JSON: {error}")


def _too_deep() -> HttpError:
    return HttpError(400, f"the request is nested more than {MAX_DEPTH} levels deep")
