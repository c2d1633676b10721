"""How Claude is asked to think, and how its thinking rides in a signature."""

from msgspec import Struct

from streamkeel.core import marks
from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Headers, Json
from streamkeel.core.level import Level
from streamkeel.core.prompt import Thought, ToolMode
from streamkeel.protocols.anthropic.mending import SMALLEST_THINKING_BUDGET
from streamkeel.protocols.anthropic.translated.manners import Manners
from streamkeel.protocols.translation import tuning
from streamkeel.protocols.translation.conversation import FlatResult, Speech

_REDACTED = "redacted:"  # opens a payload. Transcripts hold it.
_BINDING_BETA = b"thinking-binding-controls-2026-08-01"
_BUDGETS: dict[Level | None, int] = {
    "minimal": SMALLEST_THINKING_BUDGET,
    "low": 2048,
    "medium": 8192,
    "xhigh": 31_999,
    "max": 31_999,
}
_USUAL_BUDGET = 16_384
_USUAL_EFFORTS: tuple[Level, ...] = ("low", "medium", "high")


class Deliberation(Struct):
    """What one request says of thinking."""

    is_on: bool
    field: Json | None = None
    effort: Level | None = None
    headers: Headers = []


def redacted_signature(origin: str, data: str) -> str:
    return marks.sign(origin, _REDACTED + data)


def block_of(thought: Thought) -> Json:
    _, payload = marks.read_signature(thought.signature)
    if payload.startswith(_REDACTED):
        return {"type": "redacted_thinking", "data": payload.removeprefix(_REDACTED)}
    return {"type": "thinking", "thinking": thought.text, "signature": payload}


def deliberation(
    ask: Ask, manners: Manners, speeches: list[Speech], limit: int
) -> Deliberation:
    """`limit` is the most that the model may write."""
    wanted = _wanted_level(ask, manners)
    if wanted == "none" or not manners.thinks or speeches[-1].by_model:
        return _as_little_as_it_can(ask, manners)
    effort = _effort(ask, manners, wanted)
    if manners.adaptive:
        return _adaptive(manners, effort)
    budget = _budget(ask, wanted, limit)
    if budget < SMALLEST_THINKING_BUDGET or not _may_have_budget(ask, speeches):
        return Deliberation(False, None, effort)
    return Deliberation(True, {"type": "enabled", "budget_tokens": budget}, effort)


def _wanted_level(ask: Ask, manners: Manners) -> Level | None:
    """A client that names no effort gets what the model does by itself."""
    wanted = tuning.wanted_level(ask)
    if wanted is None and not manners.thinks_unasked:
        return "none"
    return wanted


def _as_little_as_it_can(ask: Ask, manners: Manners) -> Deliberation:
    if not manners.thinks_unasked:
        return Deliberation(False)
    if manners.stops_thinking:
        return Deliberation(False, {"type": "disabled"})
    return _adaptive(manners, _effort(ask, manners, "low"))


def _adaptive(manners: Manners, effort: Level | None) -> Deliberation:
    field: Json = {"type": "adaptive", "display": "summarized"}
    if not manners.binds_thinking:
        return Deliberation(True, field, effort)
    # These clients edit their history freely, and each later turn would be rejected.
    field["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
    return Deliberation(True, field, effort, [(b"anthropic-beta", _BINDING_BETA)])


def _effort(ask: Ask, manners: Manners, wanted: Level | None) -> Level | None:
    if wanted is None or not manners.effort:
        return None
    levels = ask.target.facts.thinking_levels or _USUAL_EFFORTS
    return tuning.nearest_level(wanted, levels)


def _budget(ask: Ask, wanted: Level | None, limit: int) -> int:
    budget = _BUDGETS.get(wanted, _USUAL_BUDGET)
    if ask.prompt.thinking_budget and not ask.effort:
        budget = max(ask.prompt.thinking_budget, SMALLEST_THINKING_BUDGET)
    return min(budget, limit // 2)  # the answer needs room too


def _may_have_budget(ask: Ask, speeches: list[Speech]) -> bool:
    """Not beside a forced call, nor in a tool loop that began without thinking."""
    if ask.prompt.choice.mode in (ToolMode.ANY, ToolMode.NAMED):
        return False
    first_step = None
    for speech in reversed(speeches):
        if speech.by_model:
            first_step = speech
        elif not isinstance(speech.pieces[0], FlatResult):
            break
    return first_step is None or isinstance(first_step.pieces[0], Thought)
