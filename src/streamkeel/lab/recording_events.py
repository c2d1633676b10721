"""A reply's bytes as events that two runs can be compared by, in any protocol."""

import re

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
_COUNTS = ("usage", "usageMetadata")


def is_keepalive(frame: bytes) -> bool:
    return bool(_KEEPALIVE.fullmatch(frame.strip()))


def events_in(body: bytes) -> list[bytes]:
    frames = [frame.strip() for frame in _BLANK_LINE.split(body)]
    events = [frame for frame in frames if not _is_filler(frame)]
    # The first count is provisional, and `message_delta` has the one that holds.
    if events and events[0].startswith(b"event: message_start"):
        events[0] = events[0].partition(b',"usage":')[0]
    return events


def meaning(event: bytes, *, with_counts: bool) -> object:
    """Without what may change between releases: the order of keys, and estimates."""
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


def _is_filler(frame: bytes) -> bool:
    if is_keepalive(frame):
        return True
    return bool(_EMPTY_DELTA.search(frame) or _REMARK.search(frame))
