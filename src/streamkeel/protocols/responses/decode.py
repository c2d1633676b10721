"""A Responses stream as events."""

import msgspec

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Aside,
    Channel,
    Detail,
    Finished,
    Started,
    Stop,
    Usage,
)
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.errors.judge import classify
from streamkeel.protocols.responses import reading
from streamkeel.protocols.responses.assembly import Assembler
from streamkeel.protocols.responses.outputs import MessageOutput, OutputItem, string_in
from streamkeel.protocols.responses.shapes import (
    ENDINGS,
    KEEPALIVES,
    AnyItem,
    ResponseState,
    StreamEvent,
    UnknownEvent,
)

# What comes in pieces, and the kind of item that holds it.
_HOLDERS = {
    "output_text": "message",
    "refusal": "message",
    "reasoning_summary_text": "reasoning",
    "reasoning_text": "reasoning",
    "reasoning": "reasoning",
    "function_call_arguments": "function_call",
    "custom_tool_call_input": "custom_tool_call",
}
_DELTAS = {f"response.{kind}.delta": kind for kind in _HOLDERS}
_WHOLES = {f"response.{kind}.done": kind for kind in _HOLDERS}
_BEGINNINGS = ("response.created", "response.queued", "response.in_progress")
_NO_NEWS = (
    *KEEPALIVES,
    *("response.content_part.added", "response.content_part.done"),
    *("response.reasoning_summary_part.added", "response.reasoning_summary_part.done"),
)
_OF_ITEMS = ("response.output_item.added", "response.output_item.done")
_ERRORS = ("error", "response.error")
KNOWN_EVENTS = {
    *_DELTAS,
    *_WHOLES,
    *_OF_ITEMS,
    *_BEGINNINGS,
    *ENDINGS,
    *_NO_NEWS,
    *_ERRORS,
}
_read = msgspec.json.Decoder(Json).decode


class Numbering:
    """Tells by the events' numbers when one was lost, doubled or moved."""

    def __init__(self) -> None:
        self.was_broken = False
        self._last: int | None = None
        self._counts = False  # some servers give every event the same number
        self._unnumbered = 0  # deltas since the last; each may have used up a number

    def is_in_step(self, frame: Json) -> bool:
        number = frame.get("sequence_number")
        if not isinstance(number, int):
            self._unnumbered += str(frame.get("type")).endswith(".delta")
            return True
        last, self._last = self._last, number
        unnumbered, self._unnumbered = self._unnumbered, 0
        if last is None:
            return True
        self._counts |= number != last
        if self._counts and not last < number <= last + 1 + unnumbered:
            self.was_broken = True
            return False
        return True


