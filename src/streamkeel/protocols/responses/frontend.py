"""The Responses API, as clients speak it to us."""

from collections.abc import Mapping

import msgspec

from streamkeel.core.failure import Headers, HttpError
from streamkeel.core.frontend import Frontend, Job, ReplyRules, Writer
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.openai import error_body
from streamkeel.protocols.openai.frontend import CHAT
from streamkeel.protocols.responses.collector import ResponseCollector
from streamkeel.protocols.responses.parse import parse
from streamkeel.protocols.responses.stream_writer import ResponseStream

_PATH = "/v1/responses"
_JOBS = {_PATH: Job.GENERATE, f"{_PATH}/input_tokens": Job.COUNT}


class ResponsesFrontend:
    """`POST /v1/responses`, streamed or not."""

    name = "responses"
    parse = staticmethod(parse)
    word = staticmethod(error_body.word)

    def owns(self, path: str, headers: Headers) -> bool:
        """Also under a base URL that lacks its `/v1`, so as to say that."""
        return f"{path.removeprefix('/v1')}/".startswith("/responses/")

    def job(self, path: str) -> Job | None:
        if job := _JOBS.get(path.removesuffix("/")):
            return job
        if not path.startswith(_PATH):
            problem = f"there is nothing at {path[:200]}; the base URL must end in /v1"
        elif path == f"{_PATH}/compact":
            problem = f"{path} is not served; ask the model for a summary instead"
        else:
            problem = f"{path[:200]} is not served, as the gateway keeps no responses"
        raise HttpError(404, f"streamkeel: {problem}")

    def writer(self, prompt: Prompt, request_id: str) -> Writer:
        if prompt.stream:
            return ResponseStream(request_id, prompt)
        return ResponseCollector(request_id, prompt)

    def reply_rules(self) -> ReplyRules:
        from streamkeel.protocols.responses.reply_rules import RULES

        return RULES

    def word_count(self, tokens: int) -> bytes:
        count = {"object": "response.input_tokens", "input_tokens": tokens}
        return msgspec.json.encode(count)

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        return CHAT.word_models(path, models)


RESPONSES: Frontend = ResponsesFrontend()
