"""Whether a step's extras are such as a decoder of the client's protocol makes.

A writer builds its frames on them unchecked. Fields that we do not know always pass,
since the far end may be of a later release. Those that a writer makes itself never do.
"""

import re
from collections.abc import Callable

import msgspec

from streamkeel.core.events import (
    Aside,
    Channel,
    Detail,
    Event,
    Finished,
    Opening,
    Sealed,
    Started,
    Stop,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.protocols.anthropic.decode import EVENT_NAME
from streamkeel.protocols.anthropic.shapes import AnyBlock
from streamkeel.protocols.arguments import as_object
from streamkeel.protocols.gemini import native_decode as gemini
from streamkeel.protocols.gemini.shapes import GeminiFrame, ReplyPart
from streamkeel.protocols.openai import native_decode as chat
from streamkeel.protocols.responses import decode as responses
from streamkeel.protocols.responses.call_output import is_clients_call
from streamkeel.protocols.responses.shapes import (
    AnyItem,
    CallItem,
    ResponseState,
    UnknownEvent,
)

_MESSAGES_EVENTS = re.compile(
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
_CHAT_FIELDS = {
    Channel.TEXT: ("content", "refusal"),
    Channel.THINKING: chat.THINKING_FIELDS,
}
_RESPONSES_DETAILS = (
    "response.output_item.done",
    "response.content_part.added",
    "response.output_text.annotation.added",
)


def _fits_messages(event: Event) -> bool:
    match event:
        case Started(extras):
            return _holds_objects(extras, "message", "usage")
        case Aside({"type": str(name)}):
            is_ours = _MESSAGES_EVENTS.fullmatch(name)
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


def _fits_gemini(event: Event) -> bool:
    match event:
        case Started(extras):
            is_text = all(isinstance(value, str) for value in extras.values())
            return is_text and _stands_beside_candidates(extras)
        case Opening(_, extras):
            return _stands_in_a_part(extras)
        case WholeCall(extras=extras):
            rest = dict(extras)
            unknown = msgspec.convert(rest.pop("functionCall", {}), Json)
            return unknown.keys().isdisjoint(gemini.READ_IN_CALL) and _stands_in_a_part(
                rest
            )
        case Sealed(part):
            read = msgspec.convert(part, ReplyPart)
            is_plain = None not in part.values() and not read.text
            return is_plain and gemini.can_come_back(part)
        case Finished(_, extras):
            candidate = msgspec.convert(extras.get("candidate", {}), Json)
            msgspec.convert({"candidates": [candidate]}, GeminiFrame)
            msgspec.convert(extras.get("signature", ""), str)
            if "content" in candidate or not candidate.get("finishReason", "STOP"):
                return False
            response = msgspec.convert(extras.get("response", {}), Json)
            frame = msgspec.convert(response, GeminiFrame)
            if event.stop is Stop.REFUSAL and extras.get("candidate") == {}:
                if not (frame.prompt_feedback and frame.prompt_feedback.block_reason):
                    return False
            return response.keys().isdisjoint(gemini.READ_IN_FRAME)
    return True


def _stands_beside_candidates(fields: Json) -> bool:
    return fields.keys().isdisjoint((*gemini.READ_IN_FRAME, "promptFeedback"))


def _stands_in_a_part(fields: Json) -> bool:
    return fields.keys().isdisjoint(gemini.READ_IN_PART) and gemini.can_come_back(
        fields
    )


def _fits_chat(event: Event) -> bool:
    match event:
        case Started(extras):
            rest = extras.keys() - chat.heading_of(extras).keys()
            return rest.isdisjoint({*chat.OF_A_CHUNK, "error"})
        case Opening(channel, {"fields": fields}):
            names = msgspec.convert(fields, list[str])
            return bool(names) and all(name in _CHAT_FIELDS[channel] for name in names)
        case Detail(_, piece):
            return _is_chat_piece(piece)
        case WholeCall(extras={"id": call_id}):
            return isinstance(call_id, str) and call_id != ""
        case Finished(_, {"pieces": pieces}):
            return all(map(_is_chat_piece, msgspec.convert(pieces, list[Json])))
    return True


def _is_chat_piece(piece: Json) -> bool:
    ours = {
        "chunk": chat.OF_A_CHUNK,
        "choice": chat.OF_A_CHOICE,
        "delta": chat.OF_A_DELTA,
    }
    for name, fields in ours.items():
        given = msgspec.convert(piece.get(name, {}), Json)
        if given.get("error") or not fields.isdisjoint(given):
            return False
    msgspec.convert(piece.get("delta", {}).get("reasoning_details", []), list[Json])
    return True


def _fits_responses(event: Event) -> bool:
    match event:
        case Aside(extras):
            return (
                msgspec.convert(extras, UnknownEvent).type not in responses.KNOWN_EVENTS
            )
        case Detail(_, extras):
            return extras.get("type") in _RESPONSES_DETAILS
        case WholeCall(extras={"item": item} as extras):
            msgspec.convert(item, CallItem)
            return is_clients_call(item) and _names_its_reasoning(extras)
        case WholeCall(extras=extras):
            return _names_its_reasoning(extras)
        case Sealed(extras):
            return _names_its_reasoning(extras) and _fits_sealed_item(
                extras.get("item")
            )
        case Finished(_, extras):
            state = msgspec.convert(extras, ResponseState)
            if state.incomplete_details and extras["incomplete_details"]:
                return event.stop in (Stop.END, Stop.CALL) or bool(
                    state.incomplete_details.reason
                )
    return True


def _fits_sealed_item(item: object) -> bool:
    given = msgspec.convert(item, Json)
    kind = msgspec.convert(given, AnyItem).type
    match kind, given.get("content"):
        case "message", [{"text": str()}]:
            return True
    return kind not in ("message", "reasoning") and not is_clients_call(given)


def _names_its_reasoning(extras: Json) -> bool:
    return isinstance(extras.get("reasoning_id"), str | None)


def _holds_objects(holder: object, *path: str) -> bool:
    """As far as it holds anything along this path."""
    for name in path:
        if not isinstance(holder, dict):
            return False
        holder = holder.get(name, {})
    return isinstance(holder, dict)


# Each may also raise msgspec's `ValidationError`, which means no.
FITS: dict[str, Callable[[Event], bool]] = {
    "anthropic": _fits_messages,
    "gemini": _fits_gemini,
    "openai": _fits_chat,
    "responses": _fits_responses,
}
