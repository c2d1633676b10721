"""What the events of a reply in the Responses API may hold."""

import msgspec

from streamkeel.core.events import (
    Aside,
    Detail,
    Event,
    Finished,
    Sealed,
    Stop,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.core.frontend import ReplyRules
from streamkeel.protocols.responses.call_output import is_clients_call
from streamkeel.protocols.responses.decode import KNOWN_EVENTS
from streamkeel.protocols.responses.shapes import (
    AnyItem,
    CallItem,
    ResponseState,
    UnknownEvent,
)

_DETAILS = (
    "response.output_item.done",
    "response.content_part.added",
    "response.output_text.annotation.added",
)


def _fits(event: Event) -> bool:
    match event:
        case Aside(extras):
            return msgspec.convert(extras, UnknownEvent).type not in KNOWN_EVENTS
        case Detail(_, extras):
            return extras.get("type") in _DETAILS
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


RULES = ReplyRules(_fits)
