"""Follows each request from its start to its one log line."""

import logging
from collections import deque

from streamkeel.trace import Trace

logger = logging.getLogger("streamkeel")


class Monitor:
    def __init__(self) -> None:
        self.live: dict[str, Trace] = {}
        self.recent: deque[Trace] = deque(maxlen=100)

    def opened(self, trace: Trace) -> None:
        self.live[trace.id] = trace

    def closed(self, trace: Trace) -> None:
        del self.live[trace.id]
        self.recent.append(trace)
        cause = trace.cause.label if trace.cause else "-"
        logger.info(
            "request %s outcome=%s cause=%s attempts=%d", trace.id, trace.outcome, cause, trace.attempts
        )
