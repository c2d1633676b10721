"""What an upstream itself says that a reply cost."""

from streamkeel.protocols.decoding import object_in

_TICKS_IN_A_DOLLAR = 10**10
_MOST = 2**53


def dollars_in(counts: object) -> float | None:
    """From a usage object: OpenRouter's `cost`, or xAI's ticks."""
    if not isinstance(counts, dict):
        return None
    ticks = _amount(counts.get("cost_in_usd_ticks"))
    if ticks is not None:
        return ticks / _TICKS_IN_A_DOLLAR
    cost = _amount(counts.get("cost"))
    if cost is not None and counts.get("is_byok") is True:
        # On the person's own key, `cost` is only the router's fee.
        details = object_in(counts, "cost_details")
        cost += _amount(details.get("upstream_inference_cost")) or 0
    return cost


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if not 0 <= value < _MOST:
        return None
    return float(value)
