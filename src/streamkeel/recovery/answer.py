"""The answer across attempts: what was delivered, how the next attempt goes on from it, and the join."""

import re
from enum import Enum

from streamkeel.failure import Cause, Failure, Json
from streamkeel.messages import marks
from streamkeel.messages.events import Block, Content, Signed, is_thinking
from streamkeel.recovery import resume

_FURTHER_SENTENCE = re.compile(r"([.!?:]\s|[。！？\n])\s*\S")
_LONGEST_SENTENCE = 300


class Way(Enum):
    """How an attempt relates to the text before it."""

    FRESH = "fresh"
    PREFILL = "prefill"
    ASKED = "asked"
    RESTART = "restart"


class Seam:
    """The text so far is abandoned, and the answer starts again."""


class Answer:
    def __init__(self, *, may_restart: bool) -> None:
        self.way = Way.FRESH
        self.may_restart = may_restart  # visibly, which is allowed once
        self.grew = False  # in this attempt
        self.prompt_altered = False  # in this attempt
        self.splice: resume.Splice | None = None  # while the join is unverified
        self._pieces: list[str] = []
        self._waiting: list[Content] = []  # what came before the join
        self._closed = False  # the upstream said that the text was whole
        self._stopped = False  # it even said that the reply was, but the end went unconfirmed
        self._complies = False  # the model has gone on when asked
        self._copied: int | None = None  # the old text's length, if the model repeated all of it

    @property
    def text(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    def interrupted(self, *, text_ended: bool, stop_seen: bool) -> None:
        if self.grew:
            self._closed = self._stopped = False
            self._complies |= self.way is Way.ASKED and self._copied is None
        if self.splice is None:
            self._closed |= text_ended
            self._stopped |= stop_seen
        if not self.text.strip():
            self.forget()

    def forget(self) -> None:
        self._pieces.clear()
        self._closed = self._stopped = False

    def next_attempt(self, messages: list[Json], *, restart: bool, prefill: bool) -> list[Json]:
        """The history to send, so that the attempt's text joins this answer."""
        self.grew = self.prompt_altered = False
        self._waiting, self._copied = [], None
        self.way, self.splice = Way.FRESH, None
        if not (old := self.text):
            return messages
        if not restart and prefill and (plan := resume.by_prefill(messages, old)):
            self.way = Way.PREFILL
        elif not (restart or prefill) and (plan := resume.by_asking(messages, old)):
            self.way = Way.ASKED
        else:
            self.way, plan = Way.RESTART, (messages, resume.by_restart(old))
        messages, self.splice = plan
        self.prompt_altered = self.way is not Way.RESTART
        return messages

    def admit(self, event: Content) -> list[Content | Seam]:
        """What may be delivered now. Raises DIVERGED if the attempt does not join the old text."""
        if self.prompt_altered:
            # This thinking was signed against a prompt that the client never saw.
            if isinstance(event, Signed):
                event = Signed(marks.OURS)
            elif isinstance(event, Block) and is_thinking(event):
                return []
        if self.splice is not None:
            return self._join(self.splice, event)
        if isinstance(event, str):
            self._pieces.append(event)
            self.grew = self.grew or not event.isspace()
        return [event]

    def conclude(self, stop_reason: str) -> list[Content | Seam]:
        """The attempt ended well. Raises DIVERGED if that does not show the answer to be whole."""
        if self.way is Way.FRESH or stop_reason == "refusal":
            return []
        if self.way is not Way.RESTART and self._stopped and stop_reason == "end_turn" and not self.grew:
            return []
        if self.splice is not None:
            if not "".join(self.splice.pieces).strip():
                raise Failure(Cause.EMPTY if self.way is Way.RESTART else Cause.DIVERGED)
            return self._start_again()
        if self.way is Way.ASKED and stop_reason == "end_turn" and not self._went_on():
            raise Failure(Cause.DIVERGED)
        return []

    def _went_on(self) -> bool:
        """Asked to go on, a weak model copies what it is shown, at most ends the sentence, and stops."""
        if self._complies or (self._closed and not self.grew):
            return True
        if self._copied is None:
            return self.grew
        added = self.text[self._copied :].strip()
        return len(added) > _LONGEST_SENTENCE or _FURTHER_SENTENCE.search(added) is not None

    def _join(self, splice: resume.Splice, event: Content) -> list[Content | Seam]:
        if isinstance(event, Block) and not is_thinking(event):
            silent = not "".join(splice.pieces).strip()
            # A model may go straight to its call. That drops no text if the text had come to an end.
            if self.way is not Way.RESTART and silent and (self._closed or _ends_a_sentence(self.text)):
                self.splice = None
                return [event]
            self._waiting.append(event)
            return self._start_again()
        self._waiting.append(event)
        if not isinstance(event, str):
            return []
        beyond = splice.feed(event)
        if beyond is None:
            return self._start_again() if splice.diverged else []
        if splice.start == resume.first_word(self.text):
            self._copied = len(self.text)
        self.splice, self._waiting = None, []
        return self.admit(beyond) if beyond else []

    def _start_again(self) -> list[Content | Seam]:
        if self.way is not Way.RESTART or not self.may_restart:
            raise Failure(Cause.DIVERGED)
        waiting, self._waiting = self._waiting, []
        self.way, self.splice, self.may_restart = Way.FRESH, None, False
        self.forget()
        return [Seam(), *(admitted for event in waiting for admitted in self.admit(event))]


def _ends_a_sentence(text: str) -> bool:
    return text.rstrip().endswith((".", ":", "!", "?", "。", "：", "！", "？"))
