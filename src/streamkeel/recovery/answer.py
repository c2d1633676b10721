"""The answer across attempts: what was delivered, how the next attempt goes on from it, and the join."""

import re
from enum import Enum, auto

from streamkeel.failure import Cause, Failure, Json
from streamkeel.messages import marks
from streamkeel.messages.events import Block, Content, Signed, is_thinking
from streamkeel.recovery import resume

_FURTHER_SENTENCE = re.compile(r"([.!?:]\s|[。！？\n])\s*+\S")
_LONGEST_SENTENCE = 300


class Way(Enum):
    """How an attempt relates to the text before it."""

    FRESH = "fresh"
    PREFILL = "prefill"
    ASKED = "asked"
    RESTART = "restart"


class Cut(Enum):
    """Where an attempt broke off, as far as the upstream let us know."""

    IN_TEXT = auto()
    IN_SILENCE = auto()  # Gemini says nothing while it writes a call
    AFTER_TEXT = auto()
    IN_CALL = auto()
    AFTER_STOP = auto()  # Gemini's STOP, with no clean end to confirm it


class Seam:
    """The text so far is abandoned, and the answer starts again."""


class Answer:
    def __init__(self, restarts: float) -> None:
        self.way = Way.FRESH
        self.restarts = restarts  # how often the text may still be abandoned
        self.restarted = False
        self._pieces: list[str] = []
        self._furthest = 0
        self._cut = Cut.IN_TEXT
        self._complies = False  # the model has gone on when asked
        # Of this attempt:
        self._grew = self._prompt_altered = False
        self._splice: resume.Splice | None = None  # while the join is unverified
        self._waiting: list[Content] = []  # what came before the join
        self._copied: int | None = None  # the old text's length, if the model repeated all of it

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def resumed(self) -> bool:
        return self.way in (Way.PREFILL, Way.ASKED)

    def next_attempt(
        self, messages: list[Json], *, restart: bool, prefill: bool, smaller_steps: bool
    ) -> list[Json]:
        """The history to send, so that the attempt's text joins this answer."""
        self.way, self._splice = Way.FRESH, None
        if old := self.text:
            plan = None if restart else (resume.by_prefill if prefill else resume.by_asking)(messages, old)
            self.way = Way.RESTART if plan is None else Way.PREFILL if prefill else Way.ASKED
            messages, self._splice = plan or (messages, resume.by_restart(old))
        self._grew, self._prompt_altered = False, self.resumed or smaller_steps
        self._waiting, self._copied = [], None
        return resume.in_smaller_steps(messages) if smaller_steps else messages

    def admit(self, event: Content) -> list[Content | Seam]:
        """What may be delivered now. Raises DIVERGED if the attempt does not join the old text."""
        if self._prompt_altered:
            # This thinking was signed against a prompt that the client never saw.
            if isinstance(event, Signed):
                event = Signed(marks.OURS)
            elif isinstance(event, Block) and is_thinking(event):
                return []
        if self._splice is not None:
            return self._join(self._splice, event)
        if isinstance(event, str):
            self._pieces.append(event)
            self._grew = self._grew or not event.isspace()
        return [event]

    def conclude(self, stop_reason: str) -> list[Content | Seam]:
        """The attempt ended well, with no call. Raises if that does not show the answer to be whole."""
        if self.way is Way.FRESH or stop_reason == "refusal":
            return []
        ended = self.resumed and stop_reason == "end_turn"
        if ended and self._cut is Cut.AFTER_STOP and not self._grew:
            return []
        if self._splice is not None:
            if not "".join(self._splice.pieces).strip():
                raise Failure(Cause.DIVERGED if self.resumed else Cause.EMPTY)
            return self._start_again()
        if ended and (self._cut is Cut.IN_CALL or (self.way is Way.ASKED and not self._went_on())):
            raise Failure(Cause.DIVERGED)
        return []

    def interrupt(self, cut: Cut) -> bool:
        """The attempt failed. Returns whether it took the answer further than any before it."""
        is_news = self._grew or (self._splice is None and cut is not Cut.IN_TEXT)
        if is_news and self._cut is not Cut.IN_CALL:  # a call that was begun stays owed
            self._cut = cut
        self._complies |= self._grew and self.way is Way.ASKED and self._copied is None
        self._grew = False
        length = len(self.text.rstrip())
        if not length:
            self._pieces.clear()
            self._cut = Cut.IN_TEXT
        progressed, self._furthest = length > self._furthest, max(length, self._furthest)
        return progressed

    def abandon(self) -> None:
        if not self.restarted:  # a long answer needs its attempts again, but only once, so that nothing loops
            self._furthest = 0
        self.restarts -= 1
        self.restarted = True
        self.way, self._splice, self._cut = Way.FRESH, None, Cut.IN_TEXT
        self._pieces.clear()

    def _went_on(self) -> bool:
        """Asked to go on, a weak model copies what it is shown, at most ends the sentence, and stops."""
        if not self._grew:
            return self._cut is Cut.AFTER_TEXT or (self._complies and _ends_a_sentence(self.text))
        if self._copied is None or self._complies:
            return True
        added = self.text[self._copied :].strip()
        return len(added) > _LONGEST_SENTENCE or _FURTHER_SENTENCE.search(added) is not None

    def _join(self, splice: resume.Splice, event: Content) -> list[Content | Seam]:
        self._waiting.append(event)
        if isinstance(event, Block) and not is_thinking(event):
            # A model may go straight to its call. That drops no text if the text had come to an end.
            whole = (
                _ends_a_sentence(self.text) if self._cut is Cut.IN_SILENCE else self._cut is not Cut.IN_TEXT
            )
            if not (self.resumed and whole) or "".join(splice.pieces).strip():
                return self._start_again()
            self._splice, self._waiting = None, []
            return [event]
        if not isinstance(event, str):
            return []
        beyond = splice.feed(event)
        if beyond is None:
            return self._start_again() if splice.diverged else []
        if splice.start == resume.first_word(self.text):
            self._copied = len(self.text)
        self._splice, self._waiting = None, []
        return self.admit(beyond) if beyond else []

    def _start_again(self) -> list[Content | Seam]:
        if self.resumed or not self.restarts:
            raise Failure(Cause.DIVERGED)
        waiting, self._waiting = self._waiting, []
        self.abandon()
        return [Seam(), *(admitted for event in waiting for admitted in self.admit(event))]


def _ends_a_sentence(text: str) -> bool:
    return text.rstrip().endswith((".", ":", "!", "?", "。", "：", "！", "？"))
