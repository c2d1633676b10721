"""The order of a reply's blocks, which no caller can make illegal."""

from collections.abc import Callable
from enum import Enum, auto

from streamkeel.core import marks
from streamkeel.core.events import (
    Channel,
    Content,
    Detail,
    Finished,
    Opening,
    Signed,
    Stop,
    Thinking,
    Usage,
    WholeCall,
    is_thinking,
)
from streamkeel.core.failure import Failure, Json
from streamkeel.core.frontend import Writer


class ReplyState(Enum):
    UNSTARTED = auto()
    STARTED = auto()
    ENDED = auto()


class OpenBlock:
    """A block of text or thinking that may still grow."""

    __slots__ = ("channel", "cited", "signature", "used")

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.used = True  # it holds more than pulses
        self.cited = False
        self.signature: str | None = None


class Reply:
    """The only caller of the writer. At most one block is open at a time.

    Content of another kind closes that block and opens the next. Three things are put
    off, since what is written cannot be taken back:

    - A block is closed only when the next begins, so a resume or notice can add to it.
    - A signature is written only when its block closes, so thinking that led nowhere is
      marked as ours.
    - Thinking that follows an answer, and white space that precedes one, wait for more
      of the answer. So a text reply never ends with thinking, and a blank one still
      counts as empty.
    """

    def __init__(self, writer: Writer, input_so_far: Callable[[], Usage]) -> None:
        self.writer = writer
        self.state = ReplyState.UNSTARTED
        self.answered = False  # it holds more than thinking
        self.called = False  # it holds a call that the client will run
        self.irrevocable = False  # it holds an action that a new attempt could repeat
        self._input_so_far = input_so_far
        self._start: Json = {}
        self._block: OpenBlock | None = None
        self._opening: Opening | None = None  # for the next block of its channel
        self._late_thinking: list[Content] = []
        self._text_is_closed = False  # for a call, which may never come
        self._blank: list[str] = []

    def adopt(self, start: Json) -> None:
        self._start = start

    def start(self, usage: Usage | None = None) -> None:
        if self.state is ReplyState.UNSTARTED:
            self.state = ReplyState.STARTED
            self.writer.start(self._start, usage or self._input_so_far())

    def add(self, event: Content) -> None:
        assert self.state is not ReplyState.ENDED
        if isinstance(event, str):
            self._add_text(event)
        elif self._must_wait(event):
            self._late_thinking.append(event)
        else:
            self._release_thinking()
            self._place(event)

    def aside(self, extras: Json) -> None:
        if self.state is ReplyState.STARTED:
            self.writer.aside(extras)

    def pulse(self, *, thinks: bool) -> None:
        """An empty piece, for a client that gives up on keepalives alone."""
        block = self._block
        if block is None:
            before_answer = thinks and not self.answered
            block = self._enter(Channel.THINKING if before_answer else Channel.TEXT)
            block.used = False
        if block.channel is Channel.TEXT:
            self.writer.text("")
        else:
            self.writer.thinking("")

    def interrupt(self) -> None:
        """The attempt failed: forget what was put off."""
        self._late_thinking.clear()
        self._blank.clear()
        self._opening = None
        block = self._block
        if block is None:
            return
        if block.cited:  # what follows is not from that source
            self._opening = Opening(Channel.TEXT)
        if block.channel is Channel.THINKING:
            block.signature = None
            self._close()

    def remark(self, line: str) -> None:
        """A line of our own, which ends the text so far."""
        self.interrupt()
        follows_words = self._block and self._block.used
        if follows_words or (self._text_is_closed and not self.irrevocable):
            line = "\n\n" + line
        self._enter(Channel.TEXT)
        self.writer.text(line)

    def remark_in_thinking(self, line: str, *, thinks: bool) -> None:
        """A line of our own, if the client is shown thinking just now."""
        if self._is_in(Channel.THINKING):
            self.writer.thinking("\n\n" + line)
        elif thinks and not self.answered:
            self._place(Thinking(line))

    def end_text(self) -> None:
        """A call is being held, and a client may hide a block that is still open."""
        if self._block and self._block.used and self._is_in(Channel.TEXT):
            self._close()
            self._text_is_closed = True

    def seam(self) -> None:
        self.remark(marks.SEAM + "\n\n")
        self._close()
        self.answered = self._text_is_closed = False

    def cut(self, failure: Failure, stop: Stop | None, usage: Usage) -> None:
        """The terminal sequence. With no `stop`, it ends in an error."""
        self.remark(marks.notice(failure.cause))
        if self.called:
            stop = Stop.CALL
        if stop is None:
            self.fail(failure, usage)
        else:
            self.finish(Finished(stop), usage)

    def fail(self, failure: Failure, usage: Usage) -> None:
        self.interrupt()
        self._end()
        self.writer.fail(failure, usage)

    def finish(self, finished: Finished, usage: Usage) -> None:
        if self._blank and not self.answered:
            self._enter(Channel.TEXT)
            self.writer.text("".join(self._blank))
        self._end()
        self.writer.finish(finished, usage)

    def _end(self) -> None:
        assert self.state is not ReplyState.ENDED
        self.start()
        self._close()
        self.state = ReplyState.ENDED

    def _add_text(self, text: str) -> None:
        if not self.answered:
            self._blank.append(text)
            if not text.strip():
                return
            text = "".join(self._blank)
            self._blank.clear()
            self.answered = True
        if self._late_thinking:
            self._release_thinking()
        self._enter(Channel.TEXT)
        self.writer.text(text)

    def _must_wait(self, event: Content) -> bool:
        if is_thinking(event):
            return self.answered
        if isinstance(event, Opening):  # its block may stay empty
            return bool(self._late_thinking)
        return False

    def _release_thinking(self) -> None:
        held, self._late_thinking = self._late_thinking, []
        for event in held:
            self._place(event)

    def _place(self, event: Content) -> None:
        match event:
            case str():
                raise AssertionError("text is never put off")
            case Opening():
                self._opening = event
            case Thinking(text):
                self._enter(Channel.THINKING)
                self.writer.thinking(text)
            case Signed(signature):
                if signature != marks.OURS or self._is_in(Channel.THINKING):
                    self._enter(Channel.THINKING).signature = signature
            case Detail(channel, extras, cites):
                self._enter(channel).cited |= cites
                self.writer.detail(extras)
            case _:
                self.start()
                self._close()
                self.writer.whole(event)
                if not is_thinking(event):
                    self.answered = self.irrevocable = True
                    self.called |= isinstance(event, WholeCall)

    def _is_in(self, channel: Channel) -> bool:
        return self._block is not None and self._block.channel is channel

    def _enter(self, channel: Channel) -> OpenBlock:
        """The open, unsigned block of this channel, which may have to be begun."""
        opening, self._opening = self._opening, None
        if opening and opening.channel is not channel:
            opening = None
        block = self._block
        if block and block.channel is channel and block.signature is None:
            if opening is None or not block.used:
                block.used = True
                return block
        self.start()
        self._close()
        self.writer.open(channel, opening.extras if opening else {})
        self._block = OpenBlock(channel)
        return self._block

    def _close(self) -> None:
        block, self._block = self._block, None
        if block is None:
            return
        if block.channel is Channel.THINKING:
            self.writer.close(block.signature or marks.OURS)
        else:
            self.writer.close(None)
