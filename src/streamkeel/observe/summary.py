"""A trace as plain values. The log, the metrics and the page all say the same."""

from streamkeel.core.events import Usage
from streamkeel.core.failure import Cause, Json
from streamkeel.observe.trace import Trace

LONGEST_NAME = 200
TOKEN_FIELDS = (
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
)
_MOST_TOKENS = 2**40  # a count beyond this is an upstream's mistake
# A request that the gateway itself turns away has a status, but no `Cause`.
_REFUSALS = {
    400: ("invalid_request", "the request is not valid"),
    401: ("client_key", "the gateway's key was missing or wrong"),
    403: ("foreign_origin", "the request came from another user, site or host name"),
    404: ("no_route", "no route matches the model"),
    408: ("slow_request", "the request took too long to arrive"),
    413: ("request_too_large", "the request is too large"),
    503: ("limit", "the gateway was at one of its limits"),
    508: (Cause.LOOP.label, Cause.LOOP.phrase),
}
PHRASES = {cause.label: cause.phrase for cause in Cause} | dict(_REFUSALS.values())


def summarize(trace: Trace, now: float) -> Json:
    ended = now if trace.ended is None else trace.ended
    first_token_seconds = None
    if trace.first_content is not None:
        first_token_seconds = round(trace.first_content - trace.started, 3)
    return {
        "id": trace.id,
        "outcome": trace.outcome,
        "cause": _cause(trace),
        "attempts": trace.attempts,
        "restarted": trace.restarted,
        "reattaches": trace.reattaches,
        "status": trace.status,
        "seconds": round(ended - trace.started, 3),
        "first_token_seconds": first_token_seconds,
        "target": trace.target[:LONGEST_NAME],
        "model": trace.model[:LONGEST_NAME],
        **token_counts(trace.usage if has_tokens(trace) else None),
    }


def has_tokens(trace: Trace) -> bool:
    """With no content, the usage is only our estimate for a reply never made."""
    return trace.first_content is not None or trace.outcome in ("clean", "recovered")


def token_counts(usage: Usage | None) -> dict[str, int]:
    usage = usage or Usage()
    counts = (usage.input, usage.cache_read, usage.cache_write, usage.output)
    believable = [count if count < _MOST_TOKENS else 0 for count in counts]
    return dict(zip(TOKEN_FIELDS, believable, strict=True))


def upstream_of(target: str) -> str:
    """The part of a target's name that comes from the settings, and not a client."""
    return target.partition("/")[0]


def _cause(trace: Trace) -> str | None:
    if trace.cause:
        return trace.cause.label
    if trace.outcome == "refused":
        label, _ = _REFUSALS.get(trace.status, _REFUSALS[400])
        return label
    return None
