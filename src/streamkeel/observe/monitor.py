"""Follows each request from its start to its one log line."""

import logging
from collections import deque
from urllib.parse import quote

import trio

from streamkeel.observe.conditions import Conditions
from streamkeel.observe.summary import summarize
from streamkeel.observe.totals import Totals
from streamkeel.observe.trace import Trace

_LINE = (
    "request %(id)s outcome=%(outcome)s cause=%(cause)s attempts=%(attempts)d"
    " restarted=%(restarted)s status=%(status)d seconds=%(seconds).3f"
    " input_tokens=%(input_tokens)d cache_read_tokens=%(cache_read_tokens)d"
    " cache_write_tokens=%(cache_write_tokens)d output_tokens=%(output_tokens)d"
    " target=%(target)s model=%(model)s"
)
logger = logging.getLogger("streamkeel")


class Monitor:
    """The requests under way, the latest that ended, and the totals of all."""

    def __init__(self) -> None:
        self.live: dict[str, Trace] = {}
        self.recent: deque[Trace] = deque(maxlen=100)
        # Apart, so that clean traffic cannot wash them out.
        self.troubled: deque[Trace] = deque(maxlen=20)
        self.totals = Totals()
        self.conditions = Conditions()

    def opened(self, trace: Trace) -> None:
        self.live[trace.id] = trace

    def closed(self, trace: Trace) -> None:
        self.live.pop(trace.id, None)
        now = trio.current_time()
        if trace.ended is None:
            trace.ended = now
        self.recent.append(trace)
        if trace.outcome != "clean":
            self.troubled.append(trace)
        fields = summarize(trace, now)
        self.totals.add(trace, fields)
        self.conditions.note(trace, now)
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


def _word(name: str) -> str:
    """With no space, "=" or control left, a client can forge no line and no field."""
    return quote(name, safe="/:@[]") or "-"
