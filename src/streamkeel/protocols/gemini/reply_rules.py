"""What the events of a reply in Gemini's API may hold."""

import msgspec

from streamkeel.core.events import (
    Event,
    Finished,
    Opening,
    Sealed,
    Started,
    Stop,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.core.frontend import ReplyRules
from streamkeel.protocols.gemini.native_decode import (
    READ_IN_CALL,
    READ_IN_FRAME,
    READ_IN_PART,
    can_come_back,
)
from streamkeel.protocols.gemini.shapes import GeminiFrame, ReplyPart


def _fits(event: Event) -> bool:
    match event:
        case Started(extras):
            is_text = all(isinstance(value, str) for value in extras.values())
            return is_text and _stands_beside_candidates(extras)
        case Opening(_, extras):
            return _stands_in_a_part(extras)
        case WholeCall(extras=extras):
            rest = dict(extras)
            unknown = msgspec.convert(rest.pop("functionCall", {}), Json)
            return unknown.keys().isdisjoint(READ_IN_CALL) and _stands_in_a_part(rest)
        case Sealed(part):
            read = msgspec.convert(part, ReplyPart)
            is_plain = None not in part.values() and not read.text
            return is_plain and can_come_back(part)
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
            return response.keys().isdisjoint(READ_IN_FRAME)
    return True


def _stands_beside_candidates(fields: Json) -> bool:
    return fields.keys().isdisjoint((*READ_IN_FRAME, "promptFeedback"))


def _stands_in_a_part(fields: Json) -> bool:
    return fields.keys().isdisjoint(READ_IN_PART) and can_come_back(fields)


RULES = ReplyRules(_fits, needs_call_id=False)
