"""The client's side of an exchange."""

import math
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.core.frontend import Frontend
from streamkeel.core.nudges import count_nudges
from streamkeel.core.turn import Turn
from streamkeel.observe.trace import Trace
from streamkeel.runtime.outbox import Outbox, Tape

HEAD_SECONDS = 15
_ANY_CLIENT_WAITS = 55  # seconds for a head


class Flow(Enum):
    COLLECTING = auto()  # the reply will go out whole, as the client asked
    HOLDING_HEAD = auto()  # until the first content, so that an error gets its status
    HOLDING_ALL = auto()  # one more cut reply would make the client give up
    STREAMING = auto()


_FLOWING = (Flow.STREAMING, Flow.HOLDING_HEAD)


class Sender:
    """Moves what the turn has written to the outbox, as soon as that is wise.

    It calls `on_head` when a stream has begun that is to go on. None of it waits.
    """

    def __init__(
        self,
        outbox: Outbox,
        frontend: Frontend,
        turn: Turn,
        trace: Trace,
        tape: Tape | None,
        now: float,
    ) -> None:
        self.outbox = outbox
        self.relayed: Headers = []  # the latest upstream's, for the client
        self.wrote = now
        self.late_pieces: list[bytes] = []  # of the ending, each due after a pause
        self.on_head: Callable[[], None] | None = None
        self._spoke = now  # when it last wrote more than a keepalive
        self._frontend = frontend
        self._turn = turn
        self._trace = trace
        self._tape = tape
        client = turn.prompt.client
        self._nudges = count_nudges(turn.prompt)
        self.flow = Flow.HOLDING_HEAD
        self.head_due = now + HEAD_SECONDS
        if not turn.prompt.stream:
            self.flow, self.head_due = Flow.COLLECTING, math.inf
        elif self._nudges:
            self.head_due = now + client.nudged_head_seconds
            if self._nudges >= client.last_nudge:
                self.flow = Flow.HOLDING_ALL
        elif turn.schedule.target.dialect.is_gateway:  # it says when the head is due
            self.head_due = now + max(client.nudged_head_seconds, _ANY_CLIENT_WAITS)

    def pass_on(self, now: float) -> None:
        if self.flow in _FLOWING:
            self._send_frames(now)

    def keep_alive(self, now: float) -> None:
        prompt, reply = self._turn.prompt, self._turn.reply
        needs_pulse = now - self._spoke >= prompt.client.pulse_seconds
        if needs_pulse and not prompt.is_relayed:
            reply.pulse(thinks=bool(prompt.thinks))
            self._send_frames(now)
        else:
            self._write(reply.writer.keepalive, now)

    def release_head(self, now: float) -> None:
        """The head is due. After a nudge, only content may release it."""
        if not self._nudges:
            self._turn.reply.start()
        self._send_frames(now)
        if self.flow is not Flow.STREAMING:
            latest = self._turn.schedule.failure
            problem = latest.cause.phrase if latest else "it sent no content"
            raise Failure(Cause.DEADLINE, problem)

    def end(self, failure: Failure | None, now: float) -> None:
        """Send the turn's ending, or an HTTP error where that can still be given."""
        self.on_head = None
        with suppress(OSError):
            if failure and not self._is_committed():
                self._refuse(failure)
            elif self.flow is Flow.COLLECTING:
                self._respond(200, self._turn.reply.writer.take(), [])
            else:
                self._end_stream(now)

    def send_late_piece(self, now: float) -> None:
        piece = self.late_pieces.pop(0)
        self._write(piece, now, last=not self.late_pieces)

    def _end_stream(self, now: float) -> None:
        ending, prompt = self._turn.reply.writer.take(), self._turn.prompt
        if prompt.split_ending and not prompt.is_relayed:
            ending, *self.late_pieces = prompt.split_ending(ending)
        self._write(ending, now, last=not self.late_pieces)

    def _is_committed(self) -> bool:
        if self.flow is Flow.COLLECTING:
            return False
        prompt = self._turn.prompt
        if prompt.client.hears_errors_in_stream and not prompt.is_relayed:
            return True
        return self.flow is Flow.STREAMING or self._turn.reply.called

    def _refuse(self, failure: Failure) -> None:
        renamed = self._turn.schedule.target.model != self._turn.prompt.model
        error = failure.as_http(renamed=renamed)
        body, headers = self._frontend.word(error)
        self._respond(error.status, body, headers)

    def _send_frames(self, now: float) -> None:
        if data := self._turn.reply.writer.take():
            self._spoke = now
            self._write(data, now)

    def _write(self, data: bytes, now: float, *, last: bool = False) -> None:
        self.wrote = now
        if self._tape:
            self._tape.sent(data)
        if self.flow is not Flow.STREAMING:
            self.flow, self.head_due = Flow.STREAMING, math.inf
            self._trace.status = 200
            stream_type = (b"content-type", self._turn.prompt.stream_type)
            self.outbox.start_stream([stream_type, *self._headers()])
            if self.on_head:
                self.on_head()
        try:
            self.outbox.stream(data, last=last)
        except OSError:
            self.outbox.abort()  # so the watchdog sees a hang-up

    def _respond(self, status: int, body: bytes, headers: Headers) -> None:
        self._trace.status = status
        if self._tape:
            self._tape.sent(body)
        self.outbox.respond(status, body, self._headers() + headers)

    def _headers(self) -> Headers:
        return [*self.relayed, (b"x-streamkeel-request-id", self._trace.id.encode())]
