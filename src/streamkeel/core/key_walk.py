"""One request's way through the keys of its targets."""

from collections import defaultdict
from collections.abc import Hashable

from streamkeel.core.failure import Failure, Headers
from streamkeel.core.target import Target


class KeyWalk:
    """A request holds a key until it is turned away, as its work may be bound to it.

    A change of key costs no attempt. So each key gets one try, and another only after
    progress, or once the whole pool has failed and an attempt is spent.
    """

    def __init__(self, conversation: Hashable) -> None:
        self._conversation = conversation
        # By target:
        self._held: dict[str, Target] = {}
        self._tried: dict[str, set[str]] = defaultdict(set)

    def with_key(self, target: Target, now: float) -> Target:
        if target.ring is None:
            return target
        if target.name not in self._held:
            tried = self._tried[target.name]
            self._held[target.name] = target.ring.choose(self._conversation, tried, now)
        return self._held[target.name]

    def failed(
        self, target: Target, failure: Failure, headers: Headers, now: float
    ) -> None:
        """If the key is at fault, this gives the failure its `outlook`."""
        if target.ring is None:
            return
        tried = self._tried[target.name] | {target.key}
        failure.outlook = target.ring.failed(target, failure, headers, tried, now)
        if failure.outlook is None:
            return
        del self._held[target.name]
        self._tried[target.name] = tried if failure.outlook.has_other else set()

    def progressed(self) -> None:
        self._tried.clear()
