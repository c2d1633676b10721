"""A reply's bytes as events that two runs can be compared by, in any protocol."""

import re
from contextlib import suppress

import msgspec

from streamkeel.protocols.decoding import object_in

_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_KEEPALIVE = re.compile(rb"|:.*|event: keepalive\n.*|data: \{\}")
# These come from a timer too, so their number depends on the clock's drift.
_EMPTY_DELTA = re.compile(
    rb'"delta":\{"type":"(text|thinking)_delta","\1":""\}\}\Z'
    rb'|"delta":\{"(reasoning_)?content":""\}|\Aevent: \S+\.delta\n.*"delta":""'
)
# The attempts tell as much.
_REMARK = re.compile(rb'"thinking":"\\n\\n\[streamkeel: [^"]+"\}\}\Z')
_HOLD = b'{"step":"hold"}'
_FIRST_COUNT = re.compile(rb',"usage":\{[^{}]*\}')
_COUNTS = ("usage", "usageMetadata")


def is_keepalive(frame: bytes) -> bool:
    return bool(_KEEPALIVE.fullmatch(frame.strip()))


def events_in(body: bytes) -> list[bytes]:
    events = [frame for frame in _frames(body) if not _is_filler(frame)]
    # The first count is provisional, and `message_delta` has the one that holds.
    if events and events[0].startswith(b"event: message_start"):
        events[0] = events[0].partition(b',"usage":')[0]
    return events


def steps_in(body: bytes) -> list[bytes]:
    """Of a relay's far end. Whether it says that it holds a call depends on timing."""
    steps = [line for line in body.split(b"\n") if line not in (b"", _HOLD)]
    if steps and steps[0].startswith(b'{"step":"start"'):
        steps[0] = _FIRST_COUNT.sub(b"", steps[0], count=1)
    return steps


def meaning(event: bytes, *, with_counts: bool) -> object:
    """Without what may change between releases: the order of keys, and estimates."""
    if event.startswith(b'"'):  # a far end's text, in which a brace opens nothing
        return event
    heading, brace, rest = event.partition(b"{")
    try:
        data = msgspec.json.decode(brace + rest)
    except msgspec.DecodeError:
        return event
    data.pop("sequence_number", None)  # empty deltas take numbers too
    if not with_counts:
        for name in _COUNTS:
            data.pop(name, None)
            object_in(data, "response").pop(name, None)
    return heading, data


def _frames(body: bytes) -> list[bytes]:
    with suppress(msgspec.DecodeError):  # Gemini's stream may be one array
        chunks = msgspec.json.decode(body, type=list[msgspec.Raw])
        return [b"data: " + chunk for chunk in chunks]
    return [frame.strip() for frame in _BLANK_LINE.split(body)]


def _is_filler(frame: bytes) -> bool:
    if is_keepalive(frame):
        return True
    return bool(_EMPTY_DELTA.search(frame) or _REMARK.search(frame))
