"""Spend as `streamkeel usage` prints it."""

from collections.abc import Mapping

from streamkeel.core.failure import Json
from streamkeel.observe.ledger.entry import NANO
from streamkeel.observe.ledger.spend import Spend, dollars, sum_of

_HEADINGS = (
    *("attempts", "failed", "input", "cache read", "cache write", "output"),
    *("cost", "of it recovery"),
)
_MERGED = "(older)"  # conversations whose names went when the file was trimmed


def as_json(group: str, spends: Mapping[str, Spend]) -> Json:
    rows = [{group: name, **_figures(spend)} for name, spend in _ordered(group, spends)]
    return {"version": 1, "rows": rows, "total": _figures(sum_of(spends.values()))}


def as_table(group: str, spends: Mapping[str, Spend]) -> str:
    total = sum_of(spends.values())
    rows: list[tuple[str, ...]] = [(group, *_HEADINGS)]
    rows += [_cells(name or _MERGED, spend) for name, spend in _ordered(group, spends)]
    rows.append(_cells("total", total))
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, others)])
        for name, *cells in rows
    ]
    if notes := _notes(total):
        lines += ["", *notes]
    return "\n".join(lines)


def _ordered(group: str, spends: Mapping[str, Spend]) -> list[tuple[str, Spend]]:
    """The latest day, or the dearest of the others, is last and so stays in view."""
    if group == "day":
        return sorted(spends.items(), key=lambda item: item[0])
    return sorted(spends.items(), key=lambda item: (item[1].cost, item[1].tokens))


def _cells(name: str, spend: Spend) -> tuple[str, ...]:
    counts = (spend.attempts, spend.failed, spend.input)
    more = (spend.cache_read, spend.cache_write, spend.output)
    numbers = [f"{count:,}" for count in (*counts, *more)]
    return (name, *numbers, spend.cost_in_words, spend.recovery_in_words)


def _notes(total: Spend) -> list[str]:
    notes = []
    if total.recovery_tokens:
        notes.append(
            f"recovery: {total.recovery_tokens:,} tokens, in prompts sent again "
            "and output thrown away."
        )
    if total.estimated:
        notes.append(
            f"~: the tokens of {_attempts(total.estimated)} are estimates, "
            "as the provider gave no full count."
        )
    if total.unpriced:
        notes.append(
            f"unknown: the cost of {_attempts(total.unpriced)} is not known. "
            "That is so for local servers, relays and unlisted models."
        )
    if total.subscribed:
        note = f"subscription: {_attempts(total.subscribed)}, not paid by the token"
        if total.subscribed_value:
            note += f", worth {dollars(total.subscribed_value)} where a price is listed"
        notes.append(note + ".")
    return notes


def _attempts(count: int) -> str:
    return "1 attempt" if count == 1 else f"{count:,} attempts"


def _figures(spend: Spend) -> Json:
    return {
        "attempts": spend.attempts,
        "failed_attempts": spend.failed,
        "estimated_attempts": spend.estimated,
        "unpriced_attempts": spend.unpriced,
        "subscription_attempts": spend.subscribed,
        "input_tokens": spend.input,
        "cache_read_tokens": spend.cache_read,
        "cache_write_tokens": spend.cache_write,
        "output_tokens": spend.output,
        "reasoning_tokens": spend.reasoning,
        "searches": spend.searches,
        "dollars": _if_known(spend.cost, spend.unpriced),
        "known_dollars": spend.cost / NANO,
        "subscription_list_dollars": spend.subscribed_value / NANO,
        "recovery_tokens": spend.recovery_tokens,
        "recovery_dollars": _if_known(spend.recovery_cost, spend.recovery_unpriced),
        "known_recovery_dollars": spend.recovery_cost / NANO,
    }


def _if_known(amount: int, unpriced: int) -> float | None:
    return None if unpriced else amount / NANO
