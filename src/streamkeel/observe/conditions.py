"""How each target and upstream is faring, as far as requests have shown.

It is for people and alerts. Routing goes by `Health`, whose doubts run out so that a
target is tried again. Here only an answer clears a fault.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import StrEnum
from math import inf
from typing import NamedTuple

from streamkeel.core.attempt import Record
from streamkeel.core.bounded import Bounded
from streamkeel.core.failure import Cause, Kind
from streamkeel.core.setback import Phase
from streamkeel.observe.summary import LONGEST_NAME
from streamkeel.observe.trace import Trace

SLOW = 10  # seconds without content, after which an attempt is no sign of health
OVERDUE = 120  # and after which an open one is no longer taken to be thinking
# Any other model of the upstream would have met these too.
_OF_THE_UPSTREAM = {
    *(Cause.UNREACHABLE, Cause.CERTIFICATE, Cause.REDIRECT, Cause.LOOP),
    *(Cause.AUTH, Cause.BILLING),
}
_OF_THE_REQUEST = {
    *(cause for cause in Cause if cause.kind in (Kind.REQUEST, Kind.SIGNATURE)),
    *(Cause.UNSUPPORTED, Cause.OVER_LIMIT),
}


class UpstreamState(StrEnum):
    UNKNOWN = "unknown"  # it has neither answered nor failed
    HEALTHY = "healthy"
    WAITING = "waiting"  # it has sent no content yet, and may be thinking
    SILENT = "silent"  # it took a request, and has sent no content
    DEGRADED = "degraded"  # some of its models answer, and some fail
    FAILING = "failing"


class Finding(NamedTuple):
    """What one attempt showed of its target.

    A failure dates from its end, and all else from its request. So a long reply that
    began before an outage does not pass for the end of it.
    """

    upstream: str
    target: str
    time: float
    answered: bool
    cause: Cause | None = None  # with neither, it was silent


class Condition(NamedTuple):
    """One upstream's."""

    state: UpstreamState
    answered: float | None  # when the latest request that it answered was sent
    faults: list[Finding]  # of targets that have not answered since, the latest first


class Conditions:
    """The latest finding on each target."""

    def __init__(self) -> None:
        self.latest: Bounded[str, Finding] = Bounded()

    def note(self, trace: Trace, now: float) -> None:
        """The request has ended."""
        for finding in _findings(trace, now, SLOW):
            if _is_news(finding, self.latest):
                self.latest.put(finding.target, finding)

    def forget(self, upstream: str) -> None:
        """Its settings have changed, so the name may stand for another server."""
        for finding in list(self.latest.values()):
            if finding.upstream == upstream:
                del self.latest[finding.target]

    def of(
        self, upstreams: Iterable[str], live: Iterable[Trace], now: float
    ) -> dict[str, Condition]:
        latest = dict(self.latest)
        awaited: dict[str, float] = defaultdict(lambda: -inf)
        for trace in live:
            for finding in _findings(trace, now, OVERDUE):
                if _is_news(finding, latest):
                    latest[finding.target] = finding
            if slow := _slow_attempt(trace, now):
                awaited[slow.upstream] = max(awaited[slow.upstream], slow.began)
        by_upstream = defaultdict(list)
        for finding in latest.values():
            by_upstream[finding.upstream].append(finding)
        return {
            name: _condition(by_upstream[name], awaited[name]) for name in upstreams
        }


def _is_news(finding: Finding, latest: dict[str, Finding]) -> bool:
    known = latest.get(finding.target)
    return known is None or finding.time >= known.time


def _slow_attempt(trace: Trace, now: float) -> Record | None:
    if not trace.records or trace.phase is not Phase.WAITING:
        return None
    record = trace.records[-1]
    return record if record.ended is None and now - record.began >= SLOW else None


def _findings(trace: Trace, now: float, patience: float) -> Iterator[Finding]:
    for record in trace.records:
        where = record.upstream, record.target[:LONGEST_NAME]
        if record.cause in _OF_THE_REQUEST:
            continue
        if _is_undecided(record):  # only a request's last attempt can be
            if trace.phase is not Phase.WAITING:
                yield Finding(*where, record.began, answered=True)
            elif now - record.began >= patience:
                yield Finding(*where, record.began, answered=False)
        elif record.cause in (None, Cause.DIVERGED):
            yield Finding(*where, record.began, answered=True)
        else:
            assert record.ended is not None
            yield Finding(*where, record.ended, answered=False, cause=record.cause)


def _is_undecided(record: Record) -> bool:
    """Whether it is under way, or was broken off from our side."""
    if record.cause:
        return record.cause.kind is Kind.FINAL
    return record.ended is None


def _condition(findings: list[Finding], awaited: float) -> Condition:
    """`awaited` is when its latest slow request was sent, of those still open."""
    answers = [finding.time for finding in findings if finding.answered]
    answered = max(answers, default=None)
    faults = [finding for finding in findings if not finding.answered]
    faults.sort(key=lambda fault: fault.time, reverse=True)
    latest_answer = max(answers, default=-inf)
    state = _state(faults, latest_answer)
    has_no_fault = state in (UpstreamState.HEALTHY, UpstreamState.UNKNOWN)
    if has_no_fault and awaited > latest_answer:
        state = UpstreamState.WAITING
    return Condition(state, answered, faults)


def _state(faults: list[Finding], answered: float) -> UpstreamState:
    has_answered = answered > -inf
    causes = {fault.cause for fault in faults if _tells_on_upstream(fault, answered)}
    if not causes:
        return UpstreamState.HEALTHY if has_answered else UpstreamState.UNKNOWN
    if causes & _OF_THE_UPSTREAM:
        return UpstreamState.FAILING
    if causes == {None}:
        return UpstreamState.SILENT
    return UpstreamState.DEGRADED if has_answered else UpstreamState.FAILING


def _tells_on_upstream(fault: Finding, answered: float) -> bool:
    if fault.cause is Cause.UNKNOWN_MODEL:
        return False  # any client can mistype a name
    if fault.cause is None or fault.cause in _OF_THE_UPSTREAM:
        return fault.time >= answered  # else another model's answer has disproved it
    return True
