"""OpenAI, and any server that has its chat completions."""

from streamkeel.core.dialect import Dialect
from streamkeel.core.target import Facts
from streamkeel.protocols.openai.dialect import ChatCompletions
from streamkeel.protocols.responses.dialect import Responses
from streamkeel.providers.base import Provider


class OpenAIProvider(Provider):
    """A key as a Bearer token."""

    def vendor_url(self) -> str:
        return "https://api.openai.com/v1"

    def dialect(self, model: str) -> Dialect:
        limit_field = self.settings.max_tokens_field
        if limit_field is None and "//api.openai.com/" in self.base_url:
            limit_field = "max_completion_tokens"
        return ChatCompletions(limit_field)

    def dialect_given(self, model: str, facts: Facts) -> Dialect:
        if facts.responses_api:
            return self.responses()
        return self.dialect(model)

    def responses(self) -> Dialect:
        return Responses(background=self.settings.background)
