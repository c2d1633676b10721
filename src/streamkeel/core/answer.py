"""The answer across attempts: what was delivered, and how the next attempt joins it."""

import re
from enum import Enum, auto

from streamkeel.core import marks, resume
from streamkeel.core.events import Content, Place, Sealed, Signed, is_action
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.resume import Way
from streamkeel.core.splice import Join, Splice

_FURTHER_SENTENCE = re.compile(r"([.!?:]\s|[。！？\n])\s*+\S")
_SENTENCE_ENDS = tuple(".:!?。：！？")
_LONGEST_SENTENCE = 300
_TELLING_START = 24  # characters by which a text that begins again is known
_GOING_ON = (Way.PREFILL, Way.ASKED, Way.CHECKPOINT, Way.CALL)


class Seam:
    """The text so far is abandoned, and the answer starts again."""


class Doubt:
    """The text that follows is not shown to join the text so far."""


Admitted = list[Content | Seam | Doubt]


class Gate(Enum):
    OPEN = auto()  # the attempt's content is delivered as it comes
    JOINING = auto()  # it waits until its text has repeated the end of the old text


class Leg:
    """One attempt's part in the answer."""

    def __init__(self, way: Way, splice: Splice | None, *, altered: bool) -> None:
        self.way = way
        self.splice = splice  # until the join is verified
        self.altered = altered  # it was asked with a prompt that the client never saw
        self.waiting: list[Content] = []  # what came before the join
        self.may_stray = False  # its text is delivered even if it does not join
        self.strayed = False
        self.grew = False  # it has added to the text
        self.copied: int | None = None  # the old text's length, if it repeated it all


