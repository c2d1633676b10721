"""What the events of a chat completion may hold."""

import msgspec

from streamkeel.core.events import (
    Channel,
    Detail,
    Event,
    Finished,
    Opening,
    Started,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.core.frontend import ReplyRules
from streamkeel.protocols.openai.native_decode import (
    OF_A_CHOICE,
    OF_A_CHUNK,
    OF_A_DELTA,
    THINKING_FIELDS,
    heading_of,
)

_FIELDS = {
    Channel.TEXT: ("content", "refusal"),
    Channel.THINKING: THINKING_FIELDS,
}


def _fits(event: Event) -> bool:
    match event:
        case Started(extras):
            rest = extras.keys() - heading_of(extras).keys()
            return rest.isdisjoint({*OF_A_CHUNK, "error"})
        case Opening(channel, {"fields": fields}):
            names = msgspec.convert(fields, list[str])
            return bool(names) and all(name in _FIELDS[channel] for name in names)
        case Detail(_, piece):
            return _is_piece(piece)
        case WholeCall(extras={"id": call_id}):
            return isinstance(call_id, str) and call_id != ""
        case Finished(_, {"pieces": pieces}):
            return all(map(_is_piece, msgspec.convert(pieces, list[Json])))
    return True


def _is_piece(piece: Json) -> bool:
    ours = {
        "chunk": OF_A_CHUNK,
        "choice": OF_A_CHOICE,
        "delta": OF_A_DELTA,
    }
    for name, fields in ours.items():
        given = msgspec.convert(piece.get(name, {}), Json)
        is_failure = name != "delta" and given.get("error")  # as the decoder reads it
        if is_failure or not fields.isdisjoint(given):
            return False
    msgspec.convert(piece.get("delta", {}).get("reasoning_details", []), list[Json])
    return True


def _call_id(call: WholeCall) -> str:
    return str(call.extras.get("id", call.id))


RULES = ReplyRules(_fits, _call_id)
