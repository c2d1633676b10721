"""OpenAI, and any server that has its Responses API."""

from streamkeel.core.dialect import Dialect
from streamkeel.providers.openai import OpenAIProvider


class ResponsesProvider(OpenAIProvider):
    """Every model is asked through Responses."""

    def dialect(self, model: str) -> Dialect:
        return self.responses()
