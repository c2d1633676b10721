"""One upstream request, and the record that it leaves."""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct, structs

from streamkeel.core.dialect import Ask, Decoder
from streamkeel.core.events import (
    CallPiece,
    Event,
    Outward,
    Place,
    Sealed,
    Searched,
    Thinking,
    Usage,
    WholeCall,
)
from streamkeel.core.failure import Cause, Failure, Kind
from streamkeel.core.portable import portable
from streamkeel.core.prompt import BYTES_PER_TOKEN
from streamkeel.core.resume import Way
from streamkeel.core.setback import CUTS, Phase, Setback

# On an upstream that hides its calls, a cut after this much silence is taken for one.
_SILENT_CALL_SECONDS = 30


class Record(Struct):
    """What one upstream request was and what it cost. It holds no text."""

    upstream: str
    target: str
    began: float
    continued: bool  # the upstream itself asked for it, so it is no further try
    ended: float | None = None
    usage: Usage = Usage()
    cause: Cause | None = None  # of its failure
    key: str = ""  # the label of the key that it was sent with
    status: int = 0  # of the response, once its head has come
    way: Way = Way.FRESH  # how it goes on from the attempts before it


class Attempt:
    """Reads one response. It keeps the books, and passes on what is for the client."""

    def __init__(self, ask: Ask, decoder: Decoder, record: Record) -> None:
        self.ask = ask
        self.record = record
        self.phase = Phase.WAITING
        self._decoder = decoder
        self._is_native = ask.is_native
        self._place = Place.IN_TEXT
        self._characters = 0  # of its output, in case the upstream never counts it
        self._thoughts: list[str] = []
        self._heard = False

    def feed(self, data: bytes) -> list[Outward]:
        self._heard = True
        return self._sift(self._decoder.feed(data))

    def close(self, *, clean: bool) -> list[Outward]:
        return self._sift(self._decoder.close(clean=clean))

    def setback(self, failure: Failure, now: float, silence: float) -> Setback:
        """It has failed, after `silence` seconds without a byte."""
        life = now - self.record.began
        if failure.cause is Cause.STALL:
            life = max(life - silence, 0)
        place = self._place_of(failure, silence)
        thoughts, call = "".join(self._thoughts), self._decoder.cut_call()
        return Setback(failure, self.phase, place, life, self._heard, thoughts, call)

    def _place_of(self, failure: Failure, silence: float) -> Place:
        if failure.kind is Kind.DIVERGED:
            return Place.IN_TEXT
        if self._place in (Place.IN_CALL, Place.AFTER_STOP):
            return self._place
        may_be_calling = self.ask.target.dialect.hides_calls and self.ask.prompt.tools
        if may_be_calling and failure.cause in CUTS:
            if silence >= _SILENT_CALL_SECONDS:
                return Place.IN_SILENCE
        return self._place

    def count(self) -> Usage:
        """Book what the upstream has counted so far."""
        usage = self._decoder.usage()
        if usage.extras and not self._is_native:
            usage = structs.replace(usage, extras={})
        self.record.usage = usage
        return usage

    def so_far(self) -> Usage:
        """The counts until now. The output is estimated if the upstream's lags."""
        usage = self._decoder.usage()
        estimate = math.ceil(self._characters / BYTES_PER_TOKEN)
        return structs.replace(usage, output=max(usage.output, estimate))

    def settle(self, *, complete: bool) -> None:
        """Fill in what the upstream did not count, as it cannot when it is cut."""
        usage = self.count()
        if not (complete and usage.output):
            usage = structs.replace(usage, output=self.so_far().output)
        if usage.output and not usage.prompt:
            estimate = self.ask.prompt.estimate_tokens()
            usage = structs.replace(usage, input=estimate, estimated=True)
        self.record.usage = usage

    def _sift(self, events: list[Event]) -> list[Outward]:
        if not self._is_native:
            events = portable(events)
        outward: list[Outward] = []
        for event in events:
            if isinstance(event, str):
                self._characters += len(event)
                self.phase = Phase.TEXT
            elif isinstance(event, Thinking):
                self._characters += len(event.text)
                self._thoughts.append(event.text)
                self.phase = Phase.THINKING
            elif isinstance(event, CallPiece):
                self._characters += len(event.text)
                continue
            elif isinstance(event, Place):
                self._place = event
                continue
            elif _is_call(event):
                self.phase = Phase.CALL
            outward.append(event)
        if self._place is Place.IN_CALL:
            self.phase = Phase.CALL
        return outward


def _is_call(event: Outward) -> bool:
    if isinstance(event, Sealed):
        return event.is_call
    return isinstance(event, WholeCall | Searched)


def usage_of(records: Sequence[Record], estimate: Callable[[], int]) -> Usage:
    """The output of all, but the input of one: clients size their context by it."""
    usages = [record.usage for record in records]
    output = sum(usage.output for usage in usages)
    reasoning = sum(usage.reasoning for usage in usages)
    for usage in usages:
        if usage.prompt and not usage.estimated:
            return structs.replace(usage, output=output, reasoning=reasoning)
    answered = [usage for usage in usages if usage.output] or usages or [Usage()]
    last = answered[-1]
    input_ = last.input or estimate()
    return structs.replace(
        last, input=input_, output=output, reasoning=reasoning, estimated=True
    )
