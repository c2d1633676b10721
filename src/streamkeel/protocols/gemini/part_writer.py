"""A reply as Gemini's parts, whether it is streamed or sent whole."""

from abc import ABC, abstractmethod

import msgspec

from streamkeel.clients.gemini_cli import most_input_to_report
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
from streamkeel.protocols.gemini.request_shapes import thinking_config, without
from streamkeel.protocols.gemini.signatures import CarriedThought, packed

_REASONS = {
    Stop.END: "STOP",
    Stop.CALL: "STOP",
    Stop.SEQUENCE: "STOP",
    Stop.LIMIT: "MAX_TOKENS",
    Stop.CONTEXT_FULL: "MAX_TOKENS",
    Stop.REFUSAL: "SAFETY",
    Stop.OTHER: "OTHER",
}


class SignatureCarrier:
    """Holds closed thinking until a part comes whose signature clients will replay.

    That is no thought, and no text that follows text: Gemini CLI drops the one, and
    keeps only the first signature of the other.
    """

    def __init__(self) -> None:
        self._own = ""  # Gemini's, which goes out as it is
        self._foreign: list[tuple[str, str, int]] = []  # text, signature and place
        self._written = 0  # characters of text since the last other part

    def add(self, text: str, signature: str) -> None:
        origin, _ = marks.read_signature(signature)
        if origin is None:
            self._own = signature
        elif signature != marks.OURS:
            self._foreign.append((text, signature, self._written))

    def for_text(self, text: str) -> str:
        signature = ""
        if self._own or not self._written:
            signature = self._take()
        self._written += len(text)
        return signature

    def for_other_part(self) -> str:
        signature = self._take()
        self._written = 0
        return signature

    def _take(self) -> str:
        own, self._own = self._own, ""
        foreign, self._foreign = self._foreign, []
        if own or not foreign:
            return own
        end = self._written
        return packed(
            [CarriedThought(text, sign, end - at) for text, sign, at in foreign]
        )


class PartWriter(ABC):
    """A `Writer` that makes parts. A subclass puts them in frames or in a document."""

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        self._heading: Json = {"modelVersion": prompt.model, "responseId": request_id}
        self._most_input = most_input_to_report(prompt.model, prompt.headers)
        self._shows_thoughts = thinking_config(prompt.extras).include_thoughts
        self._carrier = SignatureCarrier()
        self._thought: list[str] = []
        self._extras: Json = {}  # of the open block's first part
        self._searches: list[Searched] = []

    @abstractmethod
    def _add(self, part: Json) -> None: ...

    @abstractmethod
    def _end(self, last_part: Json, candidate: Json | None, response: Json) -> None:
        """There is no candidate if the prompt itself was blocked."""

    def start(self, extras: Json, usage: Usage) -> None:
        self._heading |= extras

    def open(self, channel: Channel, extras: Json) -> None:
        self._extras = extras

    def text(self, text: str) -> None:
        if text:
            self._add_words(_signed({"text": text}, self._carrier.for_text(text)))

    def thinking(self, text: str) -> None:
        self._thought.append(text)
        if text and self._shows_thoughts:
            self._add_words({"text": text, "thought": True})

    def detail(self, extras: Json) -> None:  # noqa: B027
        """Gemini's decoder makes none."""

    def aside(self, extras: Json) -> None:  # noqa: B027
        """Gemini's decoder makes none."""

    def close(self, signature: str | None) -> None:
        if signature is not None:
            self._carrier.add("".join(self._thought), signature)
            self._thought.clear()

    def whole(self, block: Whole) -> None:
        if isinstance(block, Searched):
            self._searches.append(block)
        elif isinstance(block, WholeCall):
            self._add(_signed(_call_part(block), self._carrier.for_other_part()))
        else:
            self._add(_signed(block.extras, self._carrier.for_other_part()))

    def finish(self, finished: Finished, usage: Usage) -> None:
        theirs = finished.extras
        signature = theirs.get("signature") or self._carrier.for_other_part()
        candidate = {"finishReason": _REASONS[finished.stop], "index": 0}
        if self._searches:
            candidate["groundingMetadata"] = _grounding(self._searches)
        counts = {"usageMetadata": self._counts(usage)}
        response = self._heading | theirs.get("response", {}) | counts
        last_part = _signed({"text": ""}, signature)
        if finished.stop is Stop.REFUSAL and theirs.get("candidate") == {}:
            self._end(last_part, None, response)
        else:
            self._end(last_part, candidate | theirs.get("candidate", {}), response)

    def _add_words(self, part: Json) -> None:
        if self._extras:
            part, self._extras = self._extras | part, {}
        self._add(part)

    def _counts(self, usage: Usage) -> Json:
        prompt = int(min(usage.prompt, self._most_input))
        thoughts = min(usage.reasoning, usage.output)
        by_tools = usage.extras.get("toolUsePromptTokenCount")
        if not isinstance(by_tools, int):
            by_tools = 0
        theirs = without(usage.extras, "thoughtsTokenCount", "cachedContentTokenCount")
        counts = theirs | {
            "promptTokenCount": prompt,
            "candidatesTokenCount": usage.output - thoughts,
            "totalTokenCount": prompt + usage.output + by_tools,
        }
        if thoughts:
            counts["thoughtsTokenCount"] = thoughts
        if usage.cache_read:
            counts["cachedContentTokenCount"] = min(usage.cache_read, prompt)
        return counts


def with_parts(parts: list[Json], candidate: Json) -> Json:
    """A response's `candidates`."""
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **candidate}]}


def _signed(part: Json, signature: str) -> Json:
    if not signature:
        return part
    return {"thoughtSignature": signature} | part


def _call_part(call: WholeCall) -> Json:
    called = {"name": call.name, "args": msgspec.Raw(call.arguments)}
    if call.id:
        called["id"] = call.id
    return call.extras | {"functionCall": call.extras.get("functionCall", {}) | called}


def _grounding(searches: list[Searched]) -> Json:
    sources = [source for search in searches for source in search.sources]
    return {
        "webSearchQueries": [search.query for search in searches],
        "groundingChunks": [{"web": {"uri": s.url, "title": s.title}} for s in sources],
    }
