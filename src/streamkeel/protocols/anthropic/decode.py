"""An Anthropic stream as events. It may be a gateway's, so its order is not trusted."""

import re

import msgspec

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Aside,
    Channel,
    CutCall,
    Detail,
    Finished,
    Opening,
    Signed,
    Started,
    Stop,
    Thinking,
    Usage,
)
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.anthropic.bare_deltas import (
    TextDelta,
    ThinkingDelta,
    bare_frame_in,
)
from streamkeel.protocols.anthropic.held import (
    HeldBlock,
    HeldBlocks,
    field_of,
    label_of,
)
from streamkeel.protocols.anthropic.pieces import INPUT_COUNTS, STOP_REASONS
from streamkeel.protocols.anthropic.safeguards import Verdicts
from streamkeel.protocols.cut_calls import beyond_doubt
from streamkeel.protocols.decoding import FrameDecoder, count_in, object_in
from streamkeel.protocols.errors.judge import classify

_read = msgspec.json.Decoder(Json).decode
_STOPS = {reason: stop for stop, reason in STOP_REASONS.items()}
_CHANNELS = {"text": Channel.TEXT, "thinking": Channel.THINKING}
EVENT_NAME = re.compile(r"[\w.]+", re.ASCII)
_NOTHING_CUT = ("end_turn", "tool_use")
_MAY_CUT_A_CALL = (
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "server_timeout",
)
_SEARCHES = "web_search_requests"
_THINKING = "thinking_tokens"
_BYTES_PER_BLOCK = 64  # about what one takes to hold


