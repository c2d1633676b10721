"""The turns that have failed lately, so that a client's retries share one limit."""

from collections.abc import Hashable

from streamkeel.core.bounded import Bounded
from streamkeel.core.nudges import without_nudges
from streamkeel.core.prompt import Prompt, Role, Text, ToolResult
from streamkeel.core.struggle import NO_STRUGGLE, Struggle

FORGET_SECONDS = 120  # a client asks again sooner; after that, it is a person who does


class Struggles:
    """By conversation, each with its latest failed turn.

    A request starts from a copy and leaves its own count behind, so equal requests that
    run side by side never add up.
    """

    def __init__(self) -> None:
        self.latest: Bounded[Hashable, tuple[Hashable, float, Struggle]] = Bounded()

    def recall(self, conversation: Hashable, prompt: Prompt, now: float) -> Struggle:
        if conversation not in self.latest:
            return NO_STRUGGLE
        turn, until, struggle = self.latest[conversation]
        if now < until and turn == _turn_of(prompt):
            return struggle
        return NO_STRUGGLE

    def remember(
        self, conversation: Hashable, prompt: Prompt, struggle: Struggle, now: float
    ) -> None:
        turn = _turn_of(prompt)
        self.latest.put(conversation, (turn, now + FORGET_SECONDS, struggle))

    def forget(self, conversation: Hashable) -> None:
        self.latest.pop(conversation, None)

    def forget_expired(self, now: float) -> None:
        for conversation, (_, until, _) in list(self.latest.items()):
            if now >= until:
                self.forget(conversation)


def _turn_of(prompt: Prompt) -> Hashable:
    """The same for a retry or a nudge, and holding none of the conversation."""
    asked = [m for m in without_nudges(prompt) if m.role is Role.USER]
    last = asked[-1].parts if asked else []
    words = [part.text for part in last if isinstance(part, Text)]
    calls = [part.call_id for part in last if isinstance(part, ToolResult)]
    effort = (prompt.effort, prompt.thinks, prompt.thinking_budget)
    return hash((prompt.model, effort, len(asked), *words, *calls))
