"""Gemini's API, as clients speak it to us."""

from collections.abc import Mapping

import msgspec

from streamkeel.clients.gemini_cli import is_unattended
from streamkeel.core.failure import Headers, HttpError, Json
from streamkeel.core.frontend import Frontend, Job, ReplyRules, Writer
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.gemini.addresses import AS_EVENTS, model_path
from streamkeel.protocols.gemini.collector import PartCollector
from streamkeel.protocols.gemini.error_body import worded
from streamkeel.protocols.gemini.parse import parse
from streamkeel.protocols.gemini.stream_writer import (
    ArrayWriter,
    SseWriter,
    UnattendedWriter,
)

_JOBS = {
    "generateContent": Job.GENERATE,
    "streamGenerateContent": Job.GENERATE,
    "countTokens": Job.COUNT,
}
_OWN_VERSIONS = ("/v1beta/", "/v1beta1/", "/v1alpha/")


class GeminiFrontend:
    """A model's methods, at the paths of the Gemini API and of Vertex AI."""

    name = "gemini"
    parse = staticmethod(parse)

    def owns(self, path: str, headers: Headers) -> bool:
        if path.startswith(_OWN_VERSIONS):
            return True
        address = model_path(path)
        if address is None:
            return False
        if address.method or address.on_vertex:
            return True
        return b"x-goog-api-key" in dict(headers)  # others have /v1/models too

    def job(self, path: str) -> Job | None:
        address = model_path(path)
        if address is None:
            if path.count("/v1") > 1:
                problem = f"there is nothing at {path[:200]}"
                advice = "the base URL must not end in a version such as /v1beta"
                raise HttpError(404, f"streamkeel: {problem}; {advice}")
            return None
        if not address.method:
            return Job.LIST_MODELS
        if address.method not in _JOBS:
            problem = f"`{address.method[:64]}` is not served, only {', '.join(_JOBS)}"
            raise HttpError(404, f"streamkeel: {problem}")
        return _JOBS[address.method]

    def writer(self, prompt: Prompt, request_id: str) -> Writer:
        if not prompt.stream:
            return PartCollector(prompt, request_id)
        if prompt.query != AS_EVENTS:
            return ArrayWriter(prompt, request_id)
        if is_unattended(prompt):
            return UnattendedWriter(prompt, request_id)
        return SseWriter(prompt, request_id)

    def reply_rules(self) -> ReplyRules:
        from streamkeel.protocols.gemini.reply_rules import RULES

        return RULES

    def word(self, error: HttpError) -> tuple[bytes, Headers]:
        return worded(error)

    def word_count(self, tokens: int) -> bytes:
        return msgspec.json.encode({"totalTokens": tokens})

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        """Any one name is described, since a route may match it by a pattern."""
        address = model_path(path)
        assert address
        field, prefix = "models", "models/"
        if address.on_vertex:
            field, prefix = "publisherModels", "publishers/google/models/"
        if address.model:
            return msgspec.json.encode(_described(prefix, address.model))
        names = dict.fromkeys(models.values())
        return msgspec.json.encode({field: [_described(prefix, n) for n in names]})


def _described(prefix: str, model: str) -> Json:
    return {
        "name": prefix + model,
        "displayName": model,
        "supportedGenerationMethods": list(_JOBS),
    }


GEMINI: Frontend = GeminiFrontend()
