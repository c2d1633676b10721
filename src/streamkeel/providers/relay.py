"""Not built yet."""

from streamkeel.providers.anthropic import AnthropicProvider


class RelayProvider(AnthropicProvider):
    pass
