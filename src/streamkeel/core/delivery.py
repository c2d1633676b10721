"""The way from an attempt's content to the client's reply."""

import math
from collections.abc import Callable

from streamkeel.core import marks
from streamkeel.core.answer import Admitted, Answer, Doubt, Seam
from streamkeel.core.call_draft import CallDraft
from streamkeel.core.cutoff import Cutoff
from streamkeel.core.events import (
    Content,
    Finished,
    Place,
    Whole,
    WholeCall,
    is_action,
    is_thinking,
)
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.prompt import BYTES_PER_TOKEN, Prompt
from streamkeel.core.reply import Reply
from streamkeel.core.splice import Repeat


class Delivery:
    """Content passes four stages, of which a healthy reply needs none.

    `CallDraft` makes a whole call of the rest of a cut one. `Repeat` takes off the
    model's echo of the client's prefill. `Answer` joins the attempt's text to that
    before it. `Cutoff` keeps the limits that the upstream does not.
    """

    def __init__(self, prompt: Prompt, new_reply: Callable[[], Reply]) -> None:
        self.answer = Answer(_restarts_allowed(prompt))
        self.reply = new_reply()
        self.call: CallDraft | None = None
        self.repeat: Repeat | None = None
        self._joined_call: WholeCall | None = None  # until its attempt is over
        self._prompt = prompt
        self._new_reply = new_reply
        self._cutoff: Cutoff | None = None

    @property
    def cut_off(self) -> Finished | None:
        """The ending, if the text has met a limit that we keep."""
        return self._cutoff.reached if self._cutoff else None

    def keep_limits(self, *, stop_sequences: bool, max_tokens: int | None) -> None:
        sequences = self._prompt.stop_sequences if stop_sequences else ()
        if self._cutoff is None and (sequences or max_tokens is not None):
            self._cutoff = Cutoff(sequences, max_tokens)

    def room_left(self) -> int:
        """Only text that the client keeps uses its tokens: no lost thinking or call."""
        if self._cutoff and self._cutoff.counts:
            return self._prompt.max_tokens
        used = math.ceil(len(self.answer.text) / BYTES_PER_TOKEN)
        return self._prompt.max_tokens - used

    def add(self, event: Content) -> None:
        if self.call and not is_thinking(event):
            return self._add_rest_of_call(self.call, event)
        if self.repeat:
            if isinstance(event, str):
                event = self.repeat.strip(event)
            elif is_action(event):
                self.release_repeat()
        if event != "":
            self._pass_on(self.answer.admit(event))

    def _add_rest_of_call(self, start: CallDraft, event: Content) -> None:
        """Nothing else may pass: the model could take the call's start for done."""
        if not is_action(event):
            return
        if not isinstance(event, WholeCall):
            raise Failure(Cause.DIVERGED)
        if self._joined_call is None:
            self._joined_call = start.completed(event)
        elif event.name == start.name:  # it may have split the rest between the two
            self._joined_call = None
            raise Failure(Cause.DIVERGED)

    def release_call(self, *, is_sound: bool) -> bool:
        """The attempt is over. Was a joined call delivered?"""
        call, self._joined_call = self._joined_call, None
        if call is None or not is_sound:
            return False
        self._pass_on(self.answer.admit(call))
        return True

    def show_text(self) -> None:
        """The text is over, and a call is being held."""
        self._pass_on(self.answer.call_began())
        self.flush()
        self.reply.end_text()

    def restart(self) -> None:
        self._pass_on(self.answer.restart())

    def release_repeat(self) -> None:
        """No more text follows, so what looked like the start of an echo was none."""
        repeat, self.repeat = self.repeat, None
        if repeat and repeat.held:
            self.add(repeat.held)

    def release_join(self) -> None:
        self._pass_on(self.answer.release())

    def flush(self) -> None:
        if self._cutoff and (held := self._cutoff.flush()):
            self.reply.add(held)

    def interrupt(self, cut: Place) -> bool:
        """The attempt failed. Did it take the answer further than any before it?"""
        progressed = self.answer.interrupt(cut)
        if self.reply.called and not self._prompt.stream:
            # The call has not reached the client, so it may be asked for again.
            self.answer.abandon()
            self._start_again()
        return progressed

    def _pass_on(self, admitted: Admitted) -> None:
        cutoff = self._cutoff
        for item in admitted:
            if isinstance(item, Seam):
                self._start_again()
            elif isinstance(item, Doubt):
                self.flush()
                self.reply.remark(marks.DOUBT + "\n\n")
            elif cutoff is None:
                self.reply.add(item)
            elif not cutoff.reached:
                self._through(cutoff, item)

    def _through(self, cutoff: Cutoff, event: Content) -> None:
        if isinstance(event, str):
            event = cutoff.feed(event)
        elif isinstance(event, Whole):
            self.flush()
        if event != "":
            self.reply.add(event)

    def _start_again(self) -> None:
        self.flush()
        if self._cutoff:
            self._cutoff.start_again(self._prompt.max_tokens)
        if self._prompt.stream:
            self.reply.seam()
        else:  # the client has seen nothing yet
            self.reply = self._new_reply()


def _restarts_allowed(prompt: Prompt) -> float:
    if not prompt.stream:
        return math.inf  # none of them shows
    if prompt.schema is not None:
        return 0  # a seam cannot stand inside JSON
    return 1
