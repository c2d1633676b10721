"""A chat completions stream, for a client that speaks the protocol too."""

import msgspec

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Channel,
    Detail,
    Finished,
    Opening,
    Signed,
    Started,
    Stop,
    Thinking,
    Usage,
    WholeCall,
)
from streamkeel.core.failure import Json
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.openai.calls import AssembledCall
from streamkeel.protocols.openai.decode import OpenAIDecoder, is_end_mark
from streamkeel.protocols.openai.reasoning import PROVIDERS_OWN, text_of_detail
from streamkeel.protocols.openai.shapes import Delta

# The fields that the writer makes anew.
OF_A_CHUNK = {"id", "created", "model", "object", "choices", "usage"}
OF_A_CHOICE = {"index", "delta", "message", "finish_reason", "usage"}
OF_A_DELTA = {"role", *Delta.__struct_fields__} - {"reasoning_details"}
_OF_A_CALL = {"index", "id", "type", "function"}
_NOTHING: tuple[object, ...] = (None, "", [], {})
THINKING_FIELDS = ("reasoning_content", "reasoning")
_read = msgspec.json.Decoder(Json).decode


class NativeChatDecoder(OpenAIDecoder):
    """Also keeps the fields that we do not know, and reasoning in the provider's form.

    What a chunk holds beyond its text is a piece for the writer. A piece goes out with
    the next text or thinking, or at the end, so that it never begins a reply by itself.
    """

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        super().__init__(ask, outbound)
        self._has_begun = False
        self._known: Json = {}  # the chunks' own fields, as the client has them
        self._usual: Json | None = None  # the latest chunk, if it held no news
        self._pieces: list[Json] = []
        self._call_fields: dict[str, Json] = {}  # by id
        self._call_ids: set[str] = set()
        self._counts: Json = {}
        self._is_thinking = False

    def usage(self) -> Usage:
        return msgspec.structs.replace(super().usage(), extras=self._counts)

    def _count(self, counts: object) -> None:
        super()._count(counts)
        if isinstance(counts, dict):
            self._counts = counts

    def _frame(self, data: bytes) -> None:
        if self._done or is_end_mark(data):
            return super()._frame(data)
        chunk = _read(data)
        before, waiting = len(self._events), len(self._pieces)
        super()._frame(data)
        _take_words_out(chunk)
        if chunk != self._usual:  # this shortcut saves a third of a long reply's cost
            self._keep_the_rest(chunk)
        if not self._has_begun and chunk.get("choices"):
            self._begin(chunk, before)
        if not self._pieces:
            self._usual = chunk
            return
        self._usual = None
        if len(self._events) > before:
            self._pass_pieces_on()
        if len(self._pieces) > waiting:
            self._hold(len(data))

    def _document(self, data: bytes) -> None:
        document = _read(data)
        match document:
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                calls = msgspec.convert(message, Delta).tool_calls or ()
                for index in range(len(calls)):
                    message["tool_calls"][index]["index"] = index
                reason = choice.get("finish_reason") or "stop"
                whole = {**choice, "delta": message, "finish_reason": reason}
                self._frame(msgspec.json.encode({**document, "choices": [whole]}))
            case _:
                super()._document(data)

    def _begin(self, chunk: Json, place: int) -> None:
        self._has_begun = True
        self._events.insert(place, Started(heading_of(chunk)))

    def _keep_the_rest(self, chunk: Json) -> None:
        choice: Json = (chunk.get("choices") or [{}])[0]
        delta = object_in(choice, "delta")
        news = _without(chunk, OF_A_CHUNK)
        if news:
            news = {k: v for k, v in news.items() if self._known.get(k) != v}
            self._known.update(news)
        piece = {
            "chunk": news,
            "choice": _without(choice, OF_A_CHOICE),
            "delta": _without(delta, OF_A_DELTA),
        }
        if any(piece.values()):
            self._pieces.append(piece)
        for fragment in delta.get("tool_calls") or ():
            if fields := _without(fragment, _OF_A_CALL):
                self._call_fields.setdefault(fragment.get("id") or "", fields)

    def _pass_pieces_on(self) -> None:
        if isinstance(self._events[-1], str):
            channel = Channel.TEXT
        elif isinstance(self._events[-1], Thinking):
            channel = Channel.THINKING
        else:
            return
        self._events += [Detail(channel, piece) for piece in self._pieces]
        self._pieces = []

    def _reasoning(self, delta: Delta) -> None:
        fields = [name for name in THINKING_FIELDS if getattr(delta, name)]
        text = delta.reasoning_content or delta.reasoning
        if not text:
            text = "".join(map(text_of_detail, delta.reasoning_details or ()))
        if not text:
            return
        if not self._is_thinking:
            self._is_thinking = True
            opening = {"fields": fields or ["reasoning"]}
            self._events.append(Opening(Channel.THINKING, opening))
        self._events.append(Thinking(text))

    def _end_thinking(self) -> None:
        if self._is_thinking:
            self._is_thinking = False
            self._events.append(Signed(PROVIDERS_OWN))

    def _text(self, text: str) -> None:
        if text:
            self._end_thinking()
        super()._text(text)

    def _refusal(self, text: str) -> None:
        if not self._refused:
            self._end_thinking()
            self._events.append(Opening(Channel.TEXT, {"fields": ["refusal"]}))
        super()._refusal(text)

    def _ending(self, held: list[AssembledCall], stop: Stop) -> None:
        calls = list(map(self._own_call, held))
        self._end_thinking()
        finished = Finished(stop, {"pieces": self._pieces})
        self._events += [*self._signer.sign(), *calls, finished]

    def _own_call(self, held: AssembledCall) -> WholeCall:
        """Under the provider's id, unless it gave none, or gave it to another."""
        call = self._call(held.id, held.name, held.arguments)
        call.extras = dict(self._call_fields.get(held.id or "", {}))
        if held.extra:
            call.extras["extra_content"] = held.extra
        if held.id and held.id not in self._call_ids:
            self._call_ids.add(held.id)
            call.extras["id"] = held.id
        return call


def heading_of(chunk: Json) -> Json:
    stated = {"id": str, "created": int}
    return {
        name: chunk[name]
        for name, kind in stated.items()
        if type(chunk.get(name)) is kind and chunk[name]
    }


def _take_words_out(chunk: Json) -> None:
    """What is left of most chunks is the same."""
    chunk.pop("obfuscation", None)  # it pads the chunk's size
    choices = chunk.get("choices")
    if choices and (delta := choices[0].get("delta")):
        delta.pop("content", None)
        delta.pop("reasoning_content", None)
        delta.pop("reasoning", None)


def _without(fields: Json, known: set[str]) -> Json:
    """Nor those that say nothing."""
    if known.issuperset(fields):
        return {}
    return {
        name: value
        for name, value in fields.items()
        if name not in known and value not in _NOTHING
    }
