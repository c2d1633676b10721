"""An HTTP upstream that plays a script, faults included."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import h11
import msgspec
import trio

from streamkeel.core.failure import Json
from streamkeel.lab.client import header_dict
from streamkeel.lab.dialects import DialectName
from streamkeel.net.wire import Wire
from streamkeel.platforms import sockets

PlayStep = bytes | float  # bytes to send as one HTTP chunk, or seconds to pause


@dataclass
class Play:
    """One response. With no `status`, even the head is never sent."""

    steps: Sequence[PlayStep] = ()
    ending: Literal["clean", "reset", "stall"] = "clean"
    status: int | None = 200
    headers: dict[str, str] = field(default_factory=dict)
    head_delay: float = 0


def json_play(
    status: int, document: object, headers: dict[str, str] | None = None
) -> Play:
    headers = {"content-type": "application/json", **(headers or {})}
    return Play([msgspec.json.encode(document)], status=status, headers=headers)


@dataclass
class Received:
    """One request as the scripted upstream got it."""

    path: str
    headers: dict[str, str]
    data: bytes
    time: float

    @cached_property
    def body(self) -> Json:
        return msgspec.json.decode(self.data, type=Json)

    @property
    def dialect(self) -> DialectName:
        if "/chat/completions" in self.path:
            return "openai"
        if "/responses" in self.path:
            return "responses"
        if "/v1/messages" in self.path or "/anthropic/" in self.path:
            return "anthropic"
        return "gemini"


Script = Callable[[Received], Play]


def in_turn(*plays: Play | Script) -> Script:
    """Each request gets the next play, and the last play repeats."""
    left = list(plays)

    def script(request: Received) -> Play:
        play = left[0]
        if len(left) > 1:
            del left[0]
        if isinstance(play, Play):
            return play
        return play(request)

    return script


class ScriptedUpstream:
    """Answers each request with the `Play` that its script gives.

    It keeps the requests for a test to look at, unless `remember` is false.
    """

    def __init__(self, script: Script, *, remember: bool = True) -> None:
        self.script = script
        self.requests: list[Received] = []
        self.connections = 0
        self.open_connections = 0
        self._remember = remember

    async def handle(self, sock: socket.socket) -> None:
        wire = Wire(sock)
        self.connections += 1
        self.open_connections += 1
        try:
            with suppress(OSError, h11.RemoteProtocolError):
                await self._serve(wire)
        finally:
            self.open_connections -= 1
            wire.close()

    async def _serve(self, wire: Wire) -> None:
        http = h11.Connection(h11.SERVER)
        while request := await _read_request(wire, http):
            if self._remember:
                self.requests.append(request)
            await _play(wire, http, self.script(request))
            if http.our_state is not h11.DONE:
                return
            http.start_next_cycle()


async def _read_request(wire: Wire, http: h11.Connection) -> Received | None:
    path = ""
    headers = {}
    body = bytearray()
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                go_on = h11.InformationalResponse(status_code=100, headers=[])
                wire.write(http.send(go_on))
            http.receive_data(await wire.receive())
        elif isinstance(event, h11.Request):
            path = event.target.decode()
            headers = header_dict(event)
        elif isinstance(event, h11.Data):
            body += event.data
        elif isinstance(event, h11.EndOfMessage):
            return Received(path, headers, bytes(body), trio.current_time())
        else:
            return None


async def _play(wire: Wire, http: h11.Connection, play: Play) -> None:
    await _pause(wire, play.head_delay)
    if play.status is not None:
        wire.write(http.send(_head(play.status, play.headers)))
        await _send_steps(wire, http, play.steps)
        if play.ending == "clean":
            wire.write(http.send(h11.EndOfMessage()))
            await wire.drain()
            return
    if play.ending == "stall":
        await _pause(wire, float("inf"))
    else:
        await _reset_on_close(wire.socket)


def _head(status: int, headers: dict[str, str]) -> h11.Response:
    fields = {"content-type": "text/event-stream", **headers}
    encoded = [(name.encode(), text.encode("latin-1")) for name, text in fields.items()]
    return h11.Response(status_code=status, headers=encoded)


async def _send_steps(
    wire: Wire, http: h11.Connection, steps: Sequence[PlayStep]
) -> None:
    for step in steps:
        if not isinstance(step, bytes):
            await _pause(wire, step)
        elif step:
            wire.write(http.send(h11.Data(data=step)))
            await wire.drain()


async def _reset_on_close(sock: socket.socket) -> None:
    if not sockets.is_tcp(sock):
        return
    await trio.sleep(0.02)  # a reset may discard what the peer has not read yet
    sockets.reset_on_close(sock)


async def _pause(wire: Wire, seconds: float) -> None:
    """As a real upstream does, this notices a caller that leaves."""
    if seconds:
        with trio.move_on_after(seconds):
            await wire.receive()
            raise ConnectionAbortedError
