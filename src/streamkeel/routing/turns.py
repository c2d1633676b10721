"""A turn as a plan and the settings make it, for a live request and a replay alike."""

from functools import partial

from streamkeel.config.settings import Recovery
from streamkeel.core.frontend import Frontend
from streamkeel.core.prompt import Prompt
from streamkeel.core.schedule import Schedule
from streamkeel.core.turn import Turn
from streamkeel.routing.config import cut_stop
from streamkeel.routing.health import Plan


def planned_turn(
    frontend: Frontend, prompt: Prompt, request_id: str, plan: Plan, recovery: Recovery
) -> Turn:
    limit = recovery.attempts
    schedule = Schedule(
        plan.targets, limit, plan.one_try, plan.standing, request_id, plan.conversation
    )
    return Turn(
        prompt,
        request_id,
        schedule,
        partial(frontend.writer, prompt, request_id),
        cut_stop(recovery),
        plan.struggle,
        may_lower_effort=recovery.lower_effort,
    )
