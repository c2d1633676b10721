"""One request as the status page lists it."""

from collections import deque
from collections.abc import Iterator

from streamkeel.core.attempt import Record
from streamkeel.core.failure import Json
from streamkeel.observe.summary import LONGEST_NAME, summarize
from streamkeel.observe.trace import Trace


def row_of(trace: Trace, now: float) -> Json:
    """Each mark ends with the number of its leg: a target, and a key's label."""
    legs: dict[tuple[str, str], int] = {}
    marks = []
    for mark, record in _marks_with_records(trace):
        leg = record.target[:LONGEST_NAME], record.key
        marks.append((*mark, legs.setdefault(leg, len(legs))))
    return {
        **summarize(trace, now),
        "started": trace.started,
        "heard": trace.heard,
        "legs": [{"target": target, "key": key} for target, key in legs],
        "marks": marks,
    }


def _marks_with_records(
    trace: Trace,
) -> Iterator[tuple[tuple[float, str, str], Record]]:
    """A long timeline is thinned out, so its attempts cannot simply be counted."""
    coming = deque(trace.records)
    record = None
    is_over = True
    for mark in trace.marks:
        when, what, _ = mark
        while coming and coming[0].began < when:
            record, is_over = coming.popleft(), False
        # An attempt whose request cannot be written has a failure as its only mark.
        if what == "attempt" or (what == "failure" and is_over):
            if coming and coming[0].began == when:
                record = coming.popleft()
        is_over = what == "failure"
        if record:
            yield mark, record
