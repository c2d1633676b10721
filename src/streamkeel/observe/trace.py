"""What happened to one request. It holds no prompt text."""

from typing import Literal

from msgspec import Struct

from streamkeel.core.attempt import Record
from streamkeel.core.events import Usage
from streamkeel.core.failure import Cause
from streamkeel.core.setback import Phase

Outcome = Literal["clean", "recovered", "cut", "refused", "client_left"]
SILENCE = 3  # seconds without upstream bytes that show as silence
MAX_MARKS = 200


class Trace(Struct):
    """A request's attempts and its ending, for the log, the metrics and the page.

    `marks` is its timeline: (time, what began then, a note). A span is a `Phase` or
    "silence". A moment is "failure", noting the cause, or "attempt", noting its way and
    any lowered effort, or "reattach". All times are on trio's clock.
    """

    id: str
    started: float
    model: str = ""  # as the client named it: text from outside
    session: str = ""  # as the client named its conversation: text from outside
    records: list[Record] = []
    marks: list[tuple[float, str, str]] = []
    heard: float = 0  # the latest upstream bytes
    alive: float = 0  # the latest sign that a silent far end is still at work
    reattaches: int = 0  # cuts that cost nothing: the upstream went on from that byte
    phase: Phase = Phase.WAITING
    first_content: float | None = None
    ended: float | None = None
    outcome: Outcome | None = None
    status: int = 0
    cause: Cause | None = None  # of the ending, or of the failure recovered from
    restarted: bool = False  # the answer was given afresh after a seam
    usage: Usage | None = None  # as the client was told
    remarks: list[str] = []  # for the log: fixed phrases and numbers

    @property
    def target(self) -> str:
        """The latest attempt's, as upstream/model."""
        return self.records[-1].target if self.records else ""

    @property
    def attempts(self) -> int:
        return sum(not record.continued for record in self.records)

    def attempt_began(self, now: float, way: str, effort: str | None = None) -> None:
        self.mark(now, "attempt", f"{way} {effort}" if effort else way)
        self._enter(now, Phase.WAITING)

    def heard_from(self, now: float, phase: Phase) -> None:
        if phase is not self.phase or now - self.heard > SILENCE:
            self._note_silence(now)
            self._enter(now, phase)
        self.heard = now

    def still_there(self, now: float) -> None:
        self.alive = now

    def reattached(self, now: float) -> None:
        self.reattaches += 1
        self.mark(now, "reattach")

    def attempt_failed(self, now: float, cause: Cause) -> None:
        self._note_silence(now)
        self.mark(now, "failure", cause.label)

    def mark(self, time: float, what: str, note: str = "") -> None:
        if len(self.marks) >= MAX_MARKS:
            # The start, the end and the failures say the most.
            later = range(MAX_MARKS // 2, len(self.marks))
            dull = (at for at in later if self.marks[at][1] != "failure")
            del self.marks[next(dull, later[0])]
        self.marks.append((time, what, note))

    def _note_silence(self, now: float) -> None:
        if now - self.heard > SILENCE:
            self.mark(self.heard, "silence")

    def _enter(self, now: float, phase: Phase) -> None:
        self.phase = phase
        self.mark(now, phase.value)
        if self.first_content is None and phase is not Phase.WAITING:
            self.first_content = now
