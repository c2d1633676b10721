"""What the demo's scripted model says, and the ways in which its streams break."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from streamkeel.lab.faults import Fault, broken, paced
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call, ScriptedItem, Think, frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.slow_model import Link, SlowModel
from streamkeel.lab.upstream import Play, PlayStep, Received, Script, json_play

ANSWER = (
    "A keel is the backbone of a boat. It runs along the bottom of the hull, resists "
    "the sideways push of the wind, and carries its ballast low in the water, so that "
    "after every gust she rights herself."
)
THOUGHT = "They ask about keels. Say what one is, then what it does for the boat."
CALL = Call("Write", {"path": "keel.md", "content": "Keels keep boats upright."})
LOG = "".join(f"Day {day}: the keel is sound.\n" for day in range(1, 101))
LONG_CALL = Call("Write", {"path": "log.md", "content": LOG})
_LINK_LIFE = 0.4  # seconds
_LONG_WORK = 1


@dataclass(frozen=True)
class ScriptedAttempt:
    """One attempt of the model, in whichever dialect it is asked.

    It goes on from a cut if it is told to.
    """

    text: str = ANSWER
    thought: str = ""
    call: Call | None = None
    fault: Fault | None = None
    after: int = 0  # whole frames before the fault; if negative, from the end
    pace: float = 0.005  # seconds between frames
    silence: float = 0  # seconds before the call

    def __call__(self, request: Received) -> Play:
        items: list[ScriptedItem] = [
            *map(Think, words_of(self.thought)),
            *words_of(rest_of(self.text, request)),
        ]
        if self.call:
            items.append(self.call)
        written = frames(request.dialect, items)
        steps = self._timed(written)
        if self.fault is None:
            return Play(steps)
        at = sum(map(len, written[: self.after]))
        return broken(request.dialect, steps, self.fault, at)

    def _timed(self, written: Sequence[bytes]) -> list[PlayStep]:
        if self.call is None:
            return paced(written, self.pace)
        name = f'"name":"{self.call.name}"'.encode()
        call_at = next(at for at, frame in enumerate(written) if name in frame)
        before = paced(written[:call_at], self.pace)
        return [*before, self.silence, *paced(written[call_at:], self.pace)]


def cut(
    attempt: ScriptedAttempt, after: int, fault: Fault = Fault.RESET
) -> ScriptedAttempt:
    return replace(attempt, fault=fault, after=after)


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Play:
    return json_play(status, {"error": {"code": status, "message": message}}, headers)


@dataclass(frozen=True)
class Scene:
    """One way for an upstream to fail, as what it does with each request."""

    title: str
    attempts: Sequence[Play | Script]  # the last one repeats
    call: Call | None = None  # what the client should get, if not ANSWER
    link: Mishap | None = None  # each connection's fate; a relay pair spans this link


_ANSWERS = ScriptedAttempt()
SCENES = [
    Scene(
        "The connection is cut three times in one answer",
        [cut(_ANSWERS, 12), cut(_ANSWERS, 22), cut(_ANSWERS, 22), _ANSWERS],
    ),
    Scene(
        "The model thinks for longer than any connection lasts",
        [Link(SlowModel(_LONG_WORK, ANSWER, heeds_effort=False), _LINK_LIFE)],
    ),
    Scene(
        "A tool call takes longer to write than any connection lasts",
        [Link(SlowModel(call=LONG_CALL, call_seconds=_LONG_WORK), _LINK_LIFE)],
        LONG_CALL,
    ),
    Scene(
        "A relay pair spans a link that is cut again and again",
        [SlowModel(_LONG_WORK, call=LONG_CALL, call_seconds=_LONG_WORK)],
        LONG_CALL,
        Mishap(seconds=_LINK_LIFE),
    ),
    Scene(
        "The upstream falls silent",
        [cut(_ANSWERS, 22, Fault.STALL), _ANSWERS],
    ),
    Scene(
        "The upstream goes down and stays down",
        [cut(_ANSWERS, 18), refusal(503, "The service is unavailable.")],
    ),
]
