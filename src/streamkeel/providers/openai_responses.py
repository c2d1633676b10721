"""Not built yet."""

from streamkeel.providers.openai import OpenAIProvider


class ResponsesProvider(OpenAIProvider):
    pass
