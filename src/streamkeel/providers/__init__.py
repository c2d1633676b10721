"""Each upstream's address and credentials, apart from its wire format."""

from streamkeel.providers.anthropic import AnthropicProvider
from streamkeel.providers.base import Provider
from streamkeel.providers.gemini import GeminiProvider
from streamkeel.providers.openai import OpenAIProvider
from streamkeel.providers.openai_responses import ResponsesProvider
from streamkeel.providers.relay import RelayProvider
from streamkeel.providers.vertex import VertexProvider

# By the `kind` of an upstream in the settings.
PROVIDERS: dict[str, type[Provider]] = {
    "anthropic": AnthropicProvider,
    "gemini": GeminiProvider,
    "openai": OpenAIProvider,
    "openai-responses": ResponsesProvider,
    "streamkeel": RelayProvider,
    "vertex": VertexProvider,
}
