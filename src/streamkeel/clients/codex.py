"""Codex, which counts only finished items, and repeats almost any failed request."""

import math
import re

from streamkeel.core.client import Client, Purpose
from streamkeel.core.failure import Headers
from streamkeel.core.prompt import Prompt

# It sleeps for any wait that it is told of, so a longer one is reported as a failure.
LONGEST_WAIT = 300

_SOURCE = re.compile(rb'"thread_source":"(\w+)"')
_PURPOSES: dict[bytes, Purpose] = {
    b"subagent": "subagent",
    b"thread_title": "background",
}


def is_codex(headers: Headers) -> bool:
    """Its user agent is named by whatever embeds it, but this header is always sent."""
    return any(name == b"x-codex-window-id" for name, _ in headers)


def purpose_of(prompt: Prompt) -> Purpose | None:
    stated = dict(prompt.headers).get(b"x-codex-turn-metadata", b"")
    source = _SOURCE.search(stated)
    return _PURPOSES.get(source[1]) if source else None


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
