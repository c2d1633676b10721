"""The scripted provider, as a process."""

import asyncio
import contextlib
import functools
import gc
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import httptools
from msgspec.json import encode

from rig.children import HOST, WITH_TOOLS, free_port, scratch_home, serve_command

from . import dialects
from .script import Script

DIALECTS = {
    b":streamGenerateContent": dialects.gemini,
    b"/messages": dialects.anthropic,
    b"/chat/v1/chat/completions": dialects.openai,
    b"/responses/v1/responses": dialects.responses,
}
REFUSED_KEY = "refused-key"
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\n"
    b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
JSON_HEAD = (
    b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
)
END_OF_BODY = b"0\r\n\r\n"
SMALL_PIECE_BYTES = 4096
BYTES_PER_TOKEN = 4  # with a far lower count, the prompt would seem shortened


class Upstream(NamedTuple):
    port: int
    url: str


@contextlib.contextmanager
def start() -> Iterator[Upstream]:
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port)]
    with (
        scratch_home() as home,
        serve_command(command, home, port, "/healthz", WITH_TOOLS) as server,
    ):
        yield Upstream(port, server.url)


class State:
    """What the upstream remembers between requests."""

    def __init__(self) -> None:
        # Each with the rest of its reply.
        self.held: list[tuple[asyncio.Transport, bytes]] = []
        self.already_cut: set[int] = set()
        self.sent_at: dict[int, list[float]] = {}


class Connection(asyncio.Protocol):
    def __init__(self, state: State) -> None:
        self.state = state
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.url, self.body = b"", []
        self.is_key_refused = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.is_key_refused |= REFUSED_KEY.encode() in value

    def on_url(self, part: bytes) -> None:
        self.url += part

    def on_body(self, part: bytes) -> None:
        self.body.append(part)

    def on_message_complete(self) -> None:
        path = self.url.partition(b"?")[0]
        body, self.body = b"".join(self.body), []
        if path == b"/healthz":
            self.answer({})
        elif path == b"/release":
            while self.state.held:
                transport, rest = self.state.held.pop()
                transport.write(rest)
            self.answer({})
        elif path == b"/sent-at":
            self.answer(self.state.sent_at)
            self.state.sent_at.clear()
        elif self.is_key_refused:
            self.refuse(b"401 Unauthorized", "the key is not valid")
        elif path.endswith(b":countTokens"):
            if script := self.accept(body):
                self.answer({"totalTokens": script.counted_tokens()})
        elif dialect := _dialect_at(path):
            if script := self.accept(body):
                self.stream(script, dialect(script, len(body) // BYTES_PER_TOKEN))
        else:
            self.refuse(b"404 Not Found", f"no script for {path.decode()}")

    def accept(self, body: bytes) -> Script | None:
        """The request's script, or None if it has been refused."""
        script = Script.find(body)
        if len(body) >= script.least_request_bytes:
            return script
        self.refuse(b"400 Bad Request", "part of the request is missing")
        return None

    def refuse(self, status: bytes, message: str) -> None:
        self.answer({"error": {"message": message}}, status)

    def answer(self, value: object, status: bytes = b"200 OK") -> None:
        body = encode(value)
        self.transport.write(JSON_HEAD % (status, len(body)) + body)

    def stream(self, script: Script, frames: dialects.Frames) -> None:
        opening, texts, closing = frames
        if script.frame_chars:
            texts = dialects.split(b"".join(texts), SMALL_PIECE_BYTES)
        writes = list(map(_chunk, texts))
        writes[0] = STREAM_HEAD + b"".join(map(_chunk, opening)) + writes[0]
        writes[-1] += b"".join(map(_chunk, closing)) + END_OF_BODY

        if script.cut_after and script.seed not in self.state.already_cut:
            self.state.already_cut.add(script.seed)
            self.transport.write(b"".join(writes[: script.cut_after]))
            self.transport.close()
        elif script.hold:
            self.transport.write(writes[0])
            self.state.held.append((self.transport, b"".join(writes[1:])))
        elif script.gap_ms:
            self.pace(script, writes[::-1], time.monotonic())
        else:
            self.transport.write(b"".join(writes))

    def pace(self, script: Script, stack: list[bytes], due: float) -> None:
        if self.transport.is_closing():
            return
        if script.timed:
            self.state.sent_at.setdefault(script.seed, []).append(time.monotonic())
        self.transport.write(stack.pop())
        if stack:
            due += script.gap_ms / 1000
            asyncio.get_running_loop().call_at(due, self.pace, script, stack, due)


def _dialect_at(path: bytes) -> Callable[[Script, int], dialects.Frames] | None:
    for ending, dialect in DIALECTS.items():
        if path.endswith(ending):
            return dialect
    return None


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


async def _serve(port: int) -> None:
    connection = functools.partial(Connection, State())
    listen = asyncio.get_running_loop().create_server
    plain = await listen(connection, HOST, port, backlog=4096)
    gc.freeze()  # a full collection would show up as delay
    await plain.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
