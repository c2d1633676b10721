"""From an entry's counts to money, with rates that `price_table` has looked up."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from streamkeel.observe.ledger.entry import PENDING, LedgerEntry

SLOTS_A_DAY = 48  # prices that go by the time of day change on the half hour
MS_A_DAY = 86_400_000
NO_TABLE = "none"  # no table can price it, so none is ever asked


class Listing(NamedTuple):
    """What a price is looked up by."""

    address: str
    model: str
    mode: str
    day: int  # since 1970, in UTC


class Rates(Struct, frozen=True, array_like=True):
    """What one token or search costs, once the prompt is longer than `above`."""

    above: int
    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    reasoning: float
    request: float
    search: float | None


class Tariff(Struct, frozen=True):
    """A listing's rates, for each part of its day: the longest prompts' come first."""

    source: str
    slots: tuple[tuple[Rates, ...], ...] = ()  # none if the table lacks the model

    def rates_for(self, entry: LedgerEntry) -> Rates | None:
        if not self.slots:
            return None
        slot = entry.time % MS_A_DAY * len(self.slots) // MS_A_DAY
        prompt = entry.prompt
        for rates in self.slots[slot]:
            if prompt > rates.above:
                return rates
        return None


Tariffs = Mapping[Listing, Tariff]
_UNLISTED = Tariff(NO_TABLE)
_AWAITED = Tariff(PENDING)


def table_source() -> str:
    """The installed table's name in `priced_by`, found without importing it."""
    from importlib.metadata import version

    return f"genai-prices {version('genai-prices')}"


def price(entry: LedgerEntry, tariffs: Tariffs) -> None:
    """Fill in its money, as far as is known. It stays pending if it lacks a tariff."""
    if not entry.used_anything:
        _price_nothing(entry)
    elif entry.billed is None:
        _price_by_table(entry, _tariff_for(entry, tariffs))
    elif entry.waste == "prompt":
        _split_the_bill(entry, entry.billed, _tariff_for(entry, tariffs))
    else:
        entry.priced_by, entry.cost = "provider", entry.billed
    if entry.billing == "relay":  # only its far end knows what it had to mend
        entry.recovery_cost = entry.cost
    elif entry.waste == "all":
        entry.recovery_cost = entry.cost
    elif not entry.waste:
        entry.recovery_cost = 0


def _tariff_for(entry: LedgerEntry, tariffs: Tariffs) -> Tariff:
    """A price belongs to an address, so a local server never gets a vendor's."""
    if entry.billing == "relay" or _is_local(entry.address):
        return _UNLISTED
    listing = Listing(entry.address, entry.model, entry.mode, entry.time // MS_A_DAY)
    return tariffs.get(listing, _AWAITED)


@lru_cache(maxsize=64)
def _is_local(address: str) -> bool:
    """It would be in no table, so this only saves asking."""
    url = urlsplit(address)
    return url.scheme != "https" or url.hostname in ("localhost", "127.0.0.1", "::1")


def _price_nothing(entry: LedgerEntry) -> None:
    """It was refused, or else we cannot tell what it used."""
    entry.priced_by, entry.cost = NO_TABLE, 0
    if entry.estimated:
        entry.cost = None


def _price_by_table(entry: LedgerEntry, tariff: Tariff) -> None:
    entry.priced_by = tariff.source
    entry.cost = entry.recovery_cost = None
    if costs := _costs(entry, tariff):
        of_prompt, of_all = costs
        entry.cost = round(of_all)
        if entry.waste == "prompt":
            entry.recovery_cost = round(of_prompt)


def _split_the_bill(entry: LedgerEntry, billed: int, tariff: Tariff) -> None:
    """A provider gives one figure, so the prompt's part is taken from the table."""
    entry.priced_by, entry.cost, entry.recovery_cost = "provider", billed, None
    if tariff is _AWAITED:
        entry.priced_by = PENDING
    if billed == 0:
        entry.recovery_cost = 0
    elif costs := _costs(entry, tariff):
        of_prompt, of_all = costs
        if of_all:
            entry.recovery_cost = round(billed * of_prompt / of_all)


def _costs(entry: LedgerEntry, tariff: Tariff) -> tuple[float, float] | None:
    """Of sending the prompt, and of the whole attempt."""
    rates = tariff.rates_for(entry)
    if rates is None:
        return None
    of_prompt = (
        rates.request
        + rates.input * entry.input
        + rates.cache_read * entry.cache_read
        + rates.cache_write * (entry.cache_write - entry.cache_write_1h)
        + rates.cache_write_1h * entry.cache_write_1h
    )
    reasoning = min(entry.reasoning, entry.output)
    of_all = of_prompt + rates.reasoning * reasoning
    of_all += rates.output * (entry.output - reasoning)
    if entry.searches:
        if rates.search is None:
            return None
        of_all += rates.search * entry.searches
    return of_prompt, of_all
