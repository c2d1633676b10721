"""Gemini CLI: its timers, and the context window that it takes for granted."""

import math

from streamkeel.core.client import Client
from streamkeel.core.failure import Headers

# It fails at once if it is told to wait for longer than the first, though it asks for
# another model only beyond the second.
LONGEST_WAIT, LONGEST_PASSING_WAIT = 30, 300

_WINDOW, _GEMMA_WINDOW = 1_048_576, 256_000
_MOST_OF_WINDOW = 0.8  # the rest is for the next message, which it adds to the count

GEMINI_CLI = Client(
    session_headers=(),
    nudged_head_seconds=55,  # it waits 60 s for a head
    last_nudge=0,  # it never asks for the rest of a reply
    pulse_seconds=math.inf,  # any byte keeps it waiting
    needs_error_ending=True,
    is_nudge=lambda text: False,
    is_reminder=lambda text, from_system: from_system,
    announces_file=lambda result: result.startswith("Binary content"),
)


def most_input_to_report(model: str, headers: Headers) -> float:
    """With a count near the window that it assumes, it drops its task and exits 0.

    The real model's window may be larger. If it is not, the upstream says so.
    """
    if b"geminicli" not in dict(headers).get(b"user-agent", b"").lower():
        return math.inf
    window = _GEMMA_WINDOW if model.startswith("gemma-4") else _WINDOW
    return int(window * _MOST_OF_WINDOW)
