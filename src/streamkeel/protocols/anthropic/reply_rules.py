"""What the events of a reply in the Messages API may hold."""

import re

import msgspec

from streamkeel.core.events import (
    Aside,
    Channel,
    Detail,
    Event,
    Finished,
    Sealed,
    Started,
    Stop,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.core.frontend import ReplyRules
from streamkeel.protocols.anthropic.decode import EVENT_NAME
from streamkeel.protocols.anthropic.shapes import AnyBlock
from streamkeel.protocols.arguments import as_object

_OWN_EVENTS = re.compile(
    "error|message_(start|delta|stop)|content_block_(start|delta|stop)"
)
_DELTAS_OF = {
    Channel.TEXT: ("text_delta", "citations_delta"),
    Channel.THINKING: ("thinking_delta",),
}
_KNOWN_DELTAS = (
    *_DELTAS_OF[Channel.TEXT],
    *_DELTAS_OF[Channel.THINKING],
    *("signature_delta", "input_json_delta"),
)


def _fits(event: Event) -> bool:
    match event:
        case Started(extras):
            return _holds_objects(extras, "message", "usage")
        case Aside({"type": str(name)}):
            is_ours = _OWN_EVENTS.fullmatch(name)
            return bool(EVENT_NAME.fullmatch(name)) and not is_ours
        case Detail(channel, {"type": "content_block_delta", "delta": dict(delta)}):
            return _adds_no_words(delta, channel)
        case WholeCall(extras=extras):
            is_whole = _are_unknown_deltas(extras.get("deltas", []))
            return is_whole and _holds_objects(extras, "opening")
        case Sealed({"opening": {"type": str(kind)}, "deltas": list(deltas)}):
            if event.is_thinking != (kind == "redacted_thinking"):
                return False
            return _fits_sealed_block(kind, deltas)
        case Finished(Stop.OTHER, {"delta": {"stop_reason": str(reason)}}):
            return reason not in ("", "tool_use")
        case Finished(stop, extras):
            return stop is not Stop.OTHER and _holds_objects(extras, "delta")
    return not isinstance(event, Aside | Detail | Sealed)


def _adds_no_words(delta: Json, channel: Channel) -> bool:
    kind = delta.get("type")
    if kind not in _DELTAS_OF[channel]:
        return _are_unknown_deltas([delta])
    return kind == "citations_delta" or delta.get(kind.removesuffix("_delta")) == ""


def _fits_sealed_block(kind: str, deltas: list[object]) -> bool:
    if kind in ("text", "thinking", "tool_use"):
        return False
    match deltas:
        case [{"type": "input_json_delta", "partial_json": str(given)}, *deltas]:
            if kind == "redacted_thinking" or as_object(given) != given:
                return False
    return _are_unknown_deltas(deltas)


def _are_unknown_deltas(deltas: object) -> bool:
    typed = msgspec.convert(deltas, list[AnyBlock])
    return not any(delta.type in _KNOWN_DELTAS for delta in typed)


def _holds_objects(holder: object, *path: str) -> bool:
    """As far as it holds anything along this path."""
    for name in path:
        if not isinstance(holder, dict):
            return False
        holder = holder.get(name, {})
    return isinstance(holder, dict)


RULES = ReplyRules(_fits)
