"""Chat completions and OpenAI's model list, as clients speak them to us."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec

from streamkeel.core.failure import Headers, HttpError, Json
from streamkeel.core.frontend import Frontend, Job, ReplyRules, Writer
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.openai import error_body
from streamkeel.protocols.openai.collector import CompletionWriter
from streamkeel.protocols.openai.parse import parse
from streamkeel.protocols.openai.stream_writer import ChunkWriter

# The second is where a base URL without its /v1 leads.
_COMPLETIONS = ("/v1/chat/completions", "/chat/completions")
_MODELS = "/v1/models"
_GEMINIS_METHOD = re.compile(r":[a-z]+[A-Z]\w*\Z")
_OTHERS_HEADERS = {b"anthropic-version", b"x-goog-api-key"}
_KEEP_ANTHROPICS_LIST = (b"curl/", b"claude")


class ChatFrontend:
    """`POST /v1/chat/completions`, streamed or not."""

    name = "openai"
    parse = staticmethod(parse)
    word = staticmethod(error_body.word)

    def owns(self, path: str, headers: Headers) -> bool:
        if path in _COMPLETIONS:
            return True
        if not path.startswith(_MODELS):
            return False
        given = dict(headers)
        if _OTHERS_HEADERS & given.keys():
            return False
        if path == _MODELS:
            return _wants_openais_list(given)
        return path.startswith(f"{_MODELS}/") and not _GEMINIS_METHOD.search(path)

    def job(self, path: str) -> Job | None:
        return Job.GENERATE if path in _COMPLETIONS else Job.LIST_MODELS

    def writer(self, prompt: Prompt, request_id: str) -> Writer:
        if prompt.stream:
            return ChunkWriter(prompt, request_id)
        return CompletionWriter(prompt, request_id)

    def reply_rules(self) -> ReplyRules:
        from streamkeel.protocols.openai.reply_rules import RULES

        return RULES

    def word_count(self, tokens: int) -> bytes:
        raise AssertionError("no path of this protocol counts tokens")

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        names = dict.fromkeys(models.values())
        wanted = unquote(path.removeprefix(_MODELS).removeprefix("/"))
        if not wanted:
            listed = list(map(_model, names))
            return msgspec.json.encode({"object": "list", "data": listed})
        if wanted in names or wanted in models:
            return msgspec.json.encode(_model(wanted))
        problem = f"streamkeel: the model {wanted[:200]!r} is not listed in {_MODELS}"
        raise HttpError(404, problem, fields={"code": "model_not_found"})


def _wants_openais_list(headers: dict[bytes, bytes]) -> bool:
    """Both protocols have this path, and its ids differ."""
    agent = headers.get(b"user-agent", b"").lower()
    return b"authorization" in headers and not agent.startswith(_KEEP_ANTHROPICS_LIST)


def _model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "streamkeel"}


CHAT: Frontend = ChatFrontend()
