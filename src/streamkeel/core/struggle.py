"""When to give a turn up, and what to tell the person."""

from typing import Annotated

from msgspec import Meta, Struct

from streamkeel.core.events import Place
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.setback import Phase, Setback

MOST_WASTED = 12
# A model that begins afresh gets a little further now and then, by chance.
_CLEARLY_FURTHER = 1.25
_STEADIER_LINK = "use a relay or another route to the upstream"
_DOING_AND_CURE = {
    Phase.WAITING: ("is silent", "lower the effort, ask for smaller steps"),
    Phase.THINKING: ("thinks", "lower the effort"),
    Phase.TEXT: ("writes its answer", "ask for a shorter one"),
    Phase.CALL: ("writes a tool call", "ask for the work in smaller pieces"),
}


class Waste(Struct, frozen=True):
    """One upstream request that brought no progress."""

    phase: Phase
    cut_after: Annotated[float, Meta(ge=0, le=10**8)] | None  # None if it was not cut


class Struggle(Struct, frozen=True):
    """How a turn has fared so far. It holds no text, and outlives a client's request.

    A client asks again by itself, and each of its requests begins the answer afresh. So
    progress is measured against the furthest that any of them has reached.
    """

    wasted: tuple[Waste, ...] = ()  # since the last progress
    furthest: int = 0  # characters of text and arguments


NO_STRUGGLE = Struggle()


class Patience:
    """Counts one request's attempts into its turn's `Struggle`."""

    def __init__(self, earlier: Struggle) -> None:
        self.struggle = earlier
        self._to_beat = earlier.furthest * _CLEARLY_FURTHER

    @property
    def left(self) -> int:
        return MOST_WASTED - len(self.struggle.wasted)

    def progressed(self, setback: Setback, reached: int, *, joined: bool) -> None:
        """The attempt got further than any other of this request."""
        if reached >= self._to_beat:
            self.struggle = Struggle((), reached)
        elif not joined:  # it only did again what an earlier request had done
            self.failed(setback)

    def failed(self, setback: Setback) -> None:
        if setback.wasted_work:
            is_silent = setback.place is Place.IN_SILENCE
            phase = Phase.WAITING if is_silent else setback.phase
            waste = Waste(phase, setback.life if setback.is_cut else None)
            wasted = (*self.struggle.wasted, waste)
            self.struggle = Struggle(wasted, self.struggle.furthest)

    def verdict(self) -> Failure | None:
        """The final error, once there is no hope."""
        if self.left > 0:
            return None
        return Failure(Cause.HOPELESS, _pattern_and_cure(self.struggle.wasted))


def _pattern_and_cure(wasted: tuple[Waste, ...]) -> str:
    in_vain = f"{len(wasted)} requests brought no progress"
    cuts = [waste for waste in wasted if waste.cut_after is not None]
    if not cuts:
        return f"{in_vain}, as the model's replies cannot be used; try another model"
    phases = [waste.phase for waste in cuts]
    phase = max(Phase, key=phases.count)
    lives = sorted(waste.cut_after or 0 for waste in cuts if waste.phase is phase)
    seconds = lives[(len(lives) - 1) // 2]  # `statistics` would take half a megabyte
    doing, cure = _DOING_AND_CURE[phase]
    when = f"after about {seconds:.0f} s while the model {doing}"
    pattern = f"the connection is cut {when}"
    return f"{pattern}, and {in_vain}; {cure}, or {_STEADIER_LINK}"
