"""The totals in Prometheus' format.

prometheus-client is large, so the first scrape imports this.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamkeel.core.failure import Cause
from streamkeel.observe.conditions import UpstreamState
from streamkeel.observe.monitor import Monitor
from streamkeel.observe.summary import PHRASES, TOKEN_FIELDS, upstream_of
from streamkeel.observe.totals import Histogram
from streamkeel.observe.trace import Outcome
from streamkeel.providers import key_pool
from streamkeel.providers.base import Provider
from streamkeel.routing.health import Health

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_Series = Iterable[tuple[tuple[str, ...], int]]  # label values, and a value


def render(
    monitor: Monitor,
    health: Health,
    providers: Mapping[str, Provider],
    now: float,
    buffered_bytes: int,
) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(monitor, health, providers, now, buffered_bytes))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Collector(Collector):
    """One scrape: the monitor's plain numbers, as Prometheus' metric families."""

    def __init__(
        self,
        monitor: Monitor,
        health: Health,
        providers: Mapping[str, Provider],
        now: float,
        buffered_bytes: int,
    ) -> None:
        self._monitor = monitor
        self._buffered_bytes = buffered_bytes
        self._upstreams = list(providers)
        self._keys = Counter(
            (name, key.state)
            for name, provider in providers.items()
            for key in provider.key_states(now)
        )
        self._conditions = monitor.conditions.of(providers, monitor.live.values(), now)
        self._cooling = Counter(
            upstream_of(target)
            for target, cooldown in health.cooldowns.items()
            if cooldown.until > now
        )

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._histograms()
        yield from self._gauges()

    def _counters(self) -> Iterator[Metric]:
        totals, upstreams = self._monitor.totals, self._upstreams
        # Each series starts at zero: Prometheus sees no increase in one that first
        # appears as 1.
        requests = {
            (name, outcome): 0
            for name in ("", *upstreams)
            for outcome in get_args(Outcome)
        }
        causes = {(cause,): 0 for cause in PHRASES}
        for (name, outcome, cause), count in totals.requests.items():
            requests[name, outcome] = requests.get((name, outcome), 0) + count
            if cause:
                causes[cause,] += count
        failed = {
            (cause.label,): totals.failed_attempts[cause.label] for cause in Cause
        }
        tokens = {
            (name, kind.removesuffix("_tokens")): totals.tokens[name, kind]
            for name in sorted({*upstreams, *(name for name, _ in totals.tokens)})
            for kind in TOKEN_FIELDS
        }
        yield _counter(
            "requests",
            "Requests that ended.",
            ["upstream", "outcome"],
            requests.items(),
        )
        yield _counter(
            "request_causes", "Requests that were not clean.", ["cause"], causes.items()
        )
        yield _counter(
            "failed_attempts",
            "Upstream attempts that failed.",
            ["cause"],
            failed.items(),
        )
        yield _counter(
            "restarts", "Answers that were given afresh.", [], [((), totals.restarts)]
        )
        yield _counter(
            "reattaches",
            "Cuts after which a reply went on from the very byte, at no cost.",
            [],
            [((), totals.reattaches)],
        )
        yield _counter(
            "tokens",
            "Tokens of requests that ended.",
            ["upstream", "kind"],
            tokens.items(),
        )

    def _histograms(self) -> Iterator[Metric]:
        totals = self._monitor.totals
        yield _histogram(
            "request_attempts", "Upstream attempts per request.", totals.attempts
        )
        yield _histogram(
            "first_token_seconds", "Time to the first content.", totals.first_token
        )
        yield _histogram(
            "request_seconds", "Time to the end of the reply.", totals.duration
        )

    def _gauges(self) -> Iterator[Metric]:
        conditions = self._conditions.items()
        yield _gauge(
            "buffered_bytes",
            "Requests and relayed replies that are held in memory.",
            [],
            [((), self._buffered_bytes)],
        )
        yield _gauge(
            "open_requests", "Replies under way.", [], [((), len(self._monitor.live))]
        )
        yield _gauge(
            "cooling_targets",
            "Targets that are cooling down.",
            ["upstream"],
            [((name,), self._cooling[name]) for name in self._upstreams],
        )
        yield _gauge(
            "failing_targets",
            "Targets that failed or were silent, and have not answered since.",
            ["upstream"],
            [((name,), len(condition.faults)) for name, condition in conditions],
        )
        yield _gauge(
            "upstream_state",
            "1 for the state that the upstream is in.",
            ["upstream", "state"],
            [
                ((name, state), int(state is condition.state))
                for name, condition in conditions
                for state in UpstreamState
            ],
        )
        yield _gauge(
            "keys",
            "Upstream keys in each state.",
            ["upstream", "state"],
            [
                ((name, state), self._keys[name, state])
                for name in self._upstreams
                for state in get_args(key_pool.Condition)
            ],
        )


def _counter(name: str, about: str, labels: list[str], series: _Series) -> Metric:
    return _filled(
        CounterMetricFamily(f"streamkeel_{name}", about, labels=labels), series
    )


def _gauge(name: str, about: str, labels: list[str], series: _Series) -> Metric:
    return _filled(
        GaugeMetricFamily(f"streamkeel_{name}", about, labels=labels), series
    )


def _filled(family: CounterMetricFamily | GaugeMetricFamily, series: _Series) -> Metric:
    for label_values, value in series:
        family.add_metric(label_values, value)
    return family


def _histogram(name: str, about: str, histogram: Histogram) -> Metric:
    bounds = map(floatToGoString, histogram.bounds)
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"streamkeel_{name}", about, buckets, histogram.sum)
