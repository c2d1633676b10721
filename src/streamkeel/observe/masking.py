"""Takes keys out of what is recorded.

Each key has a mask of its own, as long as the key. A replay can then treat the mask as the key, and
token estimates come out the same.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

SHORTEST_KEY = 6  # anything shorter is a stand-in for a local server, and would match all over the text
_SHORTEST_PART = 8


class Masks:
    def __init__(self, keys: Iterable[str]) -> None:
        # Longest first, since one key may hold another.
        ordered = sorted({key for key in keys if len(key) >= SHORTEST_KEY}, key=lambda key: (-len(key), key))
        self.of = {key: f"<key{n}>".ljust(len(key), "*") for n, key in enumerate(ordered, 1)}
        self._patterns = [(_spellings(key), mask.encode()) for key, mask in self.of.items()]

    def data(self, data: bytes) -> bytes:
        for pattern, mask in self._patterns:
            data = pattern.sub(mask, data)
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode()).decode()

    def json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(name): self.json(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def reads(self, reads: list[bytes]) -> list[bytes]:
        """One body, read by read. A key that spans reads moves whole into the last of them."""
        body, cuts = b"".join(reads), [0, *accumulate(map(len, reads))]
        spans = [match.span() for pattern, _ in self._patterns for match in pattern.finditer(body)]
        if part := self._cut_key(body[max((end for _, end in spans), default=0) :]):
            body = body[:-part] + b"*" * part
        for start, end in sorted(spans, reverse=True):
            for index in range(bisect_right(cuts, start), bisect_left(cuts, end)):
                cuts[index] = start
        return [self.data(body[start:end]) for start, end in pairwise(cuts)]

    def _cut_key(self, body: bytes) -> int:
        """How much of a key the body ends with, when the connection was lost in the middle of one."""
        parts = (key.encode()[:size] for key in self.of for size in range(_SHORTEST_PART, len(key)))
        return max((len(part) for part in parts if body.endswith(part)), default=0)


def _spellings(key: str) -> re.Pattern[bytes]:
    """An upstream that echoes a key may escape its punctuation, for JSON or for a URL."""

    def spelled(byte: int) -> bytes:
        plain = bytes([byte])
        return plain if plain.isalnum() else rb"(?i:\\u%04x|%%%02x|\\?%b)" % (byte, byte, re.escape(plain))

    return re.compile(b"".join(map(spelled, key.encode())))
