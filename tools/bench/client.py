"""The load client. It only notes what arrives and when, for `replies` to read later."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Self

import httptools
from msgspec.json import encode

from rig.children import HOST

from .prompts import Prompt
from .protocols import MESSAGES, Protocol
from .script import Script

KEY = "sk-bench-0123456789abcdef"  # LiteLLM wants one; the others ignore it
HEAD = (
    "POST {path} HTTP/1.1\r\nhost: {host}:{port}\r\ncontent-type: application/json\r\n"
    "{key_headers}\r\ncontent-length: {length}\r\n\r\n"
)


@dataclass
class Reply:
    script: Script | None
    protocol: Protocol = MESSAGES
    asked_at: float = field(default_factory=time.monotonic)
    status: int = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    # The parts of the body, as they came.
    reads: list[tuple[float, bytes]] = field(default_factory=list)
    complete: bool = False  # the body ended as HTTP says it must
    # Known only for Messages. Also set when no text will come.
    text_began: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def body(self) -> bytes:
        return b"".join(data for _, data in self.reads)


class Client:
    """Asks one server for one model. It reuses connections, as real clients do."""

    def __init__(
        self, port: int, model: str = "", protocol: Protocol = MESSAGES
    ) -> None:
        self.port, self.model, self.protocol = port, model, protocol
        self.idle: list[_Connection] = []
        self.open: set[_Connection] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self.open:
            connection.transport.abort()

    async def begin(self, prompt: Prompt | None, path: str = "") -> Reply:
        protocol = self.protocol
        body = encode(protocol.spell(prompt.fields, self.model)) if prompt else b""
        head = HEAD.format(
            path=path or protocol.path.format(model=self.model),
            host=HOST,
            port=self.port,
            key_headers=protocol.key_headers.format(key=KEY),
            length=len(body),
        )
        # Its clock starts here, so connecting counts as delay.
        reply = Reply(prompt and prompt.script, protocol)
        if self.idle:
            connection = self.idle.pop()
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(
                lambda: _Connection(self), HOST, self.port
            )
        connection.reply = reply
        connection.transport.write(head.encode() + body)
        return reply

    async def ask(self, prompt: Prompt | None, path: str = "") -> Reply:
        reply = await self.begin(prompt, path)
        await reply.ended.wait()
        return reply


class _Connection(asyncio.Protocol):
    def __init__(self, client: Client) -> None:
        self.client = client
        self.parser = httptools.HttpResponseParser(self)
        self.reply: Reply | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.client.open.add(self)

    def data_received(self, data: bytes) -> None:
        self.read_at = time.monotonic()
        self.parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.reply.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.reply.status = self.parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self.reply.reads.append((self.read_at, data))
        if not self.reply.text_began.is_set() and b"text_delta" in data:
            self.reply.text_began.set()

    def on_message_complete(self) -> None:
        self._end(complete=True)
        if self.parser.should_keep_alive():
            self.client.idle.append(self)
        else:
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        self.client.open.discard(self)
        if self in self.client.idle:
            self.client.idle.remove(self)
        if self.reply:
            framing = {b"content-length", b"transfer-encoding"}
            framed = self.reply.headers.keys() & framing
            self._end(complete=not (framed or error))

    def _end(self, complete: bool) -> None:
        reply, self.reply = self.reply, None
        reply.complete = complete
        reply.text_began.set()
        reply.ended.set()
