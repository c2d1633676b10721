"""All that the status page shows, as one JSON document of bounded size."""

import time
from collections import Counter
from itertools import islice
from math import inf

import msgspec
import trio

from streamkeel.core.failure import Json
from streamkeel.observe.conditions import Condition, Finding
from streamkeel.observe.monitor import Monitor
from streamkeel.observe.rows import row_of
from streamkeel.observe.summary import (
    LONGEST_NAME,
    PHRASES,
    TOKEN_FIELDS,
    upstream_of,
)
from streamkeel.observe.trace import SILENCE, Trace
from streamkeel.providers.base import Provider
from streamkeel.providers.key_pool import KeyState
from streamkeel.routing.config import Config
from streamkeel.routing.health import Health

LIVE_ROWS = 30
RECENT_ROWS = 30
FAULT_ROWS = 5  # of each upstream
KEY_ROWS = 10  # likewise
FRESH_SECONDS = 0.5


class Snapshots:
    """Viewers share each snapshot, so more of them cost only more writes."""

    def __init__(self, monitor: Monitor, health: Health) -> None:
        self._monitor = monitor
        self._health = health
        self._since = time.time()  # by which a page also tells a restart
        self._taken = -inf
        self._latest = b""

    def latest(self, config: Config) -> bytes:
        now = trio.current_time()
        if now - self._taken >= FRESH_SECONDS:
            self._latest = msgspec.json.encode(self._take(config, now))
            self._taken = now
        return self._latest

    def _take(self, config: Config, now: float) -> Json:
        live = self._monitor.live.values()
        open_on = Counter([upstream_of(trace.target) for trace in live])
        conditions = self._monitor.conditions.of(config.providers, live, now)
        return {
            "now": now,
            "since": self._since,
            "needs_key": config.client_key is not None,
            "passes_credentials": config.passes_credentials,
            "silence": SILENCE,
            "phrases": PHRASES,
            "open": len(live),
            "recovery": self._recovery(),
            "spend": self._monitor.spend_today(),
            **self._totals(None),
            "upstreams": [
                self._upstream(provider, conditions[name], open_on[name], now)
                for name, provider in config.providers.items()
            ],
            "live": [row_of(trace, now) for trace in self._live_to_show()],
            "recent": [row_of(trace, now) for trace in self._ended_to_show()],
        }

    def _live_to_show(self) -> list[Trace]:
        """Oldest first. Those that met a failure have the first claim to a row."""
        live = self._monitor.live.values()
        troubled = (trace for trace in live if trace.cause)
        untroubled = (trace for trace in live if not trace.cause)
        shown = list(islice(troubled, LIVE_ROWS))
        shown += islice(untroubled, LIVE_ROWS - len(shown))
        return sorted(shown, key=lambda trace: trace.started)

    def _ended_to_show(self) -> list[Trace]:
        """The latest, and then any older ones that were not clean."""
        latest = islice(reversed(self._monitor.recent), RECENT_ROWS)
        troubled = reversed(self._monitor.troubled)
        by_id = {trace.id: trace for trace in (*latest, *troubled)}
        return list(by_id.values())

    def _totals(self, upstream: str | None) -> Json:
        totals = self._monitor.totals
        outcomes: Counter[str] = Counter()
        for (name, outcome, _), count in totals.requests.items():
            if upstream in (None, name):
                outcomes[outcome] += count
        tokens = dict.fromkeys(TOKEN_FIELDS, 0)
        for (name, kind), count in totals.tokens.items():
            if upstream in (None, name):
                tokens[kind] += count
        return {"outcomes": dict(outcomes), "tokens": tokens}

    def _recovery(self) -> Json:
        totals = self._monitor.totals
        first_attempts = sum(totals.attempts.counts)
        return {
            "first_attempts": first_attempts,
            "further_attempts": totals.attempts.sum - first_attempts,
            "reattaches": totals.reattaches,
        }

    def _upstream(
        self, provider: Provider, condition: Condition, open_requests: int, now: float
    ) -> Json:
        faults = condition.faults
        return {
            "name": provider.name,
            "kind": provider.settings.kind,
            "open": open_requests,
            "state": condition.state,
            "answered": condition.answered,
            "faults": [self._fault(fault, now) for fault in faults[:FAULT_ROWS]],
            "more_faults": len(faults[FAULT_ROWS:]),
            **_keys(provider.key_states(now)),
            **self._totals(provider.name),
        }

    def _fault(self, fault: Finding, now: float) -> Json:
        cooldown = self._health.cooldowns.get(fault.target)
        return {
            "target": fault.target,
            "time": fault.time,
            "cause": fault.cause.label if fault.cause else None,
            "cooling": max(cooldown.until - now, 0) if cooldown else 0,
        }


def _keys(keys: list[KeyState]) -> Json:
    """In the pool's order. Those that rest have the first claim to a line."""
    by_claim = sorted(keys, key=lambda key: key.state == "ready")
    shown = set(by_claim[:KEY_ROWS])
    return {
        "keys": [_key(key) for key in keys if key in shown],
        "more_keys": Counter(key.state for key in by_claim[KEY_ROWS:]),
    }


def _key(key: KeyState) -> Json:
    models = [model[:LONGEST_NAME] for model in key.models[:FAULT_ROWS]]
    return {
        **key._asdict(),
        "models": models,
        "more_models": len(key.models[FAULT_ROWS:]),
    }
