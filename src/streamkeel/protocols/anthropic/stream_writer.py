"""A Messages reply as server-sent events."""

from collections.abc import Sequence

from msgspec.json import encode

from streamkeel.core.events import Channel, Finished, Usage, Whole
from streamkeel.core.failure import Failure, HttpError, Json
from streamkeel.protocols.anthropic import pieces

_DELTA = (
    b"event: content_block_delta\n"
    b'data: {"type":"content_block_delta","index":%d,'
    b'"delta":{"type":"%b_delta","%b":%b}}\n\n'
)


class StreamWriter:
    """A `Writer` that makes a frame of each step at once. No other code makes one."""

    keepalive = b": keepalive\n\n"

    def __init__(self, request_id: str, model: str, checks: Sequence[str] = ()) -> None:
        self._request_id = request_id
        self._model = model
        self._checks = checks
        self._frames: list[bytes] = []
        self._index = -1

    def take(self) -> bytes:
        data = b"".join(self._frames)
        self._frames.clear()
        return data

    def start(self, extras: Json, usage: Usage) -> None:
        message = pieces.opening_message(self._request_id, self._model, extras, usage)
        self._event({**extras, "type": "message_start", "message": message})

    def open(self, channel: Channel, extras: Json) -> None:
        self._begin(pieces.empty_block(channel, extras))

    def text(self, text: str) -> None:
        self._frames.append(_DELTA % (self._index, b"text", b"text", encode(text)))

    def thinking(self, text: str) -> None:
        self._delta(b"thinking", text)

    def detail(self, extras: Json) -> None:
        self._event({**extras, "index": self._index})

    def close(self, signature: str | None) -> None:
        if signature is not None:
            self._delta(b"signature", signature)
        self._event({"type": "content_block_stop", "index": self._index})

    def whole(self, block: Whole) -> None:
        for opening, deltas in pieces.whole_blocks(block):
            self._begin(opening)
            heading = {"type": "content_block_delta", "index": self._index}
            for delta in deltas:
                self._event({**heading, "delta": delta})
            self.close(None)

    def aside(self, extras: Json) -> None:
        self._event(extras)

    def finish(self, finished: Finished, usage: Usage) -> None:
        self._event(pieces.closing_event(finished, usage, self._checks))
        self._event({"type": "message_stop"})

    def fail(self, failure: Failure, usage: Usage) -> None:
        """It quotes no upstream, since clients retry on some words."""
        error = HttpError(502, f"{failure.headline}; this reply is incomplete")
        self._frames.append(b"event: error\ndata: %b\n\n" % pieces.error_body(error))

    def _begin(self, block: Json) -> None:
        self._index += 1
        heading = {"type": "content_block_start", "index": self._index}
        self._event({**heading, "content_block": block})

    def _delta(self, field: bytes, value: str) -> None:
        self._frames.append(_DELTA % (self._index, field, field, encode(value)))

    def _event(self, event: Json) -> None:
        name = event["type"].encode()
        self._frames.append(b"event: %b\ndata: %b\n\n" % (name, encode(event)))
