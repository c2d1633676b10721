"""Sums of entries, and the words for them. A sum never hides what it does not know."""

from collections.abc import Iterable

from msgspec import Struct, structs

from streamkeel.observe.ledger.entry import NANO


class Spend(Struct, frozen=True, gc=False):
    """The sums in the table `totals`, in order. docs/spend.md describes them."""

    attempts: int = 0
    failed: int = 0
    estimated: int = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    searches: int = 0
    cost: int = 0
    unpriced: int = 0
    subscribed: int = 0
    subscribed_value: int = 0
    recovery_tokens: int = 0
    recovery_cost: int = 0
    recovery_unpriced: int = 0
    recovery_subscribed: int = 0

    @property
    def tokens(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    @property
    def cost_in_words(self) -> str:
        return self._words(self.cost, self.unpriced, self.subscribed)

    @property
    def recovery_in_words(self) -> str:
        return self._words(
            self.recovery_cost, self.recovery_unpriced, self.recovery_subscribed
        )

    def _words(self, cost: int, unpriced: int, subscribed: int) -> str:
        parts = []
        if cost and self.estimated:
            parts.append("~" + dollars(cost))
        elif cost:
            parts.append(dollars(cost))
        if unpriced:
            parts.append("unknown")
        if subscribed:
            parts.append("subscription")
        return " + ".join(parts) or dollars(0)


def sum_of(spends: Iterable[Spend]) -> Spend:
    columns = zip(*map(structs.astuple, spends), strict=True)
    return Spend(*map(sum, columns))


def dollars(amount: int) -> str:
    """A small amount gets more digits, so that it never reads as nothing."""
    if amount == 0 or amount >= NANO // 100:
        return f"${amount / NANO:,.2f}"
    if amount >= NANO // 10_000:
        return f"${amount / NANO:.4f}"
    return "<$0.0001"
