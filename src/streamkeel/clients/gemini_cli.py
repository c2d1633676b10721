"""Gemini CLI: its timers, and the context window that it takes for granted."""

import math

from streamkeel.core.client import Client, Purpose
from streamkeel.core.failure import Headers
from streamkeel.core.prompt import Prompt, Text, ToolKind

# It fails at once if it is told to wait for longer than the first, though it asks for
# another model only beyond the second.
LONGEST_WAIT, LONGEST_PASSING_WAIT = 30, 300

_WINDOW, _GEMMA_WINDOW = 1_048_576, 256_000
_MOST_OF_WINDOW = 0.8  # the rest is for the next message, which it adds to the count
_UNATTENDED_OPENINGS = (
    "You are Gemini CLI, an autonomous CLI agent",
    "You are a non-interactive CLI agent",  # for older models
)


def is_gemini_cli(headers: Headers) -> bool:
    return b"geminicli" in dict(headers).get(b"user-agent", b"").lower()


def is_unattended(prompt: Prompt) -> bool:
    """As under `-p`. Only its system prompt tells: the headers are the same."""
    match prompt.system:
        case [Text(text=text), *_] if is_gemini_cli(prompt.headers):
            return text.startswith(_UNATTENDED_OPENINGS)
    return False


def purpose_of(prompt: Prompt) -> Purpose | None:
    if prompt.stream or not is_gemini_cli(prompt.headers):
        return None
    if [tool.kind for tool in prompt.tools] == [ToolKind.WEB_SEARCH]:
        return "search"
    if prompt.schema is not None:  # its router and other checks, but not its summaries
        return "background"
    return None


GEMINI_CLI = Client(
    session_headers=(),
    nudged_head_seconds=55,  # it waits 60 s for a head
    last_nudge=0,  # it never asks for the rest of a reply
    pulse_seconds=math.inf,  # any byte keeps it waiting
    needs_error_ending=True,
    is_nudge=lambda text: False,
    is_reminder=lambda text, from_system: from_system,
    announces_file=lambda result: result.startswith("Binary content"),
    purpose_of=purpose_of,
)


def most_input_to_report(model: str, headers: Headers) -> float:
    """With a count near the window that it assumes, it drops its task and exits 0.

    The real model's window may be larger. If it is not, the upstream says so.
    """
    if not is_gemini_cli(headers):
        return math.inf
    window = _GEMMA_WINDOW if model.startswith("gemma-4") else _WINDOW
    return int(window * _MOST_OF_WINDOW)
