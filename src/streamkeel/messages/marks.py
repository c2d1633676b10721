"""All that we leave in a transcript: notices, signatures and tool ids.

Clients store these and send them back, so every later release must still read them.
"""

import re

from streamkeel.failure import Cause

SEAM = "[streamkeel: the reply was cut off here and starts again below]"
_NOTICE = re.compile(r"\[streamkeel: [^\]\n]+; this reply is incomplete\]\s*")
_SIGNATURE_PREFIX = "streamkeel:1:"
_CALL_ID = re.compile(r"toolu_sk[0-9a-f]+_\d+_((?:[0-9a-f]{2})+)")
SEARCH_ID_PREFIX = "srvtoolu_sk"


def notice(cause: Cause) -> str:
    return f"[streamkeel: {cause.phrase}; this reply is incomplete]"


def without_notice(text: str) -> str:
    """`text` itself, unless it ends with a notice."""
    end = len(text)
    while (start := text.rfind("[streamkeel: ", max(end - 200, 0), end)) >= 0 and _NOTICE.fullmatch(
        text, start, end
    ):
        end = start - 2 if text.endswith("\n\n", 0, start) else start
    return text[:end] if end < len(text) else text


def ends_at_seam(text: str) -> bool:
    return text[-200:].rstrip().endswith(SEAM)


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
    """Unique in a conversation, which upstream ids are not. Theirs rides along, to be sent back."""
    own = f"toolu_sk{request_id}_{number}"
    return f"{own}_{upstream_id.encode().hex()}" if upstream_id else own


def upstream_call_id(ours: str) -> str | None:
    match = _CALL_ID.fullmatch(ours)
    return bytes.fromhex(match[1]).decode(errors="replace") if match else None
