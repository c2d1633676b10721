"""A far end's steps as events."""

import msgspec

from streamkeel.core.events import (
    Aside,
    CallBegan,
    Channel,
    CutCall,
    Detail,
    Event,
    Finished,
    Opening,
    Place,
    Restarted,
    Sealed,
    Searched,
    Signed,
    Started,
    Stop,
    Thinking,
    Usage,
    WholeCall,
)
from streamkeel.core.failure import Cause, Failure, HttpError, RelayedFailure
from streamkeel.core.prompt import Prompt
from streamkeel.protocols import sse
from streamkeel.protocols.relay import steps
from streamkeel.protocols.relay.vetting import Unsound, Vetting, check_counts

_read = msgspec.json.Decoder(steps.Line).decode
_CAUSES = {cause.label: cause for cause in Cause}
# Where the far gateway itself turned a request away, and so has tried nothing.
_REFUSALS = {
    401: Cause.AUTH,
    403: Cause.FORBIDDEN,
    404: Cause.UNKNOWN_MODEL,
    408: Cause.RESET,
    413: Cause.TOO_LARGE,
    500: Cause.UPSTREAM_ERROR,
    503: Cause.BUSY,
    508: Cause.LOOP,
}
_INSTEAD = {529: 503}  # the contract lets no client see the first
_LONGEST_LINE = 2 * sse.MAX_FRAME_BYTES  # a held call, with its quotes escaped


class StepDecoder:
    """A `Decoder` for a reply's log."""

    def __init__(self, prompt: Prompt) -> None:
        self._vetting = Vetting(prompt)
        self._unended = bytearray()
        self._usage = Usage()
        self._channel = Channel.TEXT  # of the open block
        self._in_call = False

    def feed(self, data: bytes) -> list[Event]:
        lines, newline, rest = data.rpartition(b"\n")
        events: list[Event] = []
        if newline:
            lines, self._unended = bytes(self._unended + lines), bytearray()
            try:
                for line in lines.split(b"\n"):
                    self._add(_read(line), events)
            except (*sse.UNREADABLE, Unsound):
                events.append(Failure(Cause.MALFORMED))
        self._unended += rest
        if len(self._unended) > _LONGEST_LINE:
            events.append(Failure(Cause.OVERSIZED))
        return events

    def close(self, *, clean: bool) -> list[Event]:
        return [Failure(Cause.EOF if clean else Cause.RESET)]

    def usage(self) -> Usage:
        return self._usage

    def cut_call(self) -> CutCall | None:
        return None  # it is the far end that holds a call

    def _add(self, step: steps.Line, events: list[Event]) -> None:
        if isinstance(step, str):
            self._vetting.note_text(step)
            return events.append(step)
        event = self._event(step)
        self._vetting.check(event)
        if isinstance(step, steps.HoldStep):
            self._in_call = True
            events.append(Place.IN_CALL)
        elif self._in_call and isinstance(step, steps.CallStep | steps.SeamStep):
            self._in_call = False
            events.append(Place.IN_TEXT)
        if isinstance(step, steps.StartStep | steps.FinishStep | steps.FailStep):
            check_counts(step.usage)
            self._usage = step.usage
        events.append(event)

    def _event(self, step: steps.Step) -> Event:
        match step:
            case steps.ThinkStep(text):
                return Thinking(text)
            case steps.StartStep(usage, extras):
                return Started(extras, usage)
            case steps.OpenStep(channel, extras):
                self._channel = Channel[channel]
                return Opening(self._channel, extras)
            case steps.SignStep(signature):
                return Signed(signature)
            case steps.DetailStep(extras):
                return Detail(self._channel, extras)
            case steps.AsideStep(extras):
                return Aside(extras)
            case steps.HoldStep():
                return CallBegan()
            case steps.SeamStep():
                return Restarted()
            case steps.CallStep():
                return WholeCall(step.id, step.name, step.arguments, step.extras)
            case steps.SealedStep():
                return Sealed(step.extras, step.is_thinking, step.is_call)
            case steps.SearchStep():
                return Searched(step.id, step.query, step.sources)
            case steps.FinishStep():
                stop = Stop.__members__.get(step.stop, Stop.LIMIT)
                return Finished(stop, step.extras, step.sequence)
            case steps.FailStep():
                return failure_of(step)


def failure_of(step: steps.FailStep) -> Failure:
    if step.cause is None:
        cause = _REFUSALS.get(step.status, Cause.BAD_REQUEST)
        detail = step.message.removeprefix("streamkeel: ")
        detail = detail.removeprefix(f"{cause.phrase}; ")  # we say that ourselves
        return Failure(cause, detail, delay=step.retry_after, fields=step.fields)
    cause = _CAUSES.get(step.cause, Cause.UPSTREAM_ERROR)
    status = _INSTEAD.get(step.status, step.status)
    worded = HttpError(
        status, step.message, retry_after=step.retry_after, fields=step.fields
    )
    return RelayedFailure(cause, step.detail, step.upstream, worded)
