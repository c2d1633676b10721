"""A pool's part in a replay."""

from collections.abc import Collection, Hashable, Sized

from msgspec.structs import replace

from streamkeel.core.failure import Failure, Headers
from streamkeel.core.outlook import Outlook
from streamkeel.core.target import Target
from streamkeel.observe import recording as lines


class RecordedRing:
    """A `KeyRing` that answers as it did then, as that hung on other requests too."""

    def __init__(
        self, target: Target, recording: lines.Recording, begun: Sized
    ) -> None:
        self._begun = begun  # grows by one with each attempt of the replay
        self.first = replace(target, ring=self)
        # By the number of the attempt, from 1:
        self._targets: dict[int, Target] = {}
        self._outlooks: dict[int, Outlook | None] = {}
        by_key: dict[str, Target] = {}
        number = 0
        for step in recording.steps:
            if isinstance(step, lines.Failed):
                self._outlooks[number] = step.outlook
            elif isinstance(step, lines.AttemptBegan):
                number += 1
                if step.key and step.target == target.name:
                    keyed = replace(self.first, key=step.key, origin=step.origin)
                    self._targets[number] = by_key.setdefault(step.key, keyed)

    def choose(
        self, conversation: Hashable, tried: Collection[str], now: float
    ) -> Target:
        return self._targets.get(len(self._begun) + 1, self.first)

    def accepted(self, target: Target, sent: float) -> None:
        pass

    def failed(
        self,
        target: Target,
        failure: Failure,
        headers: Headers,
        tried: Collection[str],
        now: float,
    ) -> Outlook | None:
        return self._outlooks.get(len(self._begun))
