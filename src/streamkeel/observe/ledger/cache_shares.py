"""Estimating the cached part of a prompt that the upstream did not count."""

from streamkeel.core.bounded import Bounded
from streamkeel.observe.ledger.entry import LedgerEntry


class CacheShares:
    """How much of each conversation's latest counted prompt came from the cache.

    Some dialects count the prompt only at a reply's end. An agent's prompt is mostly
    cached, so taking it as new would overstate a cut or open attempt several times.
    """

    def __init__(self) -> None:
        self._shares: Bounded[int, float] = Bounded()

    def learn(self, entry: LedgerEntry) -> None:
        if entry.cache_read:
            self._shares.put(_cache_of(entry), entry.cache_read / entry.prompt)
        else:
            self._shares.pop(_cache_of(entry), None)

    def estimate(self, entry: LedgerEntry, prompt: int) -> None:
        share = self._shares.get(_cache_of(entry), 0)
        entry.cache_read = int(prompt * share)
        entry.input = prompt - entry.cache_read
        entry.estimated = 1


def _cache_of(entry: LedgerEntry) -> int:
    return hash((entry.conversation, entry.upstream, entry.model, entry.key))
