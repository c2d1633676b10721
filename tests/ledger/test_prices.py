"""Our arithmetic, against that of genai-prices itself."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from ledger.helpers import entry, milliseconds

from streamkeel.observe.ledger.price_table import tariff_of
from streamkeel.observe.ledger.prices import MS_A_DAY, Listing, price

ADDRESSES = {
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com",
    "openai": "https://api.openai.com",
    "deepseek": "https://api.deepseek.com",
    "x-ai": "https://api.x.ai",
    "perplexity": "https://api.perplexity.ai",
    "openrouter": "https://openrouter.ai",
}


def priced(one):
    listing = Listing(one.address, one.model, one.mode, one.time // MS_A_DAY)
    price(one, {listing: tariff_of(listing)})
    return one


def any_entry(chance, address, model):
    prompt = chance.choice([10, 32_000, 128_001, 200_000, 200_001, 272_001, 900_000])
    read = chance.randrange(prompt // 2)
    written = chance.randrange(prompt // 2)
    output = chance.randrange(1, 50_000)
    return entry(
        time=chance.randrange(milliseconds("2025-06-01"), milliseconds("2027-06-01")),
        address=address,
        model=model,
        mode=chance.choice(["", "fast"]),
        input=prompt - read - written,
        cache_read=read,
        cache_write=written,
        cache_write_1h=chance.randint(0, written),
        output=output,
        reasoning=chance.randrange(output),
        searches=chance.choice([0, 0, 3]),
    )


def by_the_library(one):
    counts = genai_prices.Usage(
        input_tokens=one.prompt,
        cache_read_tokens=one.cache_read,
        cache_write_tokens=one.cache_write,
        cache_write_1h_tokens=one.cache_write_1h,
        output_tokens=one.output,
        output_reasoning_tokens=one.reasoning,
        web_searches=one.searches,
    )
    return genai_prices.calc_price(
        counts,
        one.model,
        provider_api_url=one.address,
        genai_request_timestamp=datetime.fromtimestamp(one.time // 1000, UTC),
        price_context={"speed": one.mode},
    ).total_price


@pytest.mark.parametrize("vendor", ADDRESSES)
def test_costs_are_those_of_the_library(vendor):
    chance = random.Random(vendor)
    [models] = [provider.models for provider in providers if provider.id == vendor]
    known = 0
    for model in chance.choices(models, k=300):
        one = priced(any_entry(chance, ADDRESSES[vendor], model.id))
        if one.cost is not None:
            known += 1
            assert abs(one.cost - by_the_library(one) * 10**9) <= 1, one
    assert known > 100


def test_a_price_goes_by_its_date():
    flash = {"address": ADDRESSES["google"], "model": "gemini-3.8-flash", "input": 1000}
    before = priced(entry("2026-12-31T23:59:59", **flash))
    after = priced(entry("2027-01-01T00:00:00", **flash))
    assert after.cost == 2 * before.cost > 0


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "no-such-model"},
        {"address": "https://llm.example.com"},
        {"address": "http://localhost:11434"},
        {"address": "https://openrouter.ai", "model": "openrouter/auto"},
        {
            "address": "https://api.deepseek.com",
            "model": "deepseek-chat",
            "searches": 1,
        },
        {"billing": "relay"},
    ],
)
def test_what_the_table_lacks_is_unknown(fields):
    assert priced(entry(input=1000, **fields)).cost is None


def test_a_providers_figure_is_split_as_the_table_would():
    resumed = {"waste": "prompt", "input": 5000, "output": 1000, "billed": 800}
    assert priced(entry(**resumed)).recovery_cost == 400
    unlisted = priced(entry(model="no-such-model", **resumed))
    assert (unlisted.cost, unlisted.recovery_cost) == (800, None)
