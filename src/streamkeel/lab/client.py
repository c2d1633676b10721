"""A client that notes all that it gets, and when.

It reads with h11 and `json`, not with our code.
"""

import json
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import h11
import trio

from streamkeel.core.failure import Json
from streamkeel.net.wire import Wire

_CLOSE_SECONDS = 5  # how long the server may take to close, after the body
UPGRADE = {
    "connection": "Upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def question(**fields: Any) -> Json:
    messages = [{"role": "user", "content": "Tell me about keels."}]
    return {
        "model": "claude-test",
        "max_tokens": 32_000,
        "stream": True,
        "messages": messages,
        **fields,
    }


@dataclass
class Seen:
    """All that a client saw of one response, and the ways in which to read it.

    Times are seconds since the request was sent.
    """

    status: int = 0  # 0 if no head came
    headers: dict[str, str] = field(default_factory=dict)
    head_time: float = 0
    chunks: list[tuple[float, bytes]] = field(default_factory=list)
    complete: bool = False  # the HTTP body ended properly
    closed: bool = False  # and then the server closed the connection, with no reset
    end_time: float = 0

    @cached_property
    def body(self) -> bytes:
        return b"".join(data for _, data in self.chunks)

    @cached_property
    def json(self) -> Any:
        return json.loads(self.body)

    @cached_property
    def events(self) -> list[Json]:
        """Those of a stream that are whole and hold JSON."""
        events = []
        for line in self.body.split(b"\n")[:-1]:
            if line.startswith(b"data:"):
                with suppress(ValueError):
                    events.append(json.loads(line[5:]))
        return events

    @cached_property
    def message(self) -> Json:
        """The reply as an SDK would gather it, whether streamed or not."""
        if self.headers.get("content-type") != "text/event-stream":
            return dict(self.json)
        message: Json = {"content": [], "usage": {}, "stop_reason": None}
        for event in self.events:
            _gather(message, event)
        return message

    @property
    def blocks(self) -> list[Json]:
        return list(self.message.get("content", []))

    @property
    def text(self) -> str:
        texts = [block["text"] for block in self.blocks if block["type"] == "text"]
        return "".join(texts)

    @property
    def stop_reason(self) -> str | None:
        return self.message.get("stop_reason")


def _gather(message: Json, event: Json) -> None:
    blocks = message["content"]
    match event["type"]:
        case "message_start":
            message.update(event["message"], content=[])
        case "content_block_start":
            blocks.append(dict(event["content_block"]))
            blocks[-1].pop("partial_json", None)  # the input is gathered there
        case "content_block_delta":
            _apply(blocks[-1], event["delta"])
        case "content_block_stop" if "partial_json" in blocks[-1]:
            arguments = blocks[-1].pop("partial_json") or "{}"
            blocks[-1]["input"] = json.loads(arguments)
        case "message_delta":
            usage = {**message["usage"], **event["usage"]}
            message.update(event["delta"], usage=usage, content=blocks)


_GROWN_BY = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "partial_json": "input_json_delta",
}


def _apply(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name in _GROWN_BY:
            if delta.get("type") == _GROWN_BY[name]:  # SDKs know a delta by its type
                block[name] = block.get(name, "") + value
        elif name == "citation":
            earlier = block.get("citations") or []
            block["citations"] = [*earlier, value]
        elif name != "type":
            block[name] = value


def header_dict(head: h11.Request | h11.Response) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in head.headers}


def request_bytes(
    body: Json | bytes,
    headers: dict[str, str] | None = None,
    method: str = "POST",
    path: str = "/v1/messages",
) -> bytes:
    if not isinstance(body, bytes):
        body = json.dumps(body).encode()
    fields = {
        "host": "localhost",
        "connection": "close",
        "content-length": str(len(body)),
    }
    if headers:
        fields.update(headers)
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode("latin-1") + body


async def exchange(
    sock: socket.socket, request: bytes, seen: Seen | None = None
) -> Seen:
    """Send `request` and read to the close.

    Pass `seen` to keep what came before a cancellation.
    """
    wire = Wire(sock)
    try:
        with suppress(OSError):
            wire.write(request)
            await wire.drain()
        return await read_response(wire, seen)
    finally:
        wire.close()


async def read_response(wire: Wire, seen: Seen | None = None) -> Seen:
    if seen is None:
        seen = Seen()
    start = trio.current_time()
    http = h11.Connection(h11.CLIENT)
    http.send(h11.Request(method="GET", target="/", headers=[("host", "localhost")]))
    with suppress(OSError, h11.RemoteProtocolError):
        while not seen.complete:
            event = http.next_event()
            if event is h11.NEED_DATA:
                http.receive_data(await wire.receive())
            elif isinstance(event, h11.Response):
                seen.status = event.status_code
                seen.head_time = trio.current_time() - start
                seen.headers = header_dict(event)
            elif isinstance(event, h11.Data):
                seen.chunks.append((trio.current_time() - start, bytes(event.data)))
            seen.complete = isinstance(event, h11.EndOfMessage)
        surplus, _ = http.trailing_data
        if not surplus:
            with trio.move_on_after(_CLOSE_SECONDS):
                seen.closed = await wire.receive() == b""
    seen.end_time = trio.current_time() - start
    return seen