class ResponsesDecoder(Assembler):
    """Reads each frame, and tells the assembler what it says of which item.

    A stream says most things four times: in pieces, and at the end of the part, of the
    item and of the response. Any one of them is enough, and those that come must agree.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._numbering = Numbering()
        self._in_step = True  # of the latest event
        self._usage = Usage()
        self._started = False

    def usage(self) -> Usage:
        return self._usage

    def _closed(self, clean: bool) -> bool:
        return self._stop_seen

    def _document(self, data: bytes) -> None:
        response = _read(data)
        if "output" not in response:
            raise classify(None, data)
        self._handle({"type": "response.completed", "response": response})

    def _frame(self, data: bytes) -> None:
        if self._stop_seen:
            return
        try:
            frame = _read(data)
        except msgspec.DecodeError:
            if data.strip() == b"[DONE]":  # from a router, and too soon
                raise Failure(Cause.EOF) from None
            raise
        if frame.get("error") or frame.get("type") in _ERRORS:
            raise classify(None, data)
        self._in_step = self._numbering.is_in_step(frame)
        if not self._in_step:
            self._doubt_open_items()
        self._handle(frame)

    def _handle(self, frame: Json) -> None:
        try:
            self._dispatch(msgspec.convert(frame.get("type"), str), frame)
        except msgspec.ValidationError:
            raise Failure(Cause.MALFORMED) from None

    def _dispatch(self, name: str, frame: Json) -> None:
        if name in _DELTAS:
            self._delta(_DELTAS[name], msgspec.convert(frame, StreamEvent))
        elif name in _WHOLES:
            self._whole_part(_WHOLES[name], msgspec.convert(frame, StreamEvent))
        elif name in _OF_ITEMS:
            is_done = name.endswith(".done")
            self._item(msgspec.convert(frame, StreamEvent), is_done=is_done)
        elif name in _BEGINNINGS:
            self._start(object_in(frame, "response"))
        elif name in ENDINGS:
            self._finish(object_in(frame, "response"), ENDINGS[name])
        elif name not in _NO_NEWS:
            self._pass_on(name, frame)

    def _start(self, response: Json) -> None:
        if not self._started:
            self._started = True
            self._events.append(Started({**response, "output": []}))

    def _delta(self, kind: str, event: StreamEvent) -> None:
        if event.delta is None:
            raise Failure(Cause.MALFORMED)
        output = self._holder(kind, event, is_whole=False)
        if not output.is_done:
            output.is_stated = False
            self._add_piece(output, kind, event)
        elif self._in_step and event.delta and output.kind != "reasoning":
            raise Failure(Cause.MALFORMED)  # so the item was not whole

    def _whole_part(self, kind: str, event: StreamEvent) -> None:
        output = self._holder(kind, event, is_whole=True)
        if not output.is_done:
            output.is_stated = True
            self._hold_whole(output, event.whole_text)
            self._tell(output, output.end_part(kind, event))
        elif isinstance(output, MessageOutput):  # late, but it must still agree
            self._tell(output, output.end_part(kind, event))

    def _holder(self, kind: str, event: StreamEvent, *, is_whole: bool) -> OutputItem:
        holder, index = _HOLDERS[kind], event.output_index
        output = self._roster.find(holder, index, event.item_id)
        if output is None:
            if is_whole:
                self._check_turn_of(holder)
            output = self._begin({"type": holder, "id": event.item_id}, index)
            if not self._in_step:
                output.doubt()
        elif is_whole:
            self._check_is_its_end(output, event.item_id)
        return output

    def _item(self, event: StreamEvent, *, is_done: bool) -> None:
        item, index = event.item, event.output_index
        if not item:
            return
        msgspec.convert(item, AnyItem)
        output = self._roster.stated(item, index, begins=not is_done)
        if output is None:
            if is_done:
                self._check_turn_of(item["type"])
            output = self._begin(item, index)
        elif is_done:
            self._check_is_its_end(output, string_in(item, "id"))
        elif not output.is_done:
            output.introduce(item)
        if is_done and not output.is_done:
            output.is_stated = True
            self._end(output, item)
        elif is_done and isinstance(output, MessageOutput):
            self._tell(output, output.end_again(item))

    def _check_turn_of(self, kind: str) -> None:
        """A message that comes whole and unannounced may be early, or an echo."""
        is_one_open = self._message is not None and not self._message.is_stated
        if kind == "message" and (is_one_open or not self._in_step):
            raise Failure(Cause.MALFORMED)

    def _check_is_its_end(self, output: OutputItem, item_id: str | None) -> None:
        """Some servers change ids as they go. Out of step, it may be another's end."""
        if not self._in_step and item_id and item_id != output.id:
            raise Failure(Cause.MALFORMED)

    def _pass_on(self, name: str, frame: Json) -> None:
        output = self._roster.at(msgspec.convert(frame, UnknownEvent).output_index)
        if name == "response.output_text.annotation.added":
            if isinstance(self._roster.latest, MessageOutput):
                self._events.append(Detail(Channel.TEXT, frame, cites=True))
        elif output is None or output.kind in ("message", "reasoning"):
            self._events.append(Aside(frame))  # any other item is passed on whole

    def _finish(self, response: Json, event_status: str) -> None:
        self._usage = reading.usage_in(object_in(response, "usage"))
        state = msgspec.convert(response, ResponseState)
        stop = reading.stop_of(state, event_status)
        self._start(response)
        if state.output:
            self._settle(state.output)
        elif self._numbering.was_broken:
            raise Failure(Cause.MALFORMED)  # a whole item may be missing
        stop = self._conclude(stop)
        outputs = self._roster.outputs
        if searches := sum(output.kind == "web_search_call" for output in outputs):
            self._usage = msgspec.structs.replace(self._usage, searches=searches)
            if stop is not Stop.REFUSAL and not self._is_native:
                findings = reading.findings_in(outputs)
                self._events += findings.report(self._request_id, self._expected)
        self._stop_seen = True
        self._events.append(Finished(stop, reading.ending_of(response, stop)))
