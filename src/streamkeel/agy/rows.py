"""What the rows of agy's `steps` table mean."""

from collections.abc import Iterator
from typing import NamedTuple

USER_INPUT, RESPONSE, ERROR_MESSAGE, BOOKKEEPING = 14, 15, 17, 98

# The row types that each step type on the stream may stand for. Anything else is a mismatch.
ROW_TYPES = {
    "user_input": {USER_INPUT},
    "agent_response": {RESPONSE},
    "error_message": {ERROR_MESSAGE},
    "checkpoint": {23},
    "system_message": {101},
    "subagent": {127},
    "tool": {5, 7, 8, 21, 132},
    "unknown": {BOOKKEEPING},
}
TOOL_TYPES = ROW_TYPES["tool"] | ROW_TYPES["subagent"]

DONE, FAILED = 3, 7
UNFINISHED = {1, 2, 8, 9, 11}  # pending, running, generating, waiting, queued

_ERROR_STEP_FIELD, _DETAILS_FIELD = 24, 3
_TEXT_FIELDS = (1, 9)  # as worded for the user, and for the model


class Row(NamedTuple):
    idx: int
    step_type: int
    status: int


class ErrorRow(NamedTuple):
    payload: bytes
    columns: tuple[object, ...]  # all of them, so that any edit shows


class Snapshot(NamedTuple):
    """The table as one transaction saw it."""

    file_id: tuple[int, int]
    rows: list[Row]  # in order of idx
    errors: dict[int, ErrorRow]


def error_texts(payload: bytes) -> set[bytes]:
    """The texts in an error row's protobuf payload; none if it is damaged."""
    try:
        return {
            text
            for step in _fields(payload, _ERROR_STEP_FIELD)
            for details in _fields(step, _DETAILS_FIELD)
            for text in _fields(details, *_TEXT_FIELDS)
        }
    except ValueError:
        return set()


def _fields(message: bytes, *numbers: int) -> Iterator[bytes]:
    """The values of the length-delimited fields with these numbers."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        match wire_type:
            case 0:
                _, at = _varint(message, at)
            case 1:
                at += 8
            case 5:
                at += 4
            case 2:
                size, start = _varint(message, at)
                at = start + size
                if number in numbers:
                    yield message[start:at]
            case _:
                raise ValueError("unknown wire type")
    if at > len(message):
        raise ValueError("truncated field")


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("unterminated number")
