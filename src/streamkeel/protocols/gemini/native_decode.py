"""A Gemini stream as events, for a client that speaks Gemini too."""

from copy import deepcopy

import msgspec
from msgspec import structs

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Channel,
    Event,
    Finished,
    Opening,
    Sealed,
    Started,
    Stop,
    Usage,
    WholeCall,
)
from streamkeel.core.failure import Cause, Failure, HttpError, Json
from streamkeel.core.prompt import ToolCall
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.gemini.decode import GeminiDecoder
from streamkeel.protocols.gemini.read_parts import part_of
from streamkeel.protocols.gemini.request_shapes import without
from streamkeel.protocols.gemini.shapes import Candidate, ReplyPart

READ_IN_FRAME = ("candidates", "usageMetadata", "error")
READ_IN_PART = ("text", "thought", "thoughtSignature", "functionCall")
READ_IN_CALL = ("id", "name", "args", "partialArgs", "willContinue")
# A stream gives the items of these lists as they arise, and restates any other.
_GROWING = (
    *("citations", "citationSources", "groundingChunks", "groundingSupports"),
    *("chosenCandidates", "topCandidates"),
)


class GeminiRelayDecoder(GeminiDecoder):
    """Keeps all that the plain decoder leaves out, and Google's own ids and signatures.

    A part of another kind is passed on whole. What stands beside the parts, such as
    grounding and safety ratings, is gathered, and goes out with the finish reason.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        # What is signed against a prompt that the client never saw must not come back.
        self._is_clients_own = ask.messages[-1:] == ask.prompt.messages[-1:]
        self._has_started = False
        self._given_parts: list[Json] = []  # of the frame that is being read
        self._call_extras: Json = {}
        self._call_ids: set[str] = set()
        self._response: Json = {}
        self._candidate: Json = {}
        self._counts: Json = {}

    def usage(self) -> Usage:
        return structs.replace(super().usage(), extras=self._counts)

    def _frame(self, data: bytes) -> None:
        frame = msgspec.json.decode(data, type=Json)
        candidate: Json = {}
        match frame.get("candidates"):
            case [dict(first), *_]:
                candidate = first
        self._given_parts = object_in(candidate, "content").get("parts") or []
        response = without(frame, *READ_IN_FRAME)
        if not self._has_started:
            self._has_started = True
            heading = {k: v for k, v in response.items() if isinstance(v, str)}
            self._events.append(Started(heading))
        super()._frame(data)
        self._counts = object_in(frame, "usageMetadata") or self._counts
        beside = without(candidate, "content", "continuationToken")
        if _gather(self._response, response) | _gather(self._candidate, beside):
            self._hold(len(data))

    def _parts(self, parts: list[ReplyPart], candidate: Candidate) -> None:
        for part, given in zip(parts, self._given_parts, strict=True):
            extras = _unread_fields(given)
            if extras and not can_come_back(extras):
                raise Failure(Cause.MALFORMED)
            if part.function_call:
                unknown = without(given["functionCall"], *READ_IN_CALL)
                self._call_extras = {**extras, "functionCall": unknown}
            elif extras and not part.text:
                self._pass_whole(given, is_thinking=bool(part.thought))
                continue
            elif extras:
                channel = Channel.THINKING if part.thought else Channel.TEXT
                self._events.append(Opening(channel, extras))
            if part.thought_signature:
                self._wrote_text = False  # so that it is kept, on any text
            self._part(part, candidate)
            self._call_extras = {}

    def _pass_whole(self, part: Json, *, is_thinking: bool) -> None:
        self._release_ended_call()
        self._events.append(Sealed(_without_nulls(part), is_thinking))

    def _call(self, upstream_id: str | None, name: str, arguments: str) -> WholeCall:
        call = super()._call(upstream_id, name, arguments)
        call.extras = self._call_extras
        if upstream_id not in self._call_ids:
            call.id = upstream_id or ""
        if upstream_id:
            self._call_ids.add(upstream_id)
        return call

    def _tagged(self, place: str, signature: str) -> str:
        return signature

    def _ending(self, stop: Stop) -> list[Event]:
        if "finishReason" in self._candidate:  # a later frame may have blanked it
            self._candidate["finishReason"] = self._finish_reason
        extras: Json = {"response": self._response, "candidate": self._candidate}
        if self._signature and self._is_clients_own:
            extras["signature"] = self._signature
        return [Finished(stop, extras)]


def can_come_back(part: Json) -> bool:
    """Or the client's every later request would be refused for it.

    Nor may it hold a call in another spelling, which nothing here has checked.
    """
    try:
        return not isinstance(part_of(deepcopy(part), ""), ToolCall)
    except (HttpError, RecursionError):
        return False


def _unread_fields(part: Json) -> Json:
    return _without_nulls(without(part, *READ_IN_PART))


def _without_nulls(part: Json) -> Json:
    """A proxy may spell out every absent field as null."""
    return {name: value for name, value in part.items() if value is not None}


def _gather(held: Json, given: Json) -> bool:
    """Add a frame's fields to those before it. Do they take more memory now?"""
    grew = False
    for name, value in given.items():
        old = held.get(name)
        if value is None and old is not None:
            continue  # a proxy's way to spell an absent field
        if isinstance(old, dict) and isinstance(value, dict):
            grew |= _gather(old, value)
        elif name in _GROWING and _adds_to(old, value):
            held[name] += value
            grew = True
        else:
            grew |= name not in held
            held[name] = value
    return grew


def _adds_to(old: object, new: object) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return new[: len(old)] != old
    return False
