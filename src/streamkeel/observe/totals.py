"""Counts since the start, as plain numbers, so that a request pays for no lock."""

from bisect import bisect_left
from collections import Counter, defaultdict

from streamkeel.core.attempt import Record, usage_of
from streamkeel.core.events import Usage
from streamkeel.core.failure import Json, Kind
from streamkeel.observe.summary import has_tokens, token_counts, upstream_of
from streamkeel.observe.trace import Trace


class Histogram:
    """How many values fell at or below each bound, and above the one before."""

    def __init__(self, *bounds: float) -> None:
        self.bounds = (*bounds, float("inf"))
        self.counts = [0] * len(self.bounds)
        self.sum = 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class Totals:
    """No key holds text from a client, so none of these can grow without bound."""

    def __init__(self) -> None:
        # By upstream, outcome and cause.
        self.requests: Counter[tuple[str, str, str]] = Counter()
        self.tokens: Counter[tuple[str, str]] = Counter()  # by upstream and kind
        self.failed_attempts: Counter[str] = Counter()  # by cause
        self.restarts = 0
        self.reattaches = 0
        self.attempts = Histogram(1, 2, 3, 4, 6, 10, 20)
        self.first_token = Histogram(0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)
        self.duration = Histogram(
            0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600
        )

    def add(self, trace: Trace, summary: Json) -> None:
        upstream = upstream_of(trace.target)
        self.requests[upstream, summary["outcome"], summary["cause"] or ""] += 1
        if not trace.records:
            return
        self.restarts += trace.restarted
        self.reattaches += trace.reattaches
        self.attempts.add(summary["attempts"])
        self.duration.add(summary["seconds"])
        if trace.first_content is not None:
            self.first_token.add(summary["first_token_seconds"])
        for record in trace.records:
            if record.cause and record.cause.kind is not Kind.FINAL:
                self.failed_attempts[record.cause.label] += 1
        if has_tokens(trace):
            for spender, usage in _spent(trace).items():
                for kind, count in token_counts(usage).items():
                    if count:
                        self.tokens[spender, kind] += count


def _spent(trace: Trace) -> dict[str, Usage | None]:
    """By upstream: all its output, and the prompt once, as in a reply's own usage."""
    records: dict[str, list[Record]] = defaultdict(list)
    for record in trace.records:
        records[record.upstream].append(record)
    if len(records) == 1:
        return dict.fromkeys(records, trace.usage)
    return {name: usage_of(own, estimate=lambda: 0) for name, own in records.items()}
