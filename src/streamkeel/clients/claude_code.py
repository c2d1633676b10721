"""Claude Code: its timers, and the words that it writes by itself."""

import re
import zlib

from streamkeel.clients.claude_code_purpose import (
    AGENT_HEADER,
    SESSION_HEADER,
    purpose_of,
)
from streamkeel.core.client import Client

# It exits, or sleeps for the whole time, on a longer Retry-After.
LONGEST_RETRY_AFTER = 15

_OPENING = "Output token limit hit"
_REMINDER = ("<system-reminder>", "</system-reminder>")
_QUOTES_THE_PERSON = "The user sent "  # what they typed during a call, in a reminder
_PDF_RESULTS = ("PDF file read", "PDF pages extracted")
_LONGEST_NUDGE = 2000
# Older versions send the nudge bare, as a person might type it, so only its very words
# will do. These are their checksums, up to the end of each clause.
_BARE_NUDGES = {0xBCBB7B93, 0x1E4BB637, 0xE34967AB, 0xB7CC814B, 0xCF94830B, 0x75D171C2}


def is_nudge(text: str) -> bool:
    """Whether the client wrote this, and the person none of it."""
    if len(text) > _LONGEST_NUDGE or _OPENING not in text:
        return False
    text = text.strip()
    opens, closes = _REMINDER
    if text.startswith(opens) and text.endswith(closes):
        inside = text.removeprefix(opens).removesuffix(closes).strip()
        return inside.startswith(_OPENING) and closes not in inside
    words = " ".join(re.findall(r"\w+", text.lower()))
    return zlib.crc32(words.encode()) in _BARE_NUDGES


def is_reminder(text: str, from_system: bool) -> bool:
    """Words count as the person's, unless they are clearly the client's."""
    if _QUOTES_THE_PERSON in text:
        return False
    if from_system:
        return True
    opens, closes = _REMINDER
    *reminders, rest = text.split(closes)
    if not reminders or rest.strip():
        return False
    return all(reminder.lstrip().startswith(opens) for reminder in reminders)


def announces_file(result: str) -> bool:
    return result.startswith(_PDF_RESULTS)


CLAUDE_CODE = Client(
    session_headers=(SESSION_HEADER, AGENT_HEADER),
    nudged_head_seconds=280,  # it waits 300 s for a head
    last_nudge=3,  # it would then blame the output limit, and hide the true cause
    pulse_seconds=120,  # it waits 600 s for anything but comments
    needs_error_ending=False,
    is_nudge=is_nudge,
    is_reminder=is_reminder,
    announces_file=announces_file,
    purpose_of=purpose_of,
)
