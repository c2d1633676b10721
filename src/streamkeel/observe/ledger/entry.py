"""One attempt, as a row of the ledger."""

from typing import Literal

from msgspec import Struct

NANO = 10**9  # money is in billionths of a dollar, so that sums are exact
PENDING = ""

Billing = Literal["metered", "subscription", "relay"]
# How much of an attempt would not have been needed without a failure.
Waste = Literal["", "prompt", "all"]


class LedgerEntry(Struct, gc=False):
    """The columns of the table `attempts`, in order. docs/spend.md describes them."""

    time: int
    request: str
    number: int
    day: str
    conversation: str
    upstream: str
    address: str
    model: str
    billing: Billing = "metered"
    key: str = ""
    outcome: str = "ok"
    open: int = 0
    estimated: int = 0
    waste: Waste = ""
    mode: str = ""
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    reasoning: int = 0
    searches: int = 0
    billed: int | None = None
    priced_by: str = PENDING
    cost: int | None = None
    recovery_cost: int | None = None

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def used_anything(self) -> bool:
        return any((self.prompt, self.output, self.searches, self.billed))
