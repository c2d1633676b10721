"""A chat completions stream as events. Providers bend it, so little is required."""

import re

import msgspec

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import CutCall, Finished, Stop, Thinking, Usage
from streamkeel.core.failure import Cause, Failure
from streamkeel.protocols.cut_calls import beyond_doubt
from streamkeel.protocols.decoding import FrameDecoder, unknown_finish
from streamkeel.protocols.errors.judge import classify
from streamkeel.protocols.openai.calls import AssembledCall, Calls, Fragment
from streamkeel.protocols.openai.counts import updated_usage
from streamkeel.protocols.openai.reasoning import Signer
from streamkeel.protocols.openai.shapes import Choice, Chunk, ContentPiece, Delta
from streamkeel.protocols.openai.think_tags import TaggedPart, ThinkTags

# Providers coin finish reasons freely. The first match wins; no match is a failure.
_STOPS = {
    "error|fail|abort|cancel|malformed|unexpected|too_many": None,
    "incomplete|unfinished|unspecified": None,
    "length|max_?(output_?)?tokens|token_limit|context_window": Stop.LIMIT,
    "filter|sensitive|safety|refusal|recitation": Stop.REFUSAL,
    "prohibited|blocklist|guardrail": Stop.REFUSAL,
    "^(tool|function)_?(calls?|use)$": Stop.CALL,
    "^(stop|eos|end|complete|finish|done|normal)": Stop.END,
}
_CUT_SHORT = (Stop.LIMIT, Stop.REFUSAL)
_BYTES_PER_CALL = 1024  # about what one takes to hold, before its arguments
_LONGEST_END_MARK = 16  # "[DONE]" with its spaces
_read = msgspec.json.Decoder(Chunk).decode


