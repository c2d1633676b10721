"""Follows each request from its start to its one log line."""

import logging
from collections import deque
from functools import lru_cache
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import trio

from streamkeel.core.bounded import Bounded
from streamkeel.core.failure import Cause, Json
from streamkeel.core.turn import Turn
from streamkeel.observe.conditions import Conditions
from streamkeel.observe.ledger.spend import Spend
from streamkeel.observe.summary import LONGEST_NAME, summarize
from streamkeel.observe.totals import Totals
from streamkeel.observe.trace import Trace
from streamkeel.routing.config import Config

_LINE = (
    "request %(id)s outcome=%(outcome)s cause=%(cause)s attempts=%(attempts)d"
    " restarted=%(restarted)s status=%(status)d seconds=%(seconds).3f"
    " input_tokens=%(input_tokens)d cache_read_tokens=%(cache_read_tokens)d"
    " cache_write_tokens=%(cache_write_tokens)d output_tokens=%(output_tokens)d"
    " reattaches=%(reattaches)d target=%(target)s model=%(model)s"
)
logger = logging.getLogger("streamkeel")


class Bookkeeper(Protocol):
    """The ledger, as requests and the page see it."""

    problem: str

    def began(self, trace: Trace, turn: Turn, config: Config) -> None: ...

    def ended(self, trace: Trace, now: float) -> None: ...

    def today(self) -> Spend | None: ...

    async def spend_of(self, conversation: str) -> Spend | None:
        """This may wait, so its caller sets a limit."""

    async def let_go(self) -> None:
        """Of the memory that it can do without for now. This may wait too."""


class Turnout(NamedTuple):
    """Where a conversation's request went, and why it failed if it did."""

    target: str
    failure: Cause | None


class Monitor:
    """The requests under way, the latest that ended, and the totals of all."""

    def __init__(self) -> None:
        self.live: dict[str, Trace] = {}
        self.recent: deque[Trace] = deque(maxlen=100)
        # Apart, so that clean traffic cannot wash them out.
        self.troubled: deque[Trace] = deque(maxlen=20)
        self.totals = Totals()
        self.conditions = Conditions()
        self.ledger: Bookkeeper | None = None  # only a real service keeps one
        # By session and model. While the request is open, this has its id.
        self._latest: Bounded[int, str | Turnout] = Bounded()

    def tables(self) -> list[deque[Trace] | dict[Any, Any]]:
        """What it keeps of ended requests. A copy of an entry serves just as well."""
        return [
            *(self.recent, self.troubled, self._latest),
            *(self.totals.requests, self.totals.tokens, self.conditions.latest),
        ]

    def opened(self, trace: Trace) -> None:
        self.live[trace.id] = trace

    def began(self, trace: Trace, turn: Turn, config: Config) -> None:
        """The request has been read and routed, and its first attempt comes next."""
        prompt = turn.prompt
        if trace.session and not prompt.client.purpose_of(prompt):
            self._latest.put(_thread_of(trace.session, trace.model), trace.id)
        if self.ledger:
            self.ledger.began(trace, turn, config)

    def latest_of(self, session: str, model: str) -> Turnout | None:
        """Of the conversation's own requests for that model, and not its errands."""
        latest = self._latest.get(_thread_of(session, model))
        if isinstance(latest, str):
            trace = self.live.get(latest)
            return _turnout(trace) if trace else None
        return latest

    def spend_today(self) -> Json | None:
        """For the page. It does no I/O, and is None until the ledger has been read."""
        if not self.ledger:
            return None
        problem = self.ledger.problem
        if spend := self.ledger.today():
            return {
                "tokens": spend.tokens,
                "cost": spend.cost_in_words,
                "recovery_tokens": spend.recovery_tokens,
                "recovery_cost": spend.recovery_in_words,
                "problem": problem,
            }
        if problem:
            return {"cost": "unknown", "recovery_cost": "unknown", "problem": problem}
        return None

    def closed(self, trace: Trace) -> None:
        self.live.pop(trace.id, None)
        now = trio.current_time()
        if trace.ended is None:
            trace.ended = now
        self.recent.append(trace)
        if trace.outcome != "clean" or trace.reattaches:
            self.troubled.append(trace)
        fields = summarize(trace, now)
        self.totals.add(trace, fields)
        self.conditions.note(trace, now)
        _log(trace, fields)
        thread = _thread_of(trace.session, trace.model)
        if self._latest.get(thread) == trace.id:
            self._latest[thread] = _turnout(trace)
        if self.ledger:
            self.ledger.ended(trace, now)


def _log(trace: Trace, fields: Json) -> None:
    words = {
        **fields,
        "cause": fields["cause"] or "-",
        "restarted": "yes" if trace.restarted else "no",
        "target": _word(fields["target"]),
        "model": _word(fields["model"]),
    }
    for remark in trace.remarks:
        logger.warning("in request %s, %s", trace.id, remark)
    logger.info(_LINE, words, extra={"fields": fields})


def _thread_of(session: str, model: str) -> int:
    """A number, since a client chooses how long both names are."""
    return hash((session, model))


def _turnout(trace: Trace) -> Turnout:
    failure = trace.cause if trace.outcome in ("cut", "refused") else None
    return Turnout(trace.target[:LONGEST_NAME], failure)


@lru_cache(maxsize=32)
def _word(name: str) -> str:
    """With no space, "=" or control left, a client can forge no line and no field."""
    return quote(name, safe="/:@[]") or "-"
