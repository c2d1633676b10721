"""One request from its first attempt to its last frame."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial

from msgspec import structs

from streamkeel.core.attempt import Attempt, Record, usage_of
from streamkeel.core.delivery import Delivery
from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Aside,
    CallBegan,
    Checkpoint,
    Finished,
    Outward,
    Place,
    Restarted,
    Started,
    Stop,
    Usage,
)
from streamkeel.core.failure import Cause, Failure, Kind, RelayedFailure
from streamkeel.core.frontend import Writer
from streamkeel.core.planner import Planner
from streamkeel.core.policy import Progress
from streamkeel.core.prompt import Prompt
from streamkeel.core.remarks import Remarks
from streamkeel.core.reply import Reply, ReplyState
from streamkeel.core.resume import Way
from streamkeel.core.schedule import Schedule
from streamkeel.core.setback import CUTS, Phase, Setback
from streamkeel.core.struggle import NO_STRUGGLE, Struggle
from streamkeel.core.verdict import judge_ending

_ORDERLY = (Stop.END, Stop.CALL)


class TurnState(Enum):
    READY = auto()  # for an attempt
    READING = auto()
    PAUSED = auto()  # the upstream asked for a further request, which is no failure
    WHOLE = auto()
    ENDED = auto()


class Turn:
    """Bytes from upstreams go in, and bytes for the client come out.

    Its driver sends what `begin_attempt` returns, and feeds in the response while the
    state is READING. A failed attempt raises `Failure`, and `recover` says whether
    another follows. From any state, `end` writes the last frames.

        READY ──begin_attempt──▶ READING ──feed──▶ WHOLE ──end──▶ ENDED
          ▲                       │  ▲ │
          └────────recover────────┘  └ PAUSED
    """

    def __init__(
        self,
        prompt: Prompt,
        request_id: str,
        schedule: Schedule,
        new_writer: Callable[[], Writer],
        cut_stop: Stop = Stop.LIMIT,
        earlier: Struggle = NO_STRUGGLE,
        *,
        may_lower_effort: bool = True,
    ) -> None:
        self.prompt = prompt
        self.schedule = schedule
        self.state = TurnState.READY
        self.records: list[Record] = []
        self._usage = partial(usage_of, self.records, prompt.estimate_tokens)
        self._delivery = Delivery(prompt, partial(_new_reply, new_writer, self._usage))
        self.answer = self._delivery.answer
        self.remarks = Remarks(prompt, self._delivery)
        self._planner = Planner(
            prompt,
            request_id,
            schedule,
            self.answer,
            earlier,
            may_lower_effort=may_lower_effort,
        )
        self._cut_stop = cut_stop
        self._attempt: Attempt | None = None
        self._advice = ""
        self._finished: Finished | None = None  # the latest attempt's

    @property
    def reply(self) -> Reply:
        return self._delivery.reply

    @property
    def phase(self) -> Phase:
        return self._attempt.phase if self._attempt else Phase.WAITING

    @property
    def struggle(self) -> Struggle:
        return self._planner.patience.struggle

    @property
    def verdict(self) -> Failure | None:
        """The final error, once no further attempt is worth making."""
        return self._planner.patience.verdict()

    @property
    def failure(self) -> Failure | None:
        """The one to report, if the reply ends now."""
        return self.verdict or self.schedule.failure

    @property
    def lowered_effort(self) -> str | None:
        return self._planner.form.ask.effort

    def usage_so_far(self) -> Usage:
        """Of the attempt under way, whose record is filled in only when it ends."""
        return self._attempt.so_far() if self._attempt else Usage()

    def begin_attempt(self, now: float) -> Outbound:
        assert self.state in (TurnState.READY, TurnState.PAUSED)
        continued = self.state is TurnState.PAUSED
        if continued:
            self._close_books(now, None)
        target = self.schedule.target
        record = Record(target.provider.name, target.name, now, continued)
        self.records.append(record)
        self.state = TurnState.READING

        ask = self._continuation() if continued else self._next_ask()
        record.way = self.answer.way
        outbound, decoder = self._planner.form.begin(ask, now)
        self._attempt = Attempt(ask, decoder, record)
        self._advice = outbound.advice
        stops_by_itself = ask.is_native and target.dialect.names_stop_sequence
        self._delivery.keep_limits(
            stop_sequences=not stops_by_itself,
            max_tokens=ask.max_tokens if outbound.unlimited else None,
        )
        if ask.plain:
            self.remarks.plain_form(record.upstream, outbound.simplified)
        return outbound

    def feed(self, data: bytes) -> None:
        assert self._attempt
        self._handle(self._attempt, self._attempt.feed(data))

    def end_of_body(self, *, clean: bool) -> None:
        assert self._attempt
        self._handle(self._attempt, self._attempt.close(clean=clean))

    def recover(
        self, failure: Failure, now: float, patience: float, silence: float
    ) -> float | None:
        """The wait before the next attempt, or None if the reply must end here.

        `patience` is the longest wait that will do. `silence` came before the failure.
        """
        planner, setback = self._planner, Setback(failure)
        if attempt := self._attempt:
            setback = attempt.setback(failure, now, silence)
            if attempt.phase is not Phase.WAITING:
                planner.form.answered()
        self._close_books(now, failure)
        self.state = TurnState.READY
        if failure.cause is Cause.BAD_REQUEST:
            failure.advice = self._advice
        self._delivery.release_call(is_sound=failure.cause in CUTS)
        grew = self._delivery.interrupt(setback.place)
        notes, effort = planner.salvage.notes.text, self.lowered_effort
        if not self.reply.irrevocable:
            planner.take_stock(setback, grew=grew, moved_on=self._has_moved_on())
        wait = self._wait_after(setback, now, patience)
        if wait is not None:
            self._tell_of_changes(notes, effort)
        self.reply.interrupt()
        return wait

    def end(self, failure: Failure | None, now: float) -> Usage:
        """Write the upstream's own ending, or else the terminal sequence."""
        self._delivery.flush()
        self._close_books(now, failure)
        self.state = TurnState.ENDED
        usage = self._usage()
        if failure and self.prompt.is_relayed:
            self.reply.fail(failure, usage)  # the near end writes the notice
        elif failure:
            self.reply.cut(failure, self._stop_for_a_cut(), usage)
        else:
            assert self._finished
            self.schedule.progressed()
            self._planner.form.succeeded()
            self.reply.finish(self._finished, usage)
        return usage

    def _has_moved_on(self) -> bool:
        """Whether the latest attempt left a new checkpoint, with output behind it."""
        bookmark = self._planner.salvage.bookmark
        if bookmark is None or bookmark.tries or not self.records[-1].usage.output:
            return False
        spent = sum(record.usage.output for record in self.records)
        return spent < bookmark.ask.max_tokens

    def _wait_after(
        self, setback: Setback, now: float, patience: float
    ) -> float | None:
        failure = setback.failure
        out_of_room = bool(self.answer.text) and self._delivery.room_left() <= 0
        if self.prompt.stream and (out_of_room or failure.cause is Cause.MISFIT):
            # The client has it all, and nothing more could join it.
            self.schedule.note(failure, secondary=failure.kind is Kind.DIVERGED)
            return None
        if out_of_room:
            self._planner.approaches.give_up_resuming()
        wait = self._planner.act(setback, self._progress(setback.place), now, patience)
        return None if self.verdict else wait

    def _tell_of_changes(self, old_notes: str, old_effort: str | None) -> None:
        planner = self._planner
        if planner.approaches.has_checkpoint(planner.form.ask):
            return
        has_new_notes = planner.salvage.notes.text not in ("", old_notes)
        effort = self.lowered_effort if self.lowered_effort != old_effort else None
        if has_new_notes or effort:
            self.remarks.thinking_goes_on(from_notes=has_new_notes, effort=effort)

    def _next_ask(self) -> Ask:
        ask = self._planner.next_ask()
        self._delivery.call = self._planner.salvage.call
        self._delivery.repeat = self._planner.approaches.repeat
        if self.answer.way is Way.CHECKPOINT:
            return ask
        max_tokens = self.prompt.max_tokens  # a restart writes the whole answer
        if self.answer.resumed:
            max_tokens = self._delivery.room_left()
        return structs.replace(ask, max_tokens=max_tokens)

    def _continuation(self) -> Ask:
        assert self._finished
        return structs.replace(
            self._planner.form.ask,
            mid_text=bool(self.answer.text),
            checkpoint=self._finished.checkpoint,
        )

    def _handle(self, attempt: Attempt, events: list[Outward]) -> None:
        delivery = self._delivery
        if delivery.reply.state is ReplyState.UNSTARTED:
            attempt.count()  # the reply's start gives the input
        for event in events:
            if isinstance(event, str):
                delivery.add(event)
            elif isinstance(event, Failure):
                raise event
            elif isinstance(event, Finished):
                return self._finish(attempt, event)
            elif isinstance(event, Started):
                self._start(event)
            elif isinstance(event, Restarted):
                delivery.restart()
            elif isinstance(event, CallBegan):
                delivery.show_text()
            elif isinstance(event, Checkpoint):
                self._mark(attempt, event.token)
            elif isinstance(event, Aside):
                if not delivery.call:  # it may speak of the call's tail alone
                    delivery.reply.aside(event.extras)
            else:
                delivery.add(event)
            if finished := delivery.cut_off:
                return self._become(TurnState.WHOLE, finished)

    def _start(self, started: Started) -> None:
        self.reply.adopt(started.extras)
        if started.usage:
            self.reply.start(started.usage)

    def _mark(self, attempt: Attempt, token: str) -> None:
        if not self._delivery.repeat:
            self._planner.salvage.mark(token, attempt.ask)

    def _finish(self, attempt: Attempt, finished: Finished) -> None:
        delivery = self._delivery
        if finished.checkpoint and self._may_go_on(attempt):
            self._mark(attempt, finished.checkpoint)
            return self._become(TurnState.PAUSED, finished)
        if finished.stop is Stop.REFUSAL and self._may_object_to_notes(attempt):
            raise Failure(Cause.FLAGGED)
        if delivery.call:
            # At a limit or a refusal, a server may close the JSON by itself.
            if not delivery.release_call(is_sound=finished.stop in _ORDERLY):
                raise Failure(Cause.DIVERGED)
            # A provider's verdict on the call's tail says nothing of the whole.
            finished = Finished(Stop.CALL)
        delivery.release_repeat()
        is_text = not delivery.reply.irrevocable
        if is_text and finished.stop is not Stop.REFUSAL:
            delivery.release_join()
        if delivery.cut_off:
            return self._become(TurnState.WHOLE, delivery.cut_off)
        if is_text and finished.stop is Stop.END:
            self.answer.confirm_end()
        if attempt.ask.target.dialect.is_gateway:
            return self._become(TurnState.WHOLE, finished)
        stop = judge_ending(finished.stop, attempt.ask, delivery)
        self.remarks.check_length_read(attempt)
        self._become(TurnState.WHOLE, structs.replace(finished, stop=stop))

    def _may_object_to_notes(self, attempt: Attempt) -> bool:
        has_answered = attempt.phase in (Phase.TEXT, Phase.CALL)
        return bool(self._planner.salvage.notes.text) and not has_answered

    def _become(self, state: TurnState, finished: Finished) -> None:
        self.state = state
        self._finished = finished

    def _may_go_on(self, attempt: Attempt) -> bool:
        attempt.settle(complete=True)
        if not attempt.record.usage.output:
            raise Failure(Cause.EMPTY)
        spent = 0  # by this request and those that it continues
        for record in reversed(self.records):
            spent += record.usage.output
            if not record.continued:
                break
        return spent < attempt.ask.max_tokens

    def _close_books(self, now: float, failure: Failure | None) -> None:
        if self.state is TurnState.READY:
            return  # no attempt is under way
        if self._attempt:
            is_counted = failure is None or isinstance(failure, RelayedFailure)
            self._attempt.settle(complete=is_counted)
            self._attempt = None
        self.records[-1].ended = now
        self.records[-1].cause = failure.cause if failure else None

    def _progress(self, cut: Place) -> Progress:
        if self.reply.irrevocable:
            return Progress.CALL
        if cut in (Place.IN_CALL, Place.IN_SILENCE):
            return Progress.IN_CALL
        return Progress.TEXT if self.answer.text else Progress.NOTHING

    def _stop_for_a_cut(self) -> Stop | None:
        if self.prompt.client.needs_error_ending:
            return None
        if self.prompt.schema is not None:
            return Stop.LIMIT  # half a document must never look like a finished one
        return self._cut_stop


def _new_reply(new_writer: Callable[[], Writer], usage: Callable[[], Usage]) -> Reply:
    return Reply(new_writer(), usage)
