"""Codex, which counts only finished items, and repeats almost any failed request."""

import math

from streamkeel.core.client import Client, Purpose
from streamkeel.core.failure import Headers
from streamkeel.core.prompt import Prompt

# It sleeps for any wait that it is told of, so a longer one is reported as a failure.
LONGEST_WAIT = 300

_TITLE = b'"thread_source":"thread_title"'
_PURPOSES: dict[bytes, Purpose] = {
    b"collab_spawn": "subagent",
    b"review": "subagent",
    b"guardian": "classifier",  # it judges what would need the person's approval
    b"memory_consolidation": "background",
}


def is_codex(headers: Headers) -> bool:
    """Its user agent is named by whatever embeds it, but this header is always sent."""
    return any(name == b"x-codex-window-id" for name, _ in headers)


def purpose_of(prompt: Prompt) -> Purpose | None:
    headers = dict(prompt.headers)
    if _TITLE in headers.get(b"x-codex-turn-metadata", b""):
        return "background"
    return _PURPOSES.get(headers.get(b"x-openai-subagent", b""))


CODEX = Client(
    session_headers=(b"thread-id",),
    nudged_head_seconds=0,
    last_nudge=0,
    pulse_seconds=math.inf,  # its keepalive is an event, which will do for ever
    needs_error_ending=True,
    hears_errors_in_stream=True,
    offers_search_unasked=True,
    is_nudge=lambda text: False,
    is_reminder=lambda text, from_system: from_system,
    announces_file=lambda result: False,
    purpose_of=purpose_of,
)