class Answer:
    """The text that the client has, and the gate through which more must come.

    A later attempt's content waits at the gate until it is shown to join this text. If
    it does not, the attempt fails, or the answer starts again at a seam. As a last
    resort it goes on behind a mark of doubt.
    """

    def __init__(self, restarts: float) -> None:
        self.restarts = restarts  # how often the text may still be abandoned
        self.draft = 1  # each start afresh makes another
        self.cut = Place.IN_TEXT  # where the text so far broke off
        self._pieces: list[str] = []
        self.length = 0
        self._openings: list[str] = []  # of abandoned texts and unverified parts
        self._has_strayed = False
        self._furthest = 0
        self._model_complies = False  # it has gone on when asked
        self._leg = Leg(Way.FRESH, None, altered=False)

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def restarted(self) -> bool:
        return self.draft > 1

    @property
    def gate(self) -> Gate:
        return Gate.JOINING if self._leg.splice else Gate.OPEN

    @property
    def way(self) -> Way:
        return self._leg.way

    @property
    def resumed(self) -> bool:
        return self._leg.way in _GOING_ON

    @property
    def altered(self) -> bool:
        return self._leg.altered

    @property
    def strayed(self) -> bool:
        return self._leg.strayed

    def expect(self, way: Way, splice: Splice | None, *, altered: bool) -> None:
        """An attempt begins."""
        self._leg = Leg(way, splice, altered=altered)

    def let_stray(self) -> None:
        self._leg.may_stray = True

    def admit(self, event: Content) -> Admitted:
        """What may be delivered now. Raises DIVERGED if the attempt does not join."""
        leg = self._leg
        if leg.altered:  # so its thinking can never be sent back
            if isinstance(event, Signed):
                event = Signed(marks.OURS)
            elif isinstance(event, Sealed) and event.is_thinking:
                return []
        if leg.splice:
            return self._join(leg.splice, event)
        if isinstance(event, str):
            self._pieces.append(event)
            self.length += len(event)
            if not event.isspace():
                leg.grew = True
        return [event]

    def release(self) -> Admitted:
        """The attempt ended with no call, so what waits at the gate is judged now."""
        splice = self._leg.splice
        if splice is None:
            return []
        if not self._waiting_text().strip():
            raise Failure(Cause.DIVERGED if self.resumed else Cause.EMPTY)
        if splice.end() is Join.JOINED:
            return self._joined(splice)
        return self._unjoined(splice, ended=True)

    def call_began(self) -> Admitted:
        """The attempt's text is over, so it is judged now: the call may take long."""
        splice = self._leg.splice
        if splice is None:
            return []
        if self._waiting_text().strip():
            return self.release()
        if self._text_had_ended():
            self.cut = Place.IN_CALL
        return []

    def confirm_end(self) -> None:
        """The model ended its turn. Raises unless that shows the answer to be whole."""
        if self.resumed and not self._is_whole():
            raise Failure(Cause.DIVERGED)

    def interrupt(self, cut: Place) -> bool:
        """The attempt failed. Did it take the answer further than any before it?"""
        leg = self._leg
        if self._is_news(cut):
            self.cut = cut
        went_on = leg.grew and leg.copied is None and not leg.strayed
        if went_on and leg.way is Way.ASKED:
            self._model_complies = True
        leg.grew = False
        length = len(self.text.rstrip())
        if not length:
            self._forget_text()
        progressed = length > self._furthest
        self._furthest = max(length, self._furthest)
        return progressed

    def restart(self) -> Admitted:
        """The attempt itself has abandoned its text, and starts again."""
        self._leg.waiting = []
        return self._start_again()

    def abandon(self) -> None:
        # A long answer needs its attempts again, but only once, so that nothing loops.
        if not self.restarted:
            self._furthest = 0
        self._openings.append(self.text.lstrip()[:_TELLING_START])
        self.restarts -= 1
        self.draft += 1
        self._leg = Leg(Way.FRESH, None, altered=self._leg.altered)
        self._forget_text()

    def _forget_text(self) -> None:
        self._pieces.clear()
        self.length = 0
        self.cut = Place.IN_TEXT

    def _is_news(self, cut: Place) -> bool:
        if self.cut is Place.IN_CALL:
            return False  # a call that was begun stays owed
        if self._leg.grew:
            return True
        return self.gate is Gate.OPEN and cut is not Place.IN_TEXT

    def _is_whole(self) -> bool:
        """Asked to go on, a weak model copies its text, ends the sentence and stops."""
        leg = self._leg
        if self.cut is Place.IN_CALL:
            return False
        if leg.way in (Way.PREFILL, Way.CHECKPOINT):
            return True
        if not leg.grew:
            if self.cut in (Place.AFTER_TEXT, Place.AFTER_STOP):
                return True
            return self._model_complies and self._ends_a_sentence()
        if leg.copied is None or self._model_complies:
            return True
        added = self.text[leg.copied :].strip()
        return len(added) > _LONGEST_SENTENCE or bool(_FURTHER_SENTENCE.search(added))

    def _join(self, splice: Splice, event: Content) -> Admitted:
        self._leg.waiting.append(event)
        if is_action(event):
            return self._join_at_action(splice, event)
        if isinstance(event, str):
            state = splice.feed(event)
            if state is Join.JOINED:
                return self._joined(splice)
            if state is Join.DIVERGED:
                return self._unjoined(splice, ended=False)
        return []

    def _join_at_action(self, splice: Splice, action: Content) -> Admitted:
        if splice.end() is Join.JOINED:
            return [*self._joined(splice), action]
        # A model may go straight to its call, which is right if the text was whole.
        if self._waiting_text().strip() or not self._text_had_ended():
            return self._unjoined(splice, ended=True)
        self._open_gate()
        return [action]

    def _text_had_ended(self) -> bool:
        if self.cut in (Place.IN_SILENCE, Place.AFTER_STOP):  # neither is sure
            return self._ends_a_sentence()
        return self.cut is not Place.IN_TEXT

    def _joined(self, splice: Splice) -> Admitted:
        if splice.start == resume.first_word(self.text):
            self._leg.copied = len(self.text)
        self._open_gate()
        return self.admit(splice.beyond) if splice.beyond else []

    def _open_gate(self) -> None:
        self._leg.splice = None
        self._leg.waiting = []

    def _waiting_text(self) -> str:
        return "".join(event for event in self._leg.waiting if isinstance(event, str))

    def _unjoined(self, splice: Splice, *, ended: bool) -> Admitted:
        leg = self._leg
        if not (leg.may_stray and splice.state is Join.DIVERGED):
            return self._start_again()
        start = self._waiting_text().lstrip()[:_TELLING_START]
        if len(start) < _TELLING_START and not ended:
            return []
        is_remark = len(start) < _TELLING_START and start[:1].isupper()  # as "Done."
        if (is_remark and not self._has_strayed) or self._begins_again(start):
            raise Failure(Cause.DIVERGED)
        waiting, leg.strayed = leg.waiting, True
        self._openings.append(start)
        self._has_strayed = True
        self._open_gate()
        return [Doubt(), *(item for event in waiting for item in self.admit(event))]

    def _begins_again(self, start: str) -> bool:
        return start in self._openings or self.text.lstrip().startswith(start)

    def _start_again(self) -> Admitted:
        if self.resumed or not self.restarts:
            raise Failure(Cause.DIVERGED)
        waiting = self._leg.waiting
        self.abandon()
        return [Seam(), *(item for event in waiting for item in self.admit(event))]

    def _ends_a_sentence(self) -> bool:
        return self.text.rstrip().endswith(_SENTENCE_ENDS)
