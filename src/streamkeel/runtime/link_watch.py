"""An exchange's eye on a tethered response."""

import math

import trio

from streamkeel.net.response import Response
from streamkeel.observe.trace import Trace
from streamkeel.runtime.alarm import Alarm


class LinkWatch:
    """A `tethered.Watcher`, which has the watchdog keep the deadline of each read.

    A cancel scope for each would be a sixth of a near end's work on a stream.
    """

    __slots__ = ("_link", "_trace", "_watchdog", "due")

    def __init__(self, trace: Trace, watchdog: Alarm) -> None:
        self.due = math.inf
        self._link: Response | None = None
        self._trace = trace
        self._watchdog = watchdog

    def still_there(self) -> None:
        self._trace.still_there(trio.current_time())

    def reattached(self) -> None:
        self._trace.reattached(trio.current_time())

    def read_begins(self, link: Response, seconds: float) -> None:
        self._link, self.due = link, trio.current_time() + seconds
        self._watchdog.ring_by(self.due)

    def read_ended(self) -> None:
        self._link, self.due = None, math.inf

    def keep_deadline(self, now: float) -> None:
        if self._link and now >= self.due:
            self._link.interrupt()
