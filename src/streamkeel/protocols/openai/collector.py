"""A chat completions reply as one document, for `stream: false`."""

from collections import defaultdict

import msgspec

from streamkeel.core.events import Usage
from streamkeel.core.failure import Failure, Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.openai.reasoning import joined_details
from streamkeel.protocols.openai.reply_writer import ChatWriter

_SAID_AGAIN = ("role", "name")  # in each delta, where other strings come in pieces
_ONLY_OF_A_DELTA = ("channel",)  # Groq's, which it refuses in a message


class CompletionWriter(ChatWriter):
    """Gathers the pieces as an SDK would, and gives nothing until they are whole."""

    keepalive = b""

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        super().__init__(prompt, request_id)
        self._gathered: Json = {
            "chunk": {},
            "choice": {"index": 0, "logprobs": None},
            "delta": {"refusal": None},
        }
        self._words: dict[str, list[str]] = defaultdict(list)  # by field
        self._document = b""

    def take(self) -> bytes:
        document, self._document = self._document, b""
        return document

    def fail(self, failure: Failure, usage: Usage) -> None:
        """The client gets an HTTP error instead."""

    def _write(self, piece: Json) -> None:
        self._gathered["chunk"].update(piece.get("chunk", {}))
        _merge(self._gathered["choice"], piece.get("choice", {}))
        for name, value in piece.get("delta", {}).items():
            if name in _ONLY_OF_A_DELTA:
                continue
            if isinstance(value, str) and name not in _SAID_AGAIN:
                self._words[name].append(value)
            else:
                _merge(self._gathered["delta"], {name: value})

    def _write_words(self, words: str) -> None:
        if words:
            for field in self._fields:
                self._words[field].append(words)

    def _end(self, usage: Json) -> None:
        choice = {**self._gathered["choice"], "message": self._message()}
        ours = {"object": "chat.completion", "choices": [choice], "usage": usage}
        document = {**self._heading, **self._gathered["chunk"], **ours}
        self._document = msgspec.json.encode(document)

    def _message(self) -> Json:
        message: Json = self._gathered["delta"]
        message.update({name: "".join(words) for name, words in self._words.items()})
        if not message["content"] and (self._calls or message["refusal"]):
            message["content"] = None
        for call in message.get("tool_calls", ()):
            del call["index"]
        if details := message.get("reasoning_details"):
            message["reasoning_details"] = joined_details(details)
        return message


def _merge(whole: Json, piece: Json) -> None:
    """Lists grow, objects are merged, and any other value is replaced."""
    for name, value in piece.items():
        if isinstance(value, list):
            if not isinstance(whole.get(name), list):
                whole[name] = []
            whole[name] += value
        elif isinstance(value, dict):
            if not isinstance(whole.get(name), dict):
                whole[name] = {}
            _merge(whole[name], value)
        elif value is not None or name not in whole:
            whole[name] = value
