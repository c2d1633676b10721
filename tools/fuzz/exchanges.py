"""An exchange without its I/O, a hundred times faster than the rig."""

import sys
import zlib
from collections.abc import Iterable, Iterator

import msgspec

from streamkeel.config.settings import Recovery
from streamkeel.core.failure import Cause, Failure, Headers, HttpError
from streamkeel.core.frontend import Frontend, Request
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.core.turn import Turn, TurnState
from streamkeel.lab.callers.base import Posted
from streamkeel.lab.client import Seen
from streamkeel.observe.trace import Trace
from streamkeel.protocols.frontends import FRONTENDS
from streamkeel.routing.health import Health
from streamkeel.routing.turns import planned_turn
from streamkeel.runtime.sender import Sender

AGAIN = b"<again>"  # in a stream's input, it separates the bodies of the attempts
RESET = b"<reset>"  # after a body that does not end cleanly
FRONTEND = {frontend.name: frontend for frontend in FRONTENDS}
Body = Iterable[bytes]  # read by read; its last may be RESET


class Notebook:
    """An `Outbox` that notes what its client would see."""

    def __init__(self) -> None:
        self.seen = Seen(complete=True, closed=True)

    def start_stream(self, headers: Headers) -> None:
        self.seen.status = 200
        self.seen.headers = {name.decode(): text.decode() for name, text in headers}
        self.seen.headers["connection"] = "close"

    def stream(self, data: bytes, *, last: bool = False) -> None:
        self.seen.chunks.append((0, data))

    def respond(self, status: int, body: bytes, headers: Headers) -> None:
        self.start_stream([(b"content-type", b"application/json"), *headers])
        self.seen.status = status
        self.stream(body)


def parsed(frontend: Frontend, address: str, body: bytes) -> Prompt:
    path, mark, query = address.partition("?")
    request = Request(path, mark + query, [], body)
    return frontend.parse(request, room=sys.maxsize, counting=False)


def prompt_for(protocol: str, posted: Posted) -> Prompt:
    return parsed(FRONTEND[protocol], posted.path, msgspec.json.encode(posted.body))


def refusal(frontend: Frontend, error: HttpError) -> Seen:
    notebook = Notebook()
    body, headers = frontend.word(error)
    notebook.respond(error.status, body, headers)
    return notebook.seen


def exchange(
    frontend: Frontend,
    prompt: Prompt,
    target: Target,
    bodies: Iterable[Body],
    *,
    is_late: bool = False,
) -> Seen:
    """If it `is_late`, the response's head goes out before the first attempt."""
    plan, notebook = Health().plan(prompt, [target], 0), Notebook()
    turn = planned_turn(frontend, prompt, "0", plan, Recovery())
    sender = Sender(notebook, frontend, turn, Trace("0", 0), None, 0)
    if is_late:
        sender.release_head(0)
    failure: Failure | None = Failure(Cause.UPSTREAM_ERROR)
    for body in bodies:
        try:
            _attempt(turn, sender, body)
        except Failure as caught:
            wait = turn.recover(caught, 0, 60, 0)
            failure = turn.failure or caught
            if wait is None:
                break
        if turn.state is TurnState.WHOLE:
            failure = None
            break
    turn.end(failure, 0)
    sender.end(failure, 0)
    while sender.late_pieces:
        sender.send_late_piece(0)
    return notebook.seen


def _attempt(turn: Turn, sender: Sender, body: Body) -> None:
    turn.begin_attempt(0)
    for piece in body:
        if piece is RESET:
            turn.end_of_body(clean=False)
        else:
            turn.feed(piece)
        if turn.state is not TurnState.READING:
            return
        sender.pass_on(0)
    turn.end_of_body(clean=True)


def reads(body: bytes, size: int) -> Iterator[bytes]:
    data = body.removesuffix(RESET)
    yield from pieces_of(data, size)
    if data != body:
        yield RESET


def pieces_of(data: bytes, size: int) -> list[bytes]:
    return [data[at : at + size] for at in range(0, len(data), size)]


def draw(data: bytes, choices: int) -> int:
    """By the input, so that a finding repeats."""
    return zlib.crc32(data) % choices


def read_size(data: bytes) -> int:
    return 1 + draw(data, 40)
