"""All that we leave in a transcript: notices, signatures and tool ids.

Clients store these and send them back, so every later release must still read them.
"""

import re

from streamkeel.core.failure import Cause

SEAM = "[streamkeel: the reply was cut off here and starts again below]"
DOUBT = "[streamkeel: the reply was cut off here, and the join below is unverified]"
_NOTICE = re.compile(r"\[streamkeel: [^\]\n]+; this reply is incomplete\]\s*")
_WARNING = re.compile(
    r"\[streamkeel: [^\]\n]+; this reply may miss part of the prompt\]\s*"
)
_OPENING = "[streamkeel: "  # of every mark in a text
_LONGEST_MARK = 300
_SIGNATURE_PREFIX = "streamkeel:1:"
_CALL_ID = re.compile(r"toolu_sk[0-9a-f]+_\d+_((?:[0-9a-f]{2})+)")
SEARCH_ID_PREFIX = "srvtoolu_sk"
THINKING_IN_ID = "-streamkeel1-"  # what follows it in a call's id is packed thinking


def notice(cause: Cause) -> str:
    return f"[streamkeel: {cause.phrase}; this reply is incomplete]"


def warning(read: int, sent: int) -> str:
    return (
        f"[streamkeel: the upstream read {read} tokens of about {sent}, so raise its "
        "context length or shorten the conversation; this reply may miss part of the "
        "prompt]"
    )


def going_on(*, from_notes: bool, effort: str | None) -> str:
    """It ends a thinking block, which is never sent back."""
    how = " from these notes" if from_notes else ""
    if effort:
        how += f" with the effort lowered to {effort}"
    return f"[streamkeel: the thinking was cut off here, and goes on{how}]"


def may_be_in(text: str) -> bool:
    return _OPENING in text


def without_doubts(text: str) -> str:
    """Both parts stay. `text` itself, unless it holds such a join."""
    line = f"\n\n{DOUBT}\n\n"
    return text.replace(line, "\n\n") if line in text else text


def without_notice(text: str) -> str:
    """`text` itself, unless it ends with a notice."""
    return _without_last_lines(_NOTICE, text)


def without_warning(text: str) -> str:
    return _without_last_lines(_WARNING, text)


def _without_last_lines(mark: re.Pattern[str], text: str) -> str:
    """Our marks stand on lines of their own. One inside a line is the model's quote."""
    end = len(text)
    while (start := text.rfind(_OPENING, max(end - _LONGEST_MARK, 0), end)) >= 0:
        if not (_begins_line(text, start) and mark.fullmatch(text, start, end)):
            break
        end = start - 2 if text.endswith("\n\n", 0, start) else start
    return text[:end] if end < len(text) else text


def ends_at_seam(text: str) -> bool:
    """Just as we write it: on a line of its own, with a blank one after it."""
    line = SEAM + "\n\n"
    return text.endswith(line) and _begins_line(text, len(text) - len(line))


def _begins_line(text: str, place: int) -> bool:
    return place == 0 or text[place - 1] == "\n"


def sign(origin: str, payload: str) -> str:
    return f"{_SIGNATURE_PREFIX}{origin}:{payload}"


# Closes thinking that no upstream will take back.
OURS = sign("none", "")


def read_signature(signature: str) -> tuple[str | None, str]:
    """The origin and payload. A signature that is not ours has no origin."""
    if not signature.startswith(_SIGNATURE_PREFIX):
        return None, signature
    origin, _, payload = signature.removeprefix(_SIGNATURE_PREFIX).partition(":")
    return origin, payload


def call_id(request_id: str, number: int, upstream_id: str | None) -> str:
    """Unique in a conversation, as theirs is not. Theirs rides along, to go back."""
    own = f"toolu_sk{request_id}_{number}"
    return f"{own}_{upstream_id.encode().hex()}" if upstream_id else own


def bare_id(given: str) -> str:
    """Without the thinking that rides in it."""
    return given.partition(THINKING_IN_ID)[0]


def upstream_call_id(ours: str) -> str | None:
    match = _CALL_ID.fullmatch(ours)
    return bytes.fromhex(match[1]).decode(errors="replace") if match else None
