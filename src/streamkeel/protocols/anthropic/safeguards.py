"""Anthropic's verdicts on tool calls, which Claude Code's auto mode asks for.

A verdict names its call by id. We pass it on with that call alone, and never make one.
"""

from collections.abc import Sequence

from msgspec import structs

from streamkeel.core.events import Finished, Usage
from streamkeel.core.failure import Json
from streamkeel.protocols.decoding import object_in

ASKED = "safeguards"
RESULTS = "safeguard_results"
BETA = b"dangerous-tool-use-"
# With no results at all, the client would take the whole session to have no checks.
_CUT_SHORT = {"type": "unavailable", "reason": "truncated"}


class Verdicts:
    """One attempt's results, kept for its ending: the calls may never be delivered."""

    def __init__(self) -> None:
        self._results: object = None

    def take_from(self, holder: Json) -> None:
        if holder.get(RESULTS):
            self._results = holder.pop(RESULTS)

    def added_to(self, ending: Json, shared_ids: set[str]) -> Json:
        """A verdict under an id that two calls shared could be on either of them."""
        results = self._results
        if results is None:
            return ending
        for result in results if isinstance(results, list) else ():
            verdicts = object_in(object_in(result, "status"), "tool_uses")
            for call_id in shared_ids:
                verdicts.pop(call_id, None)
        return {**ending, "delta": {**ending.get("delta", {}), RESULTS: results}}


def checks_in(request: Json) -> list[str]:
    """The kinds of check that a request asks for."""
    asked = request.get(ASKED)
    if not isinstance(asked, list):
        return []
    return [str(check.get("type")) for check in asked if isinstance(check, dict)]


def were_rejected(complaints: str) -> bool:
    return ASKED in complaints or BETA.decode() in complaints


def with_no_verdict(
    finished: Finished, usage: Usage, checks: Sequence[str]
) -> Finished:
    """An ending of ours, in place of a Messages upstream's, says that none came."""
    lost_its_ending = bool(usage.extras) and not finished.extras
    if not (checks and lost_its_ending):
        return finished
    results = [{"type": check, "status": _CUT_SHORT} for check in checks]
    return structs.replace(finished, extras={"delta": {RESULTS: results}})
