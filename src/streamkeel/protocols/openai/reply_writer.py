"""What a chat completions reply holds, whether it is streamed or sent whole."""

from abc import ABC, abstractmethod

from streamkeel.core import marks
from streamkeel.core.events import (
    Channel,
    Finished,
    Searched,
    Stop,
    Usage,
    Whole,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.openai import keepsakes, legacy
from streamkeel.protocols.openai.keepsakes import Keepsake
from streamkeel.protocols.openai.reasoning import PROVIDERS_OWN

_FINISH_REASONS = {
    Stop.END: "stop",
    Stop.SEQUENCE: "stop",
    Stop.CALL: "tool_calls",
    Stop.REFUSAL: "content_filter",
}
_USUAL_FIELDS = {
    Channel.TEXT: ("content",),
    Channel.THINKING: ("reasoning_content", "reasoning"),  # clients read either
}
_OUR_LINE = "[streamkeel: "


class ChatWriter(ABC):
    """A `Writer` that spells a reply as deltas, which a subclass streams or gathers.

    The protocol has no blocks: all text is one string, and all thinking another. So
    each block of signed thinking is kept, with its place, until something can carry it.
    """

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        self._prompt = prompt
        self._heading: Json = {
            "id": f"chatcmpl-{request_id}",
            "created": prompt.received,
        }
        self._is_legacy = legacy.is_used(prompt.extras)
        self._hides_thinking = object_in(prompt.extras, "reasoning").get("exclude")
        self._fields: tuple[str, ...] = ()  # in which the open block is written
        self._length = 0  # of the text so far
        self._needs_new_line = False
        self._is_new_block = False
        self._thinking: list[str] = []  # of the open block
        self._kept: list[Keepsake] = []
        self._details = 0  # the provider's own that were passed on
        self._voids_details = False
        self._calls = 0
        self._sources: list[Json] = []

    @abstractmethod
    def _write(self, piece: Json) -> None:
        """`piece` has any of a `delta`, a `choice` and a `chunk`, with their fields."""

    @abstractmethod
    def _write_words(self, words: str) -> None:
        """In each of `_fields`."""

    @abstractmethod
    def _end(self, usage: Json) -> None: ...

    def start(self, extras: Json, usage: Usage) -> None:
        self._heading.update(extras, model=self._prompt.model)
        self._write({"delta": {"role": "assistant", "content": ""}})

    def open(self, channel: Channel, extras: Json) -> None:
        self._fields = tuple(extras.get("fields", _USUAL_FIELDS[channel]))
        self._is_new_block = True

    def text(self, text: str) -> None:
        if self._is_new_block and text.startswith(_OUR_LINE) and self._needs_new_line:
            text = "\n\n" + text  # or history repair would take it for a quote
        if text:
            self._is_new_block = False
            self._needs_new_line = not text.endswith("\n")
            self._length += len(text)
        self._write_words(text)

    def thinking(self, text: str) -> None:
        self._thinking.append(text)
        self._write_words("" if self._hides_thinking else text)

    def detail(self, extras: Json) -> None:
        self._details += len(object_in(extras, "delta").get("reasoning_details", ()))
        self._write(extras)

    def close(self, signature: str | None) -> None:
        thinking, self._thinking = "".join(self._thinking), []
        if signature == marks.OURS:
            # They are torn, or were signed against a prompt that the client never saw.
            self._voids_details |= self._details > 0
        elif signature and signature != PROVIDERS_OWN:
            self._kept.append(Keepsake(self._length, thinking, signature, self._calls))

    def whole(self, block: Whole) -> None:
        if isinstance(block, WholeCall):
            self._write({"delta": self._call(block)})
        elif isinstance(block, Searched):
            self._sources += ({"url": s.url, "title": s.title} for s in block.sources)

    def aside(self, extras: Json) -> None:  # noqa: B027
        """This protocol has only one kind of event."""

    def finish(self, finished: Finished, usage: Usage) -> None:
        for piece in finished.extras.get("pieces", ()):
            self.detail(piece)
        if last_words := self._last_delta():
            self._write({"delta": last_words})
        reason = self._finish_reason(finished.stop)
        self._write({"choice": {"finish_reason": reason}})
        self._end(_counts(usage))

    def _call(self, call: WholeCall) -> Json:
        function = {"name": call.name, "arguments": call.arguments}
        index, self._calls = self._calls, self._calls + 1
        if self._is_legacy:
            return {"function_call": function}
        ours = {"index": index, "type": "function", "function": function}
        return {"tool_calls": [{"id": self._id_of(call), **call.extras, **ours}]}

    def _id_of(self, call: WholeCall) -> str:
        if not self._kept or "id" in call.extras:
            return call.id
        carrier = keepsakes.id_with(call.id, self._kept)
        if carrier is None:
            return call.id
        self._kept = []
        return carrier

    def _last_delta(self) -> Json:
        delta: Json = {}
        if self._kept or self._voids_details:
            detail = keepsakes.detail_with(self._kept, self._details)
            delta["reasoning_details"] = [detail]
        if self._sources:
            span = {"start_index": 0, "end_index": self._length}
            delta["annotations"] = [
                {"type": "url_citation", "url_citation": {**source, **span}}
                for source in self._sources
            ]
        return delta

    def _finish_reason(self, stop: Stop) -> str:
        if stop is Stop.SEQUENCE and self._calls:
            stop = Stop.CALL  # on `stop`, a client would not run them
        if stop is Stop.CALL and self._is_legacy:
            return "function_call"
        if stop is Stop.REFUSAL and self._fields == ("refusal",) and not self._calls:
            return "stop"  # the model's own, which the field shows
        return _FINISH_REASONS.get(stop, "length")


def _counts(usage: Usage) -> Json:
    of_prompt = {"cached_tokens": usage.cache_read}
    if usage.cache_write:
        of_prompt["cache_write_tokens"] = usage.cache_write
    of_output = {"reasoning_tokens": usage.reasoning}
    counts = {
        **usage.extras,
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
    }
    for name, ours in (("prompt", of_prompt), ("completion", of_output)):
        field = f"{name}_tokens_details"
        counts[field] = {**object_in(usage.extras, field), **ours}
    return counts
