"""The Messages API, as clients speak it to us."""

from collections.abc import Mapping

import msgspec

from streamkeel.core.failure import Headers, HttpError
from streamkeel.core.frontend import Frontend, Job, ReplyRules, Writer
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.anthropic import pieces, safeguards
from streamkeel.protocols.anthropic.collector import Collector
from streamkeel.protocols.anthropic.parse import parse
from streamkeel.protocols.anthropic.stream_writer import StreamWriter

_JOBS = {
    "/v1/messages": Job.GENERATE,
    "/v1/messages/count_tokens": Job.COUNT,
    "/v1/models": Job.LIST_MODELS,
}
# The list of models has the same path in OpenAI's protocols, so it serves both.
_FOR_OPENAIS_CLIENTS = {"object": "model", "created": 0, "owned_by": "streamkeel"}


class MessagesFrontend:
    """`POST /v1/messages`, streamed or not."""

    name = "anthropic"
    parse = staticmethod(parse)

    def owns(self, path: str, headers: Headers) -> bool:
        return path in _JOBS

    def job(self, path: str) -> Job | None:
        return _JOBS.get(path)

    def writer(self, prompt: Prompt, request_id: str) -> Writer:
        checks = safeguards.checks_in(prompt.extras)
        if prompt.stream:
            return StreamWriter(request_id, prompt.model, checks)
        return Collector(request_id, prompt.model, checks)

    def reply_rules(self) -> ReplyRules:
        from streamkeel.protocols.anthropic.reply_rules import RULES

        return RULES

    def word(self, error: HttpError) -> tuple[bytes, Headers]:
        return pieces.error_body(error), pieces.retry_hints(error) + error.headers

    def word_count(self, tokens: int) -> bytes:
        return msgspec.json.encode({"input_tokens": tokens})

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        listed = [
            {
                "type": "model",
                "id": model_id,
                "display_name": name,
                "created_at": "1970-01-01T00:00:00Z",
                **_FOR_OPENAIS_CLIENTS,
            }
            for model_id, name in models.items()
        ]
        page = {
            "object": "list",
            "data": listed,
            "has_more": False,
            "first_id": next(iter(models), None),
            "last_id": next(reversed(list(models)), None),
        }
        return msgspec.json.encode(page)


MESSAGES: Frontend = MessagesFrontend()
