"""A Responses reply's items, put in one order as events."""

from collections import deque

from msgspec import convert, structs

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Channel,
    CutCall,
    Event,
    Opening,
    Sealed,
    Signed,
    Stop,
)
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.arguments import Repeats, as_object
from streamkeel.protocols.decoding import FrameDecoder
from streamkeel.protocols.responses.call_output import (
    CallOutput,
    is_built_in_call,
    is_clients_call,
)
from streamkeel.protocols.responses.memo import Memo
from streamkeel.protocols.responses.outputs import (
    MessageOutput,
    OutputItem,
    PreambleOutput,
    ReasoningOutput,
    string_in,
    text_of,
)
from streamkeel.protocols.responses.read_items import can_come_back
from streamkeel.protocols.responses.roster import Roster
from streamkeel.protocols.responses.shapes import AnyItem, StreamEvent
from streamkeel.protocols.responses.spelling import rest_of
from streamkeel.protocols.translation.conversation import as_json

_BYTES_PER_ITEM = 1024  # about what one takes to hold, before its content
# To do these again does no harm, so a cut after them can still be mended.
_LOOK_UPS = ("web_search_call", "file_search_call")


class Assembler(FrameDecoder):
    """Passes on text and thinking as they come, and each call once it is whole.

    Reasoning is signed when the next item begins, since the signature names that item.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._is_native = ask.is_native
        self._has_clients_tools = ask.is_native and not ask.plain
        self._wants_json = ask.prompt.schema is not None
        self._roster = Roster()
        self._undoubted: list[OutputItem] = []
        self._unsigned: ReasoningOutput | None = None
        self._message: MessageOutput | None = None  # the latest
        self._held: deque[CallOutput] = deque()
        # These wait for the end: after one, a cut would have the client ask again.
        self._built_in_calls: list[Sealed] = []
        self._repeats = Repeats()
        self._has_called = False

    def cut_call(self) -> CutCall | None:
        if self._has_called or len(self._held) != 1:
            return None
        call = self._held[0].so_far()
        if call is None:
            return None
        return CutCall(self._tool_names.get(call.name, call.name), call.arguments)

    def _doubt_open_items(self) -> None:
        for output in self._undoubted:
            if not output.is_done:
                output.doubt()
        self._undoubted.clear()
        if self._message and not self._message.is_done:
            self._message.doubt()  # again, if the end of a part had settled it

    def _begin(self, item: Json, index: int | None) -> OutputItem:
        output = _output_for(item, wants_json=self._wants_json)
        self._hold(_BYTES_PER_ITEM)
        self._hold_whole(output, as_json(item))
        self._check_text_so_far()
        if self._unsigned:
            output.reasoning_id = self._unsigned.id
        elif self._roster.latest:
            output.reasoning_id = self._roster.latest.reasoning_id
        self._sign(output)
        self._roster.enter(output, index)
        self._undoubted.append(output)
        if isinstance(output, MessageOutput):
            self._message = output
            self._events.append(Opening(Channel.TEXT, item))
        elif isinstance(output, ReasoningOutput):
            self._unsigned = output
            self._events.append(Opening(Channel.THINKING, item))
        elif isinstance(output, CallOutput):
            self._held.append(output)
            self._begin_call()
        return output

    def _add_piece(self, output: OutputItem, kind: str, event: StreamEvent) -> None:
        piece = event.delta or ""
        output.size += len(piece)
        if isinstance(output, CallOutput):
            self._hold_call_piece(piece)
        else:
            self._hold(len(piece))
        self._tell(output, output.add(kind, event))

    def _hold_whole(self, output: OutputItem, statement: str) -> None:
        """Count what it adds to the pieces."""
        more = max(len(statement) - output.size, 0)
        output.size += more
        self._hold(more)

    def _tell(self, output: OutputItem, events: list[Event]) -> None:
        """Only the latest item of a channel can still add to it."""
        if not events:
            return
        if output is self._message:
            self._text_ended = False
            self._events += events
        elif output is self._unsigned:
            self._events += events
        elif any(isinstance(event, str) for event in events):
            raise Failure(Cause.DIVERGED, "it sent its text out of order")

    def _end(self, output: OutputItem, item: Json) -> None:
        self._hold_whole(output, as_json(item))
        self._tell(output, output.end(item))
        if isinstance(output, CallOutput):
            while self._held and self._held[0].is_whole:
                self._deliver(self._held.popleft())
            self._in_call = bool(self._held or self._built_in_calls)
        elif output is self._message:
            self._text_ended = not (output.is_cut or self._is_text_in_doubt())
        elif isinstance(output, PreambleOutput):
            self._events.append(Sealed(output.extras, is_thinking=True))
        elif type(output) is OutputItem and not output.is_cut:
            self._seal(output)

    def _seal(self, output: OutputItem) -> None:
        if self._is_native and not can_come_back(output.item):
            raise Failure(Cause.MALFORMED)
        is_look_up = output.kind in _LOOK_UPS
        is_call = output.kind.endswith("_call") and not is_look_up
        self._has_called |= is_call
        sealed = Sealed(output.extras, is_look_up, is_call)
        if is_built_in_call(output.item):
            self._built_in_calls.append(sealed)
            self._begin_call()
        else:
            self._events.append(sealed)

    def _is_text_in_doubt(self) -> bool:
        return self._message is not None and self._message.spelling.in_doubt

    def _check_text_so_far(self) -> None:
        """Nothing may be passed on beyond a hole in the text."""
        if self._is_text_in_doubt():
            raise Failure(Cause.MALFORMED)

    def _sign(self, follower: OutputItem | None) -> None:
        reasoning, self._unsigned = self._unsigned, None
        if self._is_native:  # the client itself sends ids and phases back
            if reasoning:
                own = reasoning.encrypted or marks.sign(self._origin, "")
                self._events.append(Signed(own))
            return
        memo = reasoning.memo() if reasoning else Memo()
        if isinstance(follower, MessageOutput):
            memo.phase = string_in(follower.item, "phase")
            if memo.item:
                memo.message_id = follower.id
        elif isinstance(follower, CallOutput):
            memo.call_item_id = follower.id
        elif type(follower) in (OutputItem, PreambleOutput):
            memo = Memo()  # the client will not send back the item that it needs
        if reasoning or memo.phase:
            self._events.append(Signed(memo.signature(self._origin)))

    def _deliver(self, output: CallOutput) -> None:
        if output.is_cut or output.in_doubt:
            raise Failure(Cause.BAD_CALL)
        self._check_text_so_far()
        their_id = output.stated.call_id
        call = self._call(their_id, output.name, output.arguments)
        is_id_new = not self._repeats.knows(their_id)
        labelled = f"[{as_json(call.name)},{call.arguments}]"
        if their_id and not self._repeats.admit(their_id, labelled):
            return
        if self._expected.one_call and self._has_called:
            return
        if self._has_clients_tools:
            call = structs.replace(call, extras=output.extras)
            if their_id and is_id_new:
                call.id = their_id
        self._has_called = True
        self._events.append(call)

    def _settle(self, final: list[Json]) -> None:
        """The last event lists the items. It adds what the stream left out."""
        convert(final, list[AnyItem])
        had_begun = bool(self._roster.outputs)
        stated = ""
        for output, item in self._roster.paired_with(final):
            if output is None:
                if had_begun and item.get("type") == "reasoning":
                    continue  # it has lost its place before what it led to
                output = self._begin(item, None)
            if not output.is_done:
                output.is_stated |= item.get("status") != "in_progress"
                self._end(output, item)
            if isinstance(output, MessageOutput):
                stated += text_of(item)
        if stated:
            messages = (o for o in self._roster.outputs if isinstance(o, MessageOutput))
            said = "".join(message.spelling.text for message in messages)
            if rest := rest_of(said, stated):
                self._events.append(rest)
            if self._message:
                self._message.spelling.in_doubt = False

    def _conclude(self, stop: Stop) -> Stop:
        """Passes on what is still held, and gives the reply's stop reason."""
        self._check_text_so_far()
        self._sign(None)
        if stop is Stop.END:
            self._check_nothing_is_open()
            while self._held:
                self._deliver(self._held.popleft())
        else:
            self._deliver_all_but_the_cut_call()
        self._events += self._built_in_calls
        self._in_call = False
        if stop is not Stop.END:
            return stop
        if self._calls:
            return Stop.CALL
        if self._message and self._message.refuses:
            return Stop.REFUSAL
        if self._expected.some_call:
            problem = "it made no call, though tool_choice demands one"
            raise Failure(Cause.BAD_CALL, problem)
        return stop

    def _check_nothing_is_open(self) -> None:
        """A proxy may say `completed` when its own upstream breaks off."""
        ends_items = any(output.is_stated for output in self._roster.outputs)
        if any(c.may_be_unfinished(server_ends_items=ends_items) for c in self._held):
            raise Failure(Cause.BAD_CALL)
        last = self._roster.latest
        if isinstance(last, MessageOutput):
            if last.is_cut or (ends_items and not last.is_stated):
                raise Failure(Cause.EOF)

    def _deliver_all_but_the_cut_call(self) -> None:
        """An empty call is whole if the reply went on, and its tool needs nothing."""
        while self._held:
            output = self._held.popleft()
            went_on = output is not self._roster.latest and not output.is_cut
            needs_nothing = output.name in self._expected.need_no_input
            is_empty = as_object(output.arguments or "{}") == "{}"
            if output.is_whole or (went_on and needs_nothing and is_empty):
                self._deliver(output)


def _output_for(item: Json, *, wants_json: bool) -> OutputItem:
    if is_clients_call(item):
        return CallOutput(item)
    if item["type"] == "message":
        if wants_json and item.get("phase") == "commentary":
            return PreambleOutput(item)
        return MessageOutput(item)
    if item["type"] == "reasoning":
        return ReasoningOutput(item)
    return OutputItem(item)
