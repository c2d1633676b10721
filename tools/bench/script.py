"""The reply that a request asks for, which the upstream and the client both derive.

The text is cut from Python's own manual: it is real prose, and was not chosen to suit
anyone.
"""

import itertools
import random
import re
from pydoc_data.topics import topics
from typing import NamedTuple, Self

MANUAL = "\n".join(topics.values())
WORDS = [word for word in re.findall(r"\S+\s", MANUAL) if len(word) < 24]
BEYOND_ASCII = ("naïve ", "größer ", "→ ", "日本語 ", "привет ", "✅ ", "🙂 ")
TAG = "bench-script:"

_seeds = itertools.count(1)


def choose_inputs(seed: int) -> None:
    """Each seed gives other prompts and replies."""
    global _seeds
    _seeds = itertools.count(seed * 10**7)


class Script(NamedTuple):
    seed: int
    events: int = 3
    gap_ms: int = 0  # between writes; with none, the whole reply is one write
    hold: int = 0  # 1: fall silent after the first event, until released
    timed: int = 0  # 1: the upstream notes when it sent each event
    cut_after: int = 0  # events in the first attempt; the next restarts word for word
    frame_chars: int = 0  # the text is one event of this size, written in small pieces
    tool_chars: int = 0  # a tool call of this size follows the text
    least_request_bytes: int = 0  # so that no gateway gains by dropping history

    @classmethod
    def new(cls, **fields: int) -> Self:
        """Each has its own seed, so no cache helps and misdelivered text shows."""
        return cls(next(_seeds), **fields)

    def tag(self) -> str:
        return TAG + ",".join(map(str, self)) + ";"

    @classmethod
    def find(cls, request_body: bytes) -> Self:
        start = request_body.rindex(TAG.encode()) + len(TAG)
        return cls(
            *map(int, request_body[start : request_body.index(b";", start)].split(b","))
        )

    def pieces(self) -> list[str]:
        """The text of each event."""
        chance = random.Random(self.seed)
        if self.frame_chars:
            return [excerpt(chance, MANUAL, self.frame_chars)]
        pieces = []
        for _ in range(self.events):
            start = chance.randrange(len(WORDS))
            piece = "".join(WORDS[start : start + chance.randint(1, 6)])
            if chance.random() < 0.03:
                piece += chance.choice(BEYOND_ASCII)
            pieces.append(piece)
        return pieces

    def tool_input(self) -> dict[str, str] | None:
        if not self.tool_chars:
            return None
        return {
            "path": "notes.txt",
            "content": excerpt(random.Random(self.seed), MANUAL, self.tool_chars),
        }

    def counted_tokens(self) -> int:
        """The answer to a request for a count: one that no estimate would give."""
        return 1000 + self.seed


def excerpt(chance: random.Random, source: str, chars: int) -> str:
    start = chance.randrange(len(source))
    parts = [source[start : start + chars]]
    whole, rest = divmod(chars - len(parts[0]), len(source))
    return "".join([*parts, source * whole, source[:rest]])
