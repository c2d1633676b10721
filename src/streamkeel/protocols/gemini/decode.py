"""A Gemini stream as events."""

from contextlib import suppress

import msgspec

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    CutCall,
    Event,
    Finished,
    Signed,
    Stop,
    Thinking,
    Usage,
)
from streamkeel.core.failure import Cause, Failure
from streamkeel.protocols import sse
from streamkeel.protocols.arguments import Repeats, is_empty
from streamkeel.protocols.decoding import FrameDecoder, count_in, unknown_finish
from streamkeel.protocols.errors.judge import classify
from streamkeel.protocols.gemini.encode import asks_for_pieces
from streamkeel.protocols.gemini.paths import Garbled
from streamkeel.protocols.gemini.search import Findings
from streamkeel.protocols.gemini.shapes import (
    Candidate,
    FunctionCall,
    GeminiFrame,
    ReplyPart,
)
from streamkeel.protocols.gemini.streamed_call import StreamedCall
from streamkeel.protocols.surrogates import restored_start

_BLOCKED = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    *("MODEL_ARMOR", "ESCALATION", "PUP_LIMITED_DISABLED"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
    *("NO_IMAGE", "IMAGE_OTHER"),
)
_STOPS = {
    "STOP": Stop.END,
    "MAX_TOKENS": Stop.LIMIT,
    **dict.fromkeys(_BLOCKED, Stop.REFUSAL),
}
_ORDERLY = (None, "", "STOP", "CONTINUATION")  # any other reason may cut a call
_RESUMABLE = (None, "", "CONTINUATION")
_FAILURES = {
    "MALFORMED_FUNCTION_CALL": Cause.BAD_CALL,
    "UNEXPECTED_TOOL_CALL": Cause.BAD_CALL,
    "TOO_MANY_TOOL_CALLS": Cause.BAD_CALL,
    "MISSING_THOUGHT_SIGNATURE": Cause.SIGNATURE,
}
_MOST_UNREAD_COUNTS = 16  # each keeps its frame in memory
_read = msgspec.json.Decoder(GeminiFrame).decode


