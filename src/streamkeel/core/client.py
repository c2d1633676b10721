"""What the core must know of the agent that is asking."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from streamkeel.core.prompt import Prompt

# What a request is for, where that is not the conversation itself.
Purpose = Literal["subagent", "background", "classifier", "search"]


class Client(Struct, frozen=True, kw_only=True):
    """One agent's habits: how long it waits, and what it writes by itself.

    After a reply that stopped at its limit, an agent may ask again unprompted. That
    message is its nudge.
    """

    session_headers: tuple[bytes, ...]  # those that name its conversation
    nudged_head_seconds: float  # how long a nudge's response head may be held
    last_nudge: int  # one more cut after this many, and it gives up
    pulse_seconds: float  # how long it bears a stream of nothing but keepalives
    needs_error_ending: bool  # it takes any stop reason for success
    hears_errors_in_stream: bool = False  # it would repeat a request that got a status
    offers_search_unasked: bool = False  # so an upstream with no search may go without
    is_nudge: Callable[[str], bool]
    is_reminder: Callable[
        [str, bool], bool
    ]  # given a text, and whether it is a system one
    announces_file: Callable[[str], bool]  # this tool result's file stands beside it
    purpose_of: "Callable[[Prompt], Purpose | None]" = lambda prompt: None
