"""Reasoning that a model writes into its answer, between <think> tags."""

from collections.abc import Callable

from msgspec import Struct

from streamkeel.core.events import Thinking

_OPEN = "<think>"
_CLOSE = "</think>"


class ThinkingEnded(Struct):
    """The thinking is over, and any text that follows is the answer."""

    gap: str  # the white space between the closing tag and the answer


TaggedPart = str | Thinking | ThinkingEnded


class ThinkTags:
    """Parts a reply's text into the thinking that opens it, and the answer.

    It has a method for each state, and only moves forward:

        before the tag -> in the thinking -> in the gap -> in the answer

    Any other opening leads straight to the answer, where a tag is only text.
    """

    def __init__(self) -> None:
        self.in_answer = False  # from here on, text passes unchanged
        # Unbound, since a bound method would make a cycle.
        self._state: Callable[[ThinkTags, str], list[TaggedPart]]
        self._state = ThinkTags._before_tag
        self._blanks: list[str] = []
        self._thoughts: list[str] = []  # kept until the tag is closed
        self._stem = ""  # what may be the start of a tag

    def feed(self, text: str) -> list[TaggedPart]:
        return self._state(self, text)

    def end(self, *, answer_due: bool) -> list[TaggedPart]:
        """The reply is complete, so what was held back is no tag.

        `answer_due`: it ended normally with no call, so unclosed thinking is the
        answer.
        """
        if self._state is ThinkTags._before_tag:
            return self._begin_answer(self._take_blanks() + self._stem)
        if self._state is ThinkTags._in_answer:
            return []
        parts: list[TaggedPart] = []
        if self._stem:
            parts.append(Thinking(self._stem))
        parts.append(ThinkingEnded(self._take_blanks()))
        unclosed = "".join(self._thoughts) + self._stem
        if answer_due and unclosed.strip():
            parts.append(unclosed.lstrip("\r\n"))
        return parts

    def _before_tag(self, text: str) -> list[TaggedPart]:
        if not self._stem:
            text = self._skip_blanks(text)
        text = self._stem + text
        self._stem = ""
        if text.startswith(_OPEN):
            self._blanks.clear()
            self._state = ThinkTags._in_thinking
            return self._in_thinking(text.removeprefix(_OPEN))
        if _OPEN.startswith(text):
            self._stem = text
            return []
        return self._begin_answer(self._take_blanks() + text)

    def _in_thinking(self, text: str) -> list[TaggedPart]:
        thought, tag, rest = (self._stem + text).partition(_CLOSE)
        self._stem = ""
        parts: list[TaggedPart] = []
        if tag:
            self._thoughts.clear()
            self._state = ThinkTags._in_gap
            parts = self._in_gap(rest)
        else:
            start = thought.rfind("<", -len(_CLOSE))
            if start >= 0 and _CLOSE.startswith(thought[start:]):
                thought, self._stem = thought[:start], thought[start:]
            self._thoughts.append(thought)
        if thought:
            parts.insert(0, Thinking(thought))
        return parts

    def _in_gap(self, text: str) -> list[TaggedPart]:
        text = self._skip_blanks(text)
        if not text:
            return []
        gap = self._take_blanks()
        if "\n" in gap:  # what follows the last line break is indentation
            line_start = gap.rindex("\n") + 1
            gap, text = gap[:line_start], gap[line_start:] + text
        return [ThinkingEnded(gap), *self._begin_answer(text)]

    def _begin_answer(self, text: str) -> list[TaggedPart]:
        self._state = ThinkTags._in_answer
        self.in_answer = True
        return self._in_answer(text)

    def _in_answer(self, text: str) -> list[TaggedPart]:
        if not text:
            return []
        return [text]

    def _skip_blanks(self, text: str) -> str:
        rest = text.lstrip()
        self._blanks.append(text[: len(text) - len(rest)])
        return rest

    def _take_blanks(self) -> str:
        blanks, self._blanks = self._blanks, []
        return "".join(blanks)
