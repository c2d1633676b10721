"""The ratios that streamkeel is held to. Both sides of each come from the same run."""

from typing import NamedTuple

from .gateways import (
    HTTP2,
    LITELLM,
    NO_LEDGER,
    POOLED,
    RELAY,
    ROUTER,
    RUST,
    SKELETON,
    TLS,
    US,
)
from .rounds import Case, Results
from .scenarios import (
    AMONG_FEW,
    AMONG_MANY,
    HELD_MEMORY,
    IDLE_MEMORY,
    PER_EVENT,
    PER_REQUEST,
)


class Load(NamedTuple):
    label: str
    scenario: str
    figure: str
    peer_figure: str | None = None  # where it is not `figure`


class Target(NamedTuple):
    """One figure of ours, as a share of another gateway's on the same route."""

    subject: str
    against: str
    load: Load
    ours: Case
    theirs: Case
    must: float | None = None
    goal: float | None = None


BURST = Load("Burst, µs an event", "burst", PER_EVENT)
PACED = Load("Paced, µs an event", "paced", PER_EVENT)
TINY = Load("Tiny, ms", "tiny", PER_REQUEST)
LARGE = Load("400 KB, ms", "large", PER_REQUEST)
PACED_FEW = Load("Paced with 10 streams, µs an event", "paced-few", PER_EVENT)
PACED_COLD = Load("Paced after an idle spell, µs an event", "paced-cold", PER_EVENT)
CPU_LOADS = (BURST, PACED, TINY, LARGE)
IDLE = Load("Idle, MB", "memory", IDLE_MEMORY)
HELD = Load("Held, KB a stream", "memory", HELD_MEMORY)
CROWD = Load("Tiny, ms", "crowd", AMONG_MANY, AMONG_FEW)

Limits = dict[Load, tuple[float, ...]]  # what a ratio must reach, and its goal
_NO_LIMITS: Limits = dict.fromkeys(CPU_LOADS, ())
_NAMES = {
    LITELLM: "LiteLLM",
    RUST: "LiteLLM's Rust front",
    TLS: "HTTP/1.1 over TLS",
    US: "one plain gateway",
    NO_LEDGER: "no ledger",
}


def _row(
    subject: str, route: str, peer: str, limits: Limits, ours: str = US
) -> list[Target]:
    return [
        Target(
            subject,
            _NAMES.get(peer, peer),
            load,
            Case(load.scenario, route, ours),
            Case(load.scenario, route, peer),
            *must_and_goal,
        )
        for load, must_and_goal in limits.items()
    ]


_GEMINI = {
    BURST: (0.12, 0.05),
    PACED: (0.5, 0.3),
    PACED_FEW: (),
    TINY: (0.45, 0.25),
    LARGE: (0.03, 0.01),
}
_MEMORY = {IDLE: (0.25, 0.15), HELD: (0.45, 0.3)}
_ANTHROPIC = {
    BURST: (0.25, 0.1),
    PACED: (1.0, 0.5),
    PACED_FEW: (),
    TINY: (0.8, 0.5),
    LARGE: (0.6, 0.3),
}
# LiteLLM cannot keep up with 100 paced streams, so both sides have 10.
_LITELLM_LOADS = (BURST, PACED_FEW, TINY, LARGE)
_MESSAGES: Limits = dict.fromkeys(_LITELLM_LOADS, ())
_OTHER_CLIENTS = dict.fromkeys(_LITELLM_LOADS, (0.2, 0.05))
_HTTP2 = _NO_LIMITS | {PACED: (1.4, 1.1)}
_RELAY = _NO_LIMITS | {BURST: (2.0, 1.5), PACED: (2.0, 1.5), PACED_COLD: ()}
_FLOOR: Limits = dict.fromkeys((PACED_FEW, TINY, LARGE, HELD), ())
_CROWDED = Case("crowd", "gemini", US)

# Each client protocol is taken to its own dialect, and to one other.
TARGETS = (
    *_row("Messages to Gemini", "gemini", ROUTER, _GEMINI | _MEMORY),
    *_row("Messages to Anthropic", "anthropic", RUST, _ANTHROPIC),
    *_row("Messages to Chat", "openai", LITELLM, _MESSAGES),
    *_row("Messages to Responses", "responses", LITELLM, _MESSAGES),
    *_row("Chat to Chat", "chat:openai", LITELLM, _OTHER_CLIENTS),
    *_row("Chat to Anthropic", "chat:anthropic", LITELLM, _OTHER_CLIENTS),
    *_row("Responses to Responses", "responses:responses", LITELLM, _OTHER_CLIENTS),
    *_row("Responses to Gemini", "responses:gemini", LITELLM, _OTHER_CLIENTS),
    *_row("Gemini to Gemini", "gemini:gemini", LITELLM, _OTHER_CLIENTS),
    *_row("Gemini to Chat", "gemini:openai", LITELLM, _OTHER_CLIENTS),
    *_row("HTTP/2", "gemini", TLS, _HTTP2, ours=HTTP2),
    *_row("A relay pair", "gemini", US, _RELAY, ours=RELAY),
    *_row("A pool of 8 keys", "gemini", US, {TINY: (), LARGE: ()}, ours=POOLED),
    *_row("The ledger", "gemini", NO_LEDGER, {TINY: (), LARGE: ()}),
    *_row("The skeleton", "anthropic", US, _FLOOR, ours=SKELETON),
    Target("Among 5,000 streams", "among 10", CROWD, _CROWDED, _CROWDED, 1.5, 1.1),
)
CASES = {case for target in TARGETS for case in (target.ours, target.theirs)}


class Ratio(NamedTuple):
    target: Target
    ours: float
    theirs: float

    @property
    def value(self) -> float:
        return self.ours / self.theirs

    def meets(self, limit: float) -> bool:
        return self.value <= limit


def ratios(results: Results) -> list[Ratio]:
    """One for each target of which this run measured both sides."""
    found = []
    for target in TARGETS:
        load = target.load
        ours = results.median(target.ours, load.figure)
        theirs = results.median(target.theirs, load.peer_figure or load.figure)
        if ours is not None and theirs is not None and theirs > 0:
            found.append(Ratio(target, ours, theirs))
    return found