class GeminiDecoder(FrameDecoder):
    """Passes on each part as it comes, but for a call that Vertex sends in pieces.

    Such a call is held past its last piece, until more output or STOP follows: any
    other finish reason may mean that the server closed a call that the model had not.

    Some streams say STOP in every frame, so only a clean end confirms a finish reason.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._wrote_text = ask.mid_text
        self._finish_reason: str | None = None
        self._checkpoint: str | None = None
        self._signature: str | None = None  # seen on a part that we do not pass on
        self._held_call: StreamedCall | None = None
        self._asked_for_pieces = asks_for_pieces(outbound)
        self._calls_begun = 0
        self._repeats = Repeats()
        self._findings = Findings()
        self._unread_counts: list[msgspec.Raw] = []
        self._usage = Usage()

    def feed(self, data: bytes) -> list[Event]:
        events = super().feed(data)
        if len(self._unread_counts) > _MOST_UNREAD_COUNTS:
            self.usage()
        return events

    def _frame(self, data: bytes) -> None:
        frame = _read(data)
        if frame.error is not None:
            raise classify(None, data)
        if frame.usage_metadata:
            self._unread_counts.append(frame.usage_metadata)
        if not frame.candidates:
            if frame.prompt_feedback and frame.prompt_feedback.block_reason:
                self._finish_reason = "SAFETY"
            return
        candidate = frame.candidates[0]
        if candidate.content and candidate.content.parts:
            self._parts(candidate.content.parts, candidate)
        if candidate.grounding_metadata:
            self._findings.add(candidate.grounding_metadata)
        if candidate.continuation_token:  # it may come before the finish reason
            self._checkpoint = candidate.continuation_token
            if candidate.finish_reason in _RESUMABLE and not self._holds_output():
                self._add_checkpoint(candidate.continuation_token)
        if candidate.finish_reason:
            self._stop(candidate.finish_reason)

    def _holds_output(self) -> bool:
        """Whether a request that went on from here would lose something."""
        if self._held_call or self._signature:
            return True
        return not self._findings.is_empty()

    def _document(self, data: bytes) -> None:
        frame = _read(data)
        if not (frame.candidates or frame.prompt_feedback or frame.usage_metadata):
            raise classify(None, data)
        self._frame(data)

    def _closed(self, clean: bool) -> bool:
        reason = self._finish_reason
        self._stop_seen = reason == "STOP"
        if reason is None or not clean:
            return False
        if self._held_call and reason == "STOP":
            raise self._give_up_call(Garbled("a call has no end"))
        if self._held_call and reason == "CONTINUATION":
            return False  # the next request would bring only the call's tail
        if reason == "CONTINUATION":
            self._events.append(Finished(Stop.LIMIT, checkpoint=self._checkpoint))
        else:
            self._events += self._ending(_STOPS[reason])
        return True

    def _ending(self, stop: Stop) -> list[Event]:
        found = self._findings.report(self._request_id, self._expected)
        return [*found, Finished(stop)]

    def cut_call(self) -> CutCall | None:
        call = self._held_call
        if call is None or self._calls_begun > 1:
            return None
        arguments = call.so_far()
        if self._rejoiner:
            arguments = restored_start(arguments)
        return CutCall(self._tool_names.get(call.name, call.name), arguments)

    def usage(self) -> Usage:
        """From the latest frames that count the prompt and the output."""
        searches = len(self._findings.queries)
        if not self._unread_counts and searches == self._usage.searches:
            return self._usage
        old = self._usage
        prompt, cached, output = old.prompt, old.cache_read, 0
        reasoning = 0
        for raw in reversed(self._unread_counts):
            counts = None
            with suppress(*sse.UNREADABLE):
                counts = msgspec.json.decode(raw)
            if not output:
                reasoning = count_in(counts, "thoughtsTokenCount")
                output = count_in(counts, "candidatesTokenCount") + reasoning
            if counted := count_in(counts, "promptTokenCount"):
                prompt, cached = counted, count_in(counts, "cachedContentTokenCount")
                break
        self._unread_counts.clear()
        uncached = max(prompt - cached, 0)
        if not output:
            output, reasoning = old.output, old.reasoning
        self._usage = Usage(uncached, cached, 0, output, searches, reasoning=reasoning)
        return self._usage

    def _stop(self, reason: str) -> None:
        self._finish_reason = reason
        can_go_on = reason == "CONTINUATION" and self._checkpoint
        if reason not in _STOPS and not can_go_on:
            cause = _FAILURES.get(reason, Cause.UPSTREAM_ERROR)
            raise Failure(cause, unknown_finish(reason))
        if reason == "STOP":
            self._release_ended_call()

    def _parts(self, parts: list[ReplyPart], candidate: Candidate) -> None:
        for part in parts:
            self._part(part, candidate)

    def _part(self, part: ReplyPart, candidate: Candidate) -> None:
        if part.function_call:
            if part.text:  # Google's parts hold only one, but a proxy's may not
                self._part(ReplyPart(part.text, part.thought), candidate)
            try:
                self._function_call(part, candidate.finish_reason)
            except Garbled as garbled:
                raise self._give_up_call(garbled) from None
            return
        if self._held_call and part.text:
            self._release_ended_call()
        if self._wrote_text and part.text and not part.thought:
            # A signature on later text is optional, and would split the text.
            self._events.append(part.text)
            self._finish_reason = None  # an earlier STOP was not the end
            return
        self._signature = part.thought_signature or self._signature
        if part.thought:
            if part.text:
                self._events.append(Thinking(part.text))
        elif part.inline_data is not None:
            problem = "the model answered with an image or audio"
            raise Failure(Cause.UNSUPPORTED, f"{problem}, which a reply cannot hold")
        elif part.text:
            self._sign("text")
            self._events.append(part.text)
            self._wrote_text = True
            self._finish_reason = None

    def _function_call(self, part: ReplyPart, finish_reason: str | None) -> None:
        call, held = part.function_call, self._held_call
        assert call
        if held and held.is_continued_by(call):
            held.signature = held.signature or part.thought_signature
            held.add(call)
            return
        is_piece = call.will_continue or call.partial_args
        is_blank = is_empty(bytes(call.args).decode())
        if held and is_blank and not (call.name or is_piece):
            return  # an empty part, after a last piece that had ended the call already
        if held and not held.may_be_followed_by(call):
            raise Garbled("a piece belongs to no call")
        self._calls_begun += 1
        if held:
            self._release(held)
        if is_piece:
            self._held_call = StreamedCall(call, self._hold_call_piece)
            self._begin_call()
            self._held_call.signature = part.thought_signature
            self._held_call.add(call)
        elif finish_reason in _ORDERLY or not is_blank:
            self._pass_on(call, part.thought_signature)

    def _release_ended_call(self) -> None:
        if self._held_call and self._held_call.has_ended:
            self._release(self._held_call)

    def _release(self, held: StreamedCall) -> None:
        try:
            arguments = msgspec.Raw(held.whole().encode())
        except Garbled as garbled:
            raise self._give_up_call(garbled) from None
        self._held_call = None
        self._in_call = False
        self._pass_on(FunctionCall(held.name, held.id, arguments), held.signature)

    def _give_up_call(self, garbled: Garbled) -> Failure:
        """The fault may lie in the pieces' form, so the next request goes without."""
        self._held_call = None  # not even its start is to be trusted
        detail = f"in its partialArgs, {garbled}"  # which `Complaint` knows
        return Failure(Cause.BAD_CALL, detail, blames_option=self._asked_for_pieces)

    def _pass_on(self, call: FunctionCall, signature: str | None) -> None:
        self._signature = signature or self._signature
        if self._calls and self._expected.one_call:
            return
        arguments = bytes(call.args).decode()
        # With nothing to tell them by, equal calls are two calls.
        if label := call.id or signature:
            self._hold(len(label) + len(arguments))
            if not self._repeats.admit((label, call.name), arguments):
                self._signature = None
                return
        whole = self._call(call.id, call.name, arguments)
        self._sign("call")
        self._events.append(whole)

    def _sign(self, place: str) -> None:
        if self._signature:
            self._events.append(Signed(self._tagged(place, self._signature)))
            self._signature = None

    def _tagged(self, place: str, signature: str) -> str:
        return marks.sign(self._origin, f"{place}:{signature}")
