"""One request's tasks, and their one ending."""

from contextlib import suppress
from enum import Enum, auto

import trio

from streamkeel.config.settings import Timeouts
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.frontend import Frontend
from streamkeel.core.turn import Turn, TurnState
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.bugs import log_bug
from streamkeel.observe.trace import Outcome, Trace
from streamkeel.runtime.alarm import Alarm
from streamkeel.runtime.link_watch import LinkWatch
from streamkeel.runtime.outbox import Outbox, Tape
from streamkeel.runtime.pace import UNHURRIED, Pace
from streamkeel.runtime.reader import Reader
from streamkeel.runtime.sender import Flow, Sender

_PAUSE_SECONDS = 0.3  # for a client to read what it has been sent


class ExchangeState(Enum):
    RUNNING = auto()
    FAILED = auto()  # its nursery is being cancelled
    ENDED = auto()


class Exchange:
    """One nursery runs the upstream reader, the keepalive ticker and the watchdog.

    Whichever of them meets a failure that recovery cannot mend records it, and cancels
    the nursery. `_end` then writes the ending, and is the only code that does.
    """

    def __init__(
        self,
        outbox: Outbox,
        frontend: Frontend,
        turn: Turn,
        upstreams: Upstreams,
        timeouts: Timeouts,
        trace: Trace,
        tape: Tape | None = None,
        pace: Pace = UNHURRIED,
    ) -> None:
        now = trace.heard = trio.current_time()
        trace.records, trace.remarks = turn.records, turn.remarks.for_log
        self.state = ExchangeState.RUNNING
        self._turn = turn
        self._timeouts = timeouts
        self._trace = trace
        self._deadline = now + timeouts.total
        self._sender = Sender(outbox, frontend, turn, trace, tape, now)
        self._ticker_alarm = Alarm()
        self._watchdog_alarm = Alarm()
        self._link = link = LinkWatch(trace, self._watchdog_alarm)
        self._reader = Reader(turn, upstreams, self._sender, trace, tape, pace, link)
        self._failure: Failure | None = None
        self._nursery: trio.Nursery

    async def run(self) -> None:
        """If cancelled, as at shutdown, it still writes the ending."""
        try:
            try:
                await self._run_tasks()
            except Exception as error:
                log_bug(error, self._trace.id)
                self.state, self._failure = ExchangeState.FAILED, Failure(Cause.BUG)
            finally:
                failure = self._end()
                await self._send_late_pieces()
            if failure is None:
                await self._reader.read_to_the_end()
        finally:
            await self._close()

    async def _close(self) -> None:
        """The client does not wait while an upstream is told to stop."""
        if not self._reader.may_wait_to_close:
            return await self._reader.close()
        async with trio.open_nursery() as closing:
            closing.start_soon(self._sender.outbox.finish)
            await self._reader.close()
            closing.cancel_scope.cancel()  # the connection's own close does the rest

    async def _run_tasks(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._sender.on_head = lambda: self._nursery.start_soon(self._tick)
            self._nursery.start_soon(self._watch)
            if failure := await self._reader.run(self._deadline):
                self._fail(failure)
            self._ticker_alarm.dismiss()
            self._watchdog_alarm.dismiss()

    def _fail(self, failure: Failure) -> None:
        if self.state is ExchangeState.RUNNING:
            self.state, self._failure = ExchangeState.FAILED, failure
        self._nursery.cancel_scope.cancel()

    async def _tick(self) -> None:
        """It starts with the response head."""
        sender, alarm = self._sender, self._ticker_alarm
        while not alarm.dismissed:
            wrote = sender.wrote
            with alarm.at(wrote + self._timeouts.keepalive):
                await trio.sleep_forever()
            if not alarm.dismissed and sender.wrote == wrote:
                self._break_silence(trio.current_time())

    def _break_silence(self, now: float) -> None:
        sender = self._sender
        if not sender.outbox.is_behind:
            sender.keep_alive(now)
            return
        sender.wrote = now
        if not self._reader.waits_for_client:  # else it sends, and sees the progress
            with suppress(OSError):  # the watchdog sees the hang-up
                sender.outbox.flush()

    async def _watch(self) -> None:
        """Waits for the client to leave, or for the nearest deadline.

        An event does not wake it, but only moves a number that it reads on waking.
        """
        sender, alarm = self._sender, self._watchdog_alarm
        silence_due = self._trace.heard + self._timeouts.idle
        try:
            while not alarm.dismissed:
                due = min(silence_due, self._link.due, sender.head_due, self._deadline)
                with alarm.at(due):
                    await sender.outbox.wait_for_hangup()
                    raise Failure(Cause.CLIENT_LEFT)
                if not alarm.dismissed:
                    silence_due = self._keep_deadlines(trio.current_time())
        except Failure as failure:
            self._fail(failure.to_keep())

    def _keep_deadlines(self, now: float) -> float:
        """Returns when the upstream's silence will next be too long."""
        if now >= self._deadline:
            raise Failure(Cause.DEADLINE)
        if now >= self._sender.head_due:
            self._sender.release_head(now)
        self._link.keep_deadline(now)
        silence_due = max(self._trace.heard, self._trace.alive) + self._timeouts.idle
        if now < silence_due:
            return silence_due
        if self._reader.waits_for_client:
            raise Failure(Cause.CLIENT_LEFT)
        self._reader.give_up_attempt()
        return now + self._timeouts.idle

    def _end(self) -> Failure | None:
        turn, trace, sender = self._turn, self._trace, self._sender
        failure = self._deciding_failure()
        self.state = ExchangeState.ENDED
        trace.ended = now = trio.current_time()
        trace.outcome = self._outcome(failure)
        if failure:
            failure.upstream = failure.upstream or turn.schedule.target.provider.name
            trace.cause = failure.cause
        trace.usage = turn.end(failure, now)
        trace.restarted = turn.answer.restarted
        if trace.outcome == "client_left":
            sender.on_head = None
            sender.outbox.abort()
        else:
            sender.end(failure, now)
        return failure

    async def _send_late_pieces(self) -> None:
        while self._sender.late_pieces:
            with trio.CancelScope(shield=True):
                await trio.sleep(_PAUSE_SECONDS)
            self._sender.send_late_piece(trio.current_time())

    def _deciding_failure(self) -> Failure | None:
        """A reply that is whole stays so, whatever deadline passed meanwhile."""
        failure = self._failure
        if failure and failure.cause in (Cause.CLIENT_LEFT, Cause.BUG):
            return failure
        if self._turn.state is TurnState.WHOLE:
            return None
        return failure or Failure(Cause.SHUTDOWN)  # it was cancelled from outside

    def _outcome(self, failure: Failure | None) -> Outcome:
        if failure is None:
            return "recovered" if self._trace.cause else "clean"
        if failure.cause is Cause.CLIENT_LEFT:
            return "client_left"
        return "cut" if self._sender.flow is Flow.STREAMING else "refused"
