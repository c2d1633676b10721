"""Each upstream's address and credentials, apart from its wire format."""

from streamkeel.config.presets import PRESETS
from streamkeel.providers.anthropic import AnthropicProvider
from streamkeel.providers.base import Provider
from streamkeel.providers.gemini import GeminiProvider
from streamkeel.providers.openai import OpenAIProvider
from streamkeel.providers.openai_responses import ResponsesProvider
from streamkeel.providers.preset import CloudProvider, PresetProvider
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
    **{kind: PresetProvider for kind, preset in PRESETS.items() if preset.url},
    **{kind: CloudProvider for kind, preset in PRESETS.items() if preset.claude_url},
}
