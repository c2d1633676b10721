"""Another provider's thinking, carried in a `thoughtSignature`.

Clients replay signatures but not thoughts, while such a provider wants a thought's
exact text back. Transcripts hold this form, so every later release must still read it.
"""

import base64
import binascii

import msgspec

from streamkeel.protocols.gemini.contents import DUMMY_SIGNATURE

_DUMMY_WORDS = (DUMMY_SIGNATURE, "context_engineering_is_the_way_to_go")
# An SDK that is given one as bytes sends it in base64.
DUMMIES = {
    *_DUMMY_WORDS,
    *(base64.b64encode(w.encode()).decode() for w in _DUMMY_WORDS),
}

_HEADING = b"streamkeel:1:g:"  # 15 bytes, so that its base64 is always the same
_OPENING = base64.b64encode(_HEADING).decode()


class CarriedThought(msgspec.Struct, array_like=True):
    text: str
    signature: str
    back: int  # characters of the reply's text between it and the part that carries it


def packed(thoughts: list[CarriedThought]) -> str:
    """In base64, since Google's SDKs decode a signature."""
    return base64.b64encode(_HEADING + msgspec.json.encode(thoughts)).decode()


def unpacked(signature: str) -> list[CarriedThought] | None:
    """None if it is not ours. A damaged one holds nothing."""
    if not signature.startswith(_OPENING):
        return None
    try:
        data = base64.b64decode(standard_base64(signature)).removeprefix(_HEADING)
        return msgspec.json.decode(data, type=list[CarriedThought])
    except (binascii.Error, ValueError, msgspec.DecodeError, RecursionError):
        return []


def standard_base64(data: str) -> str:
    """Google also takes the URL-safe alphabet, which its Python SDK writes."""
    return data.replace("-", "+").replace("_", "/") + "=" * (-len(data) % 4)