class AnthropicDecoder(FrameDecoder):
    """Passes on text and thinking as they come, and any other block once it is whole.

    A stop reason speaks only for what came before it. Later output takes it back.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._held = HeldBlocks(self._request_id)
        self._channel: Channel | None = None  # of the block that is being passed on
        self._in_text = False  # that block has text, and no stop reason followed
        self._signature: list[str] = []
        self._left_incomplete = False  # the last block was closed as incomplete
        self._text_withdrawn = False  # that block was text, which has been passed on
        self._counts: Json = {}
        self._ending: Json = {}  # the `message_delta` that gave a stop reason
        self._verdicts = Verdicts()
        self._begun = False
        self._done = False

    def _read_frame(self, data: bytes) -> None:
        frame = None if self._done else bare_frame_in(data)
        if frame is None:
            return super()._read_frame(data)
        delta = frame.delta
        if isinstance(delta, TextDelta):
            if self._in_text and delta.text:
                self._events.append(delta.text)
            else:
                self._piece(Channel.TEXT, delta.text)
        elif isinstance(delta, ThinkingDelta):
            self._piece(Channel.THINKING, delta.thinking)
        else:
            self._add_input(frame.index, delta.partial_json)

    def _frame(self, data: bytes) -> None:
        frame = _read(data)
        if self._done:
            return
        kind = frame.get("type")
        if kind == "error" or frame.get("error"):
            raise classify(None, data)
        match kind:
            case "content_block_delta":
                self._delta(frame)
            case "content_block_start":
                block = field_of(frame, "content_block", dict)
                self._block_start(field_of(frame, "index", int), block)
            case "content_block_stop" if frame.get("incomplete"):
                self._abandon(field_of(frame, "index", int))
            case "content_block_stop":
                self._block_stop(field_of(frame, "index", int))
            case "message_start":
                self._start(frame)
            case "message_delta":
                self._message_delta(frame)
            case "message_stop":
                self._finish()
            case "ping":
                pass
            case str() if EVENT_NAME.fullmatch(kind):
                self._events.append(Aside(frame))
            case _:
                raise Failure(Cause.MALFORMED)

    def _document(self, data: bytes) -> None:
        """A whole message is read as the events that would have streamed it."""
        message = _read(data)
        if message.get("error") or not isinstance(message.get("content"), list):
            raise classify(None, data)
        stop_fields = [name for name in message if name.startswith("stop_")]
        delta = {name: message.pop(name) for name in stop_fields}
        ending = {"type": "message_delta", "delta": delta}
        if "context_management" in message:
            ending["context_management"] = message.pop("context_management")
        self._start({"type": "message_start", "message": {**message, "content": []}})
        for index, block in enumerate(message["content"]):
            if not isinstance(block, dict):
                raise Failure(Cause.MALFORMED)
            self._block_start(index, block)
            self._block_stop(index)
        self._message_delta(ending)
        self._finish()

    def _closed(self, clean: bool) -> bool:
        if self._stop_seen and not self._done:
            self._finish()
        return self._done

    def usage(self) -> Usage:
        return Usage(
            input=count_in(self._counts, "input_tokens"),
            cache_read=count_in(self._counts, "cache_read_input_tokens"),
            cache_write=count_in(self._counts, "cache_creation_input_tokens"),
            output=count_in(self._counts, "output_tokens"),
            searches=count_in(self._counts.get("server_tool_use"), _SEARCHES),
            extras=dict(self._counts),
            reasoning=count_in(self._counts.get("output_tokens_details"), _THINKING),
        )

    def cut_call(self) -> CutCall | None:
        return beyond_doubt(self._held.cut_call())

    def _start(self, frame: Json) -> None:
        if self._begun:  # a gateway that began again would repeat the answer
            raise Failure(Cause.MALFORMED)
        message = field_of(frame, "message", dict)
        self._count(message)
        self._verdicts.take_from(message)
        message = {**message, "usage": dict(self._counts)}
        self._events.append(Started({**frame, "message": message}))

    def _message_delta(self, frame: Json) -> None:
        self._count(frame)
        delta = field_of(frame, "delta", dict, {})
        self._verdicts.take_from(delta)
        if field_of(delta, "stop_reason", str, ""):
            self._ending = frame
            self._stop_seen, self._in_text = True, False

    def _count(self, source: Json) -> None:
        counts = object_in(source, "usage")
        # Gateways write 0 for what they do not know. But one that counts the input
        # means its zeros there: after a compaction, nothing is read from the cache.
        counts_input = any(counts.get(name) for name in INPUT_COUNTS)
        for name, value in counts.items():
            if name.endswith("_tokens") and type(value) is not int:
                continue
            is_meant = counts_input and name in INPUT_COUNTS
            if value or is_meant or name not in self._counts:
                self._counts[name] = value

    def _block_start(self, index: int, block: Json) -> None:
        kind = field_of(block, "type", str)
        channel = _CHANNELS.get(kind)
        self._begun = True
        self._go_on()
        self._end_channel()
        if channel is None and index in self._held.open:
            self._block_stop(index)
        label = label_of(block)
        self._held.settle(self._events.append, label)
        if channel:
            self._channel = channel
            self._events.append(Opening(channel, block))
            self._piece(channel, field_of(block, kind, str, ""))
            self._signature = [field_of(block, "signature", str, "")]
            return
        if label:
            if not all(label):
                raise Failure(Cause.BAD_CALL)
            self._begin_call()
        self._hold(_BYTES_PER_BLOCK)
        self._held.begin(index, block)

    def _go_on(self) -> None:
        """More output has come, so nothing before it was the end."""
        if self._text_withdrawn:
            # A fallback model writes that text anew, and the client has the old one.
            raise Failure(Cause.UPSTREAM_ERROR, "it withdrew text that it had sent")
        self._stop_seen = self._left_incomplete = False

    def _delta(self, frame: Json) -> None:
        delta = field_of(frame, "delta", dict)
        is_bare = len(delta) <= 2 and len(frame) <= 3  # it has no field unknown to us
        kind = field_of(delta, "type", str)
        index = field_of(frame, "index", int)
        if kind == "signature_delta":
            self._signature.append(field_of(delta, "signature", str))
            self._hold(len(self._signature[-1]))
        elif kind in ("text_delta", "thinking_delta"):
            field = kind.removesuffix("_delta")
            self._piece(_CHANNELS[field], field_of(delta, field, str))
            if not is_bare:
                rest = {**frame, "delta": {**delta, field: ""}}
                self._events.append(Detail(_CHANNELS[field], rest))
        elif kind == "input_json_delta":
            self._add_input(index, field_of(delta, "partial_json", str))
        elif held := self._held.open.get(index):
            self._add_to_held(held, delta)
        else:
            self._detail(frame, kind)

    def _add_to_held(self, held: HeldBlock, delta: Json) -> None:
        if delta["type"] == "citations_delta":
            raise Failure(Cause.MALFORMED)
        held.deltas.append(delta)
        self._hold(len(msgspec.json.encode(delta)))

    def _add_input(self, index: int, piece: str) -> None:
        held = self._held.open.get(index)
        if held is None or held.opening["type"] == "redacted_thinking":
            raise Failure(Cause.MALFORMED)
        if piece:
            held.arguments.append(piece)
            self._hold_call_piece(piece)
            self._stop_seen = False

    def _detail(self, frame: Json, kind: str) -> None:
        cites = kind == "citations_delta"
        if self._channel is None:
            raise Failure(Cause.MALFORMED)
        if cites and self._channel is not Channel.TEXT:
            raise Failure(Cause.MALFORMED)
        self._events.append(Detail(self._channel, frame, cites))

    def _piece(self, channel: Channel, text: str) -> None:
        if channel is not self._channel:
            self._end_channel()
            self._channel = channel
        is_text = channel is Channel.TEXT
        if is_text:
            self._begun, self._text_ended = True, False
        if text:
            self._go_on()
            self._in_text = is_text
            self._events.append(text if is_text else Thinking(text))

    def _end_channel(self) -> None:
        if self._channel is Channel.THINKING:
            signature = "".join(self._signature) or marks.sign(self._origin, "")
            self._events.append(Signed(signature))
        elif self._channel is Channel.TEXT:
            self._text_ended = True
        self._channel, self._signature, self._in_text = None, [], False

    def _abandon(self, index: int) -> None:
        """The upstream stopped inside this block, and leaves it out of its message."""
        self._left_incomplete = True
        if self._held.open.pop(index, None):
            return
        self._text_withdrawn |= self._in_text
        if self._channel is Channel.THINKING:
            self._signature = [marks.OURS]  # so that it is never sent back
        else:
            self._channel = None  # without saying that the text is whole
        self._end_channel()

    def _block_stop(self, index: int) -> None:
        if index in self._held.open:
            self._held.close(index, self._events.append)
        else:
            self._end_channel()

    def _finish(self) -> None:
        self._end_channel()
        delta = self._ending.get("delta", {})
        reason = delta.get("stop_reason", "end_turn")
        if self._left_incomplete and reason in _NOTHING_CUT:
            raise Failure(Cause.BAD_CALL if self._in_call else Cause.EOF)
        self._close_held(reason)
        details = object_in(delta, "stop_details")
        if self._text_withdrawn and "resumption" in details:
            details["resumption"] = None  # it would repeat text that the client has
        self._done = True
        ending = self._verdicts.added_to(self._ending, self._held.shared_ids)
        self._events.append(Finished(_STOPS.get(reason, Stop.OTHER), ending))

    def _close_held(self, reason: str) -> None:
        """A call with no input needs a stated ending, unless its tool needs none."""
        stated = reason if self._stop_seen else None
        for index, held in list(self._held.open.items()):
            # A gateway that gives up leaves its call open.
            if not held.arguments and stated not in ("tool_use", *_MAY_CUT_A_CALL):
                raise Failure(Cause.BAD_CALL)
            self._block_stop(index)
        if reason in _MAY_CUT_A_CALL:
            return
        for name in self._held.blank_calls():
            is_harmless = stated is None and name in self._expected.need_no_input
            if not (is_harmless or stated in _NOTHING_CUT):
                raise Failure(Cause.BAD_CALL)
        self._held.settle(self._events.append)
