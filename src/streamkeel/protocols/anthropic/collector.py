"""A Messages reply as one document, for `stream: false`."""

from collections.abc import Sequence

import msgspec

from streamkeel.core.events import Channel, Finished, Usage, Whole
from streamkeel.core.failure import Failure, Json
from streamkeel.protocols.anthropic import pieces

_SETTLED = ("type", "role", "model", "content", "usage")  # whatever an ending says


class Collector:
    """A `Writer` that gathers the message, and gives nothing until it is whole."""

    keepalive = b""

    def __init__(self, request_id: str, model: str, checks: Sequence[str] = ()) -> None:
        self._request_id = request_id
        self._model = model
        self._checks = checks
        self._message: Json = {}
        self._block: Json = {}
        self._texts: list[str] = []  # of the open block
        self._document = b""

    def take(self) -> bytes:
        document, self._document = self._document, b""
        return document

    def start(self, extras: Json, usage: Usage) -> None:
        request_id, model = self._request_id, self._model
        self._message = pieces.opening_message(request_id, model, extras, usage)

    def open(self, channel: Channel, extras: Json) -> None:
        self._block = pieces.empty_block(channel, extras)
        self._message["content"].append(self._block)

    def text(self, text: str) -> None:
        self._texts.append(text)

    def thinking(self, text: str) -> None:
        self._texts.append(text)

    def detail(self, extras: Json) -> None:
        delta = extras["delta"]
        if delta["type"] == "citations_delta":
            if not isinstance(self._block.get("citations"), list):
                self._block["citations"] = []
            self._block["citations"].append(delta.get("citation"))

    def close(self, signature: str | None) -> None:
        self._block[self._block["type"]] = "".join(self._texts)
        self._texts.clear()
        if signature is not None:
            self._block["signature"] = signature

    def whole(self, block: Whole) -> None:
        for opening, deltas in pieces.whole_blocks(block):
            self._message["content"].append(gathered(opening, deltas))

    def aside(self, extras: Json) -> None:
        """A document has no place for it."""

    def finish(self, finished: Finished, usage: Usage) -> None:
        event = pieces.closing_event(finished, usage, self._checks)
        self._message["usage"].update(event["usage"])
        delta = event.pop("delta")
        settled = {name: self._message[name] for name in _SETTLED}
        self._message |= event | delta | settled
        self._document = msgspec.json.encode(self._message)

    def fail(self, failure: Failure, usage: Usage) -> None:
        """The client gets an HTTP error instead."""


def gathered(opening: Json, deltas: list[Json]) -> Json:
    block = dict(opening)
    for delta in deltas:
        if delta["type"] == "input_json_delta":
            block["input"] = msgspec.Raw(delta["partial_json"])
        elif opening["type"] != "tool_use":  # such as a compaction
            block.update(delta, type=opening["type"])
    return block
