"""Tariffs from genai-prices.

That takes 27 MB and over half a second to import. So a gateway never imports this
module, but runs it as a program: listings go in as JSON, and their tariffs come out.
"""

import sys
from datetime import UTC, datetime

import msgspec
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from streamkeel.observe.ledger.entry import NANO
from streamkeel.observe.ledger.prices import (
    MS_A_DAY,
    SLOTS_A_DAY,
    Listing,
    Rates,
    Tariff,
    table_source,
)

SOURCE = table_source()
_UNITS = {"mtok": 10**6, "kcount": 10**3}
_FREE = Rates(-1, 0, 0, 0, 0, 0, 0, 0, None)


def tariff_of(listing: Listing) -> Tariff:
    try:
        _, model = get_snapshot().find_provider_model(
            listing.model, None, None, listing.address
        )
    except LookupError:
        return Tariff(SOURCE)
    slots = [_rates_in(slot, model, listing) for slot in range(SLOTS_A_DAY)]
    if len(set(slots)) == 1:
        del slots[1:]
    return Tariff(SOURCE, tuple(slots))


def _rates_in(slot: int, model: ModelInfo, listing: Listing) -> tuple[Rates, ...]:
    milliseconds = listing.day * MS_A_DAY + slot * MS_A_DAY // SLOTS_A_DAY
    moment = datetime.fromtimestamp(milliseconds // 1000, UTC)
    prices = model.get_prices(moment, {"speed": listing.mode})
    if prices.input_mtok is None or prices.output_mtok is None:
        # The table leaves prices out both where they are nil and where they vary.
        return (_FREE,) if listing.model.endswith(":free") else ()
    thresholds = {-1}
    for value in vars(prices).values():
        if isinstance(value, TieredPrices):
            thresholds.update(tier.start for tier in value.tiers)
    return tuple(_rates(prices, above) for above in sorted(thresholds, reverse=True))


def _rates(prices: ModelPrice, above: int) -> Rates:
    def rate(name: str, otherwise: float = 0) -> float:
        value = getattr(prices, name)
        if value is None:
            return otherwise
        if isinstance(value, TieredPrices):
            reached = [tier.price for tier in value.tiers if tier.start <= above]
            value = [value.base, *reached][-1]
        return float(value * NANO / _UNITS[name.rpartition("_")[2]])

    input_, output = rate("input_mtok"), rate("output_mtok")
    cache_write = rate("cache_write_mtok", input_)
    search = None
    if prices.web_searches_kcount is not None:
        search = rate("web_searches_kcount")
    return Rates(
        above=above,
        input=input_,
        cache_read=rate("cache_read_mtok", input_),
        cache_write=cache_write,
        cache_write_1h=rate("cache_write_1h_mtok", cache_write),
        output=output,
        reasoning=rate("output_reasoning_mtok", output),
        request=rate("requests_kcount"),
        search=search,
    )


def main() -> None:
    listings = msgspec.json.decode(sys.stdin.buffer.read(), type=list[Listing])
    sys.stdout.buffer.write(msgspec.json.encode(list(map(tariff_of, listings))))


if __name__ == "__main__":
    main()
