"""Asking a model to go on, and verifying that what it sends joins the text already delivered."""

import re
from collections.abc import Iterable

from streamkeel.failure import Json
from streamkeel.messages.repair import text
from streamkeel.messages.request import blocks_of

ASKED_OVERLAP = 60  # characters that the model is asked to repeat
LEAST_OVERLAP = 20  # characters that it must repeat
LONGEST_OVERLAP = 2000
_LONGEST_WORD = 40
_UNSPACED_OVERLAP = 8  # for a prefill in a script that has no spaces
GO_ON = (
    "Your reply was cut off by a network fault. Go on with it to its end, including any tool call that "
    "you were about to make. Write no introduction, quotation marks or new code fence. Begin by repeating "
    "exactly its last words, which are the rest of this message:\n\n"
)
SMALLER_STEPS = (
    "Your tool call keeps being cut off by a network fault because it takes too long to write. "
    "Work in smaller steps: make a short call now, and do the rest in later calls."
)


class Splice:
    """Holds a new attempt's text until it has repeated the old text, from one of `starts` to its end."""

    def __init__(self, old: str, starts: Iterable[int]) -> None:
        self.pieces: list[str] = []
        self.start: int | None = None  # where the repeat began, once it is verified
        self._old = old
        # Models and servers add or drop leading white space, so the comparison begins after it.
        self._starts = [start for start in starts if not old[start].isspace()]
        self._matched = 0

    @property
    def diverged(self) -> bool:
        return not self._starts

    def feed(self, piece: str) -> str | None:
        """The text beyond the overlap once that is verified, and None until then."""
        self.pieces.append(piece)
        if not self._matched:
            piece = piece.lstrip()
        old, matched = self._old, self._matched
        self._starts = [
            s for s in self._starts if old.startswith(piece[: len(old) - s - matched], s + matched)
        ]
        self._matched += len(piece)
        if self._starts and (missing := len(old) - self._starts[-1] - matched) <= len(piece):
            self.start = self._starts[-1]
            return piece[missing:]
        return None


def first_word(old: str) -> int:
    return len(old) - len(old.lstrip())


def by_restart(old: str) -> Splice:
    return Splice(old, [first_word(old)])


def by_prefill(messages: list[Json], old: str) -> tuple[list[Json], Splice] | None:
    """Prefill all but the last whole word and any part of one: a prefill that ends in either misleads."""
    tail = old[-_LONGEST_WORD * 4 :]
    word_ends = [len(old) - len(tail) + word.end() for word in re.finditer(r"\S(?=\s)", tail)]
    unspaced = [len(old) - _UNSPACED_OVERLAP] if len(old) > _LONGEST_WORD else []
    for end in word_ends[-2::-1] or unspaced:
        kept, expected = old[:end].rstrip(), old[end:].lstrip()
        # If the answer also begins with these words, a restart could not be told from a continuation.
        if kept and expected and not old.lstrip().startswith(expected):
            break
    else:
        return None
    starts = [first_word(old), len(old) - len(expected)]
    if old.count(expected, -LONGEST_OVERLAP) == 1:  # then a longer repeat cannot be taken for this one
        starts += _provable_starts(old)
    return _with_reply(messages, kept), Splice(old, sorted(starts))


def by_asking(messages: list[Json], old: str) -> tuple[list[Json], Splice] | None:
    """None if the text repeats itself so much that no overlap could prove where the model is."""
    if not (starts := _provable_starts(old)):
        return None
    asked = max(min(starts[-1], len(old) - ASKED_OVERLAP), starts[0])
    # Begin with a whole word, in a script that has words.
    nearby = range(asked, max(asked - _LONGEST_WORD, starts[0] - 1), -1)
    asked = next((at for at in nearby if at == 0 or old[at - 1].isspace()), asked)
    go_on = {"role": "user", "content": [text(GO_ON + old[asked:].lstrip())]}
    return [*_with_reply(messages, old), go_on], Splice(old, [first_word(old), *starts])


def _provable_starts(old: str) -> range:
    """Where a repeat may begin: the text from there to the end is long enough, and stands only there."""
    earliest = max(len(old) - LONGEST_OVERLAP, first_word(old))
    latest = max(len(old.rstrip()) - LEAST_OVERLAP, first_word(old))
    while latest >= earliest and (old[latest].isspace() or old.find(old[latest:]) < latest):
        latest -= 1
    return range(earliest, latest + 1)


def in_smaller_steps(messages: list[Json]) -> list[Json]:
    """The advice joins the last user message, ahead of any words to repeat."""
    at = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=None)
    if at is None:
        return messages
    blocks = list(blocks_of(messages[at]["content"]))
    blocks.insert(0 if blocks[0].get("text", "").startswith(GO_ON) else len(blocks), text(SMALLER_STEPS))
    return [*messages[:at], {**messages[at], "content": blocks}, *messages[at + 1 :]]


def _with_reply(messages: list[Json], words: str) -> list[Json]:
    if messages and messages[-1]["role"] == "assistant":  # the client's own prefill
        return [
            *messages[:-1],
            {**messages[-1], "content": [*blocks_of(messages[-1]["content"]), text(words)]},
        ]
    return [*messages, {"role": "assistant", "content": [text(words)]}]