class OpenAIDecoder(FrameDecoder):
    """Passes on text and thinking as they come, and holds calls until the reply ends.

    A finish reason speaks only for what came before it. Output that follows one takes
    it back, and shows that this server's reasons do not mark the end.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._held = Calls()
        self._signer = Signer(self._origin)
        self._tags: ThinkTags | None = None  # until the answer begins
        if ask.target.facts.think_tags and not ask.mid_text:
            self._tags = ThinkTags()
        self._usage = Usage()
        self._stop = Stop.END
        self._stops_early = False
        self._stopped_with_call = False  # one chunk held a fragment and the reason
        self._refused = False
        self._done = False

    def _frame(self, data: bytes) -> None:
        if self._done:
            return
        if is_end_mark(data):
            return self._finish()
        chunk = _read(data)
        if chunk.x_groq:
            self._count(chunk.x_groq.usage)
            if chunk.x_groq.error:
                raise classify(None, msgspec.json.encode({"error": chunk.x_groq.error}))
        if chunk.usage:
            self._count(chunk.usage)
        if chunk.error or chunk.kind == "error":
            raise classify(None, data)
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        if choice.usage and not chunk.usage:
            self._count(choice.usage)
        if choice.error:
            raise classify(None, msgspec.json.encode(choice.error))
        if choice.delta:
            self._delta(choice.delta)
        if choice.finish_reason and choice.finish_reason != "null":
            self._note_stop(choice, choice.finish_reason)

    def _document(self, data: bytes) -> None:
        """A whole reply is read as the one chunk of a stream."""
        chunk = _read(data)
        if not chunk.choices:
            raise classify(None, data)
        choice = chunk.choices[0]
        if choice.message:
            choice.delta, choice.message = msgspec.convert(choice.message, Delta), None
            for index, call in enumerate(choice.delta.tool_calls or ()):
                call.index = index
            choice.finish_reason = choice.finish_reason or "stop"
        self._frame(msgspec.json.encode(chunk))

    def _closed(self, clean: bool) -> bool:
        if self._done or not self._stop_seen:
            return self._done
        if not clean and self._may_have_gone_on():
            return False
        self._finish()
        return True

    def usage(self) -> Usage:
        return self._usage

    def cut_call(self) -> CutCall | None:
        call = beyond_doubt(self._held.cut_call())
        if call is None or self._done:
            return None
        return CutCall(self._tool_names.get(call.name, call.name), call.arguments)

    def _count(self, counts: object) -> None:
        self._usage = updated_usage(self._usage, counts)

    def _note_stop(self, choice: Choice, reason: str) -> None:
        meant = _meaning(reason)
        if meant is None:
            raise Failure(Cause.UPSTREAM_ERROR, unknown_finish(reason))
        # OpenRouter says "tool_calls" even of a call that the limit cut.
        native = _meaning(str(choice.native_finish_reason))
        if native in _CUT_SHORT and meant not in _CUT_SHORT:
            meant = native
        if choice.delta and (choice.delta.tool_calls or choice.delta.function_call):
            self._stopped_with_call = True
        # Some close with a milder reason, whatever they said before.
        is_milder = meant is Stop.END or self._stop in _CUT_SHORT
        if not (self._stop_seen and is_milder):
            self._stop, self._stop_seen = meant, True

    def _take_back_stop(self) -> None:
        self._stop_seen, self._stops_early = False, True

    def _delta(self, delta: Delta) -> None:
        if delta.reasoning_content or delta.reasoning or delta.reasoning_details:
            self._reasoning(delta)
        if isinstance(delta.content, str):
            self._text(delta.content)
        elif delta.content:
            for piece in delta.content:
                self._piece(piece)
        if delta.refusal:
            self._refusal(delta.refusal)
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._fragment(fragment)
        if delta.function_call:
            self._fragment(Fragment(function=delta.function_call))

    def _reasoning(self, delta: Delta) -> None:
        self._events += self._signer.from_fields(delta)

    def _refusal(self, text: str) -> None:
        self._refused = True
        self._text(text)

    def _piece(self, piece: ContentPiece) -> None:
        thought = piece.thinking
        if isinstance(thought, list):
            thought = "".join(inner.text or "" for inner in thought)
        if thought:
            self._events.append(Thinking(thought))
        self._text(piece.text or "")

    def _text(self, text: str) -> None:
        if not text:
            return
        if self._stop_seen:
            self._take_back_stop()
        if self._tags:
            self._opening_text(self._tags, text)
            return
        if self._signer.unsigned:
            self._events += self._signer.sign()
        self._events.append(text)

    def _opening_text(self, tags: ThinkTags, text: str) -> None:
        parts = tags.feed(text)
        if not parts:
            self._hold(len(text))
        self._pass_on(parts)
        if tags.in_answer:
            self._tags = None

    def _pass_on(self, parts: list[TaggedPart]) -> None:
        for part in parts:
            if isinstance(part, str):
                self._events += [*self._signer.sign(), part]
            elif isinstance(part, Thinking):
                self._events += [*self._signer.from_tags(), part]
            else:
                self._events += self._signer.from_tags(part.gap)

    def _fragment(self, fragment: Fragment) -> None:
        count = self._held.count
        piece = self._held.add(fragment)
        if self._held.count > count:
            self._hold(_BYTES_PER_CALL)
        elif not piece:
            return
        self._hold_call_piece(piece)
        self._begin_call()
        if self._stop_seen:
            self._take_back_stop()

    def _may_have_gone_on(self) -> bool:
        """Some servers give a finish reason in every chunk."""
        if self._stops_early:
            return True
        return self._stopped_with_call and self._held.any_is_empty()

    def _finish(self) -> None:
        stop = Stop.REFUSAL if self._refused else self._stop
        cut_short = stop in _CUT_SHORT
        if self._tags:
            answer_due = not (cut_short or self._held.count)
            self._pass_on(self._tags.end(answer_due=answer_due))
        held = self._held.whole(
            cut_short=cut_short,
            vouched=self._stop_seen,
            only_one=self._expected.one_call,
            need_no_input=self._expected.need_no_input,
        )
        if self._expected.some_call and not held and stop is Stop.END:
            problem = "it made no call, though tool_choice demands one"
            raise Failure(Cause.BAD_CALL, problem)
        self._ending(held, stop)
        self._done = True

    def _ending(self, held: list[AssembledCall], stop: Stop) -> None:
        calls = [self._call(call.id, call.name, call.arguments) for call in held]
        self._signer.keep_call_extras([call.extra for call in held])
        self._events += [*self._signer.sign(), *calls, Finished(stop)]


def is_end_mark(data: bytes) -> bool:
    return len(data) < _LONGEST_END_MARK and data.strip() == b"[DONE]"


def _meaning(finish_reason: str) -> Stop | None:
    for words, stop in _STOPS.items():
        if re.search(words, finish_reason.lower()):
            return stop
    return None
