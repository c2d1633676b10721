"""A chat completions reply as server-sent events."""

from msgspec.json import encode

from streamkeel.core.events import Usage
from streamkeel.core.failure import Failure, Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.openai import error_body
from streamkeel.protocols.openai.reply_writer import ChatWriter

_WORDS = b'%b,"choices":[{"index":0,"finish_reason":null,"delta":{%b}}]}\n\n'


class ChunkWriter(ChatWriter):
    """Makes a frame of each piece at once."""

    keepalive = b": keepalive\n\n"

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        super().__init__(prompt, request_id)
        self._frames: list[bytes] = []
        self._opening = b""  # of each frame

    def take(self) -> bytes:
        data = b"".join(self._frames)
        self._frames.clear()
        return data

    def start(self, extras: Json, usage: Usage) -> None:
        self._heading["object"] = "chat.completion.chunk"
        super().start(extras, usage)
        self._opening = b"data: " + encode(self._heading).removesuffix(b"}")

    def fail(self, failure: Failure, usage: Usage) -> None:
        """No `[DONE]` follows, which a client that skips errors takes for success."""
        error = error_body.error_body(error_body.incomplete(failure))
        self._frames.append(b"data: %b\n\n" % error)

    def _write(self, piece: Json) -> None:
        choice = {"index": 0, "finish_reason": None, **piece.get("choice", {})}
        choice["delta"] = piece.get("delta", {})
        self._chunk({**piece.get("chunk", {}), "choices": [choice]})

    def _write_words(self, words: str) -> None:
        if not words:  # a pulse, which must add no field to what the client replays
            return self._write({"delta": {"content": ""}})
        value = encode(words)
        fields = [b'"%b":%b' % (field.encode(), value) for field in self._fields]
        self._frames.append(_WORDS % (self._opening, b",".join(fields)))

    def _end(self, usage: Json) -> None:
        if object_in(self._prompt.extras, "stream_options").get("include_usage"):
            self._chunk({"choices": [], "usage": usage})
        self._frames.append(b"data: [DONE]\n\n")

    def _chunk(self, fields: Json) -> None:
        self._frames.append(b"data: %b\n\n" % encode({**self._heading, **fields}))
