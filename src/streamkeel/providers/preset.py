"""The providers that the table of presets describes."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from streamkeel.config.keys import Key
from streamkeel.config.settings import Upstream
from streamkeel.core.dialect import Dialect
from streamkeel.providers.anthropic import AnthropicProvider
from streamkeel.providers.base import Provider
from streamkeel.providers.openai import OpenAIProvider


class PresetProvider(OpenAIProvider):
    """Just what `kind = "openai"` is, with that company's `base_url`."""

    def vendor_url(self) -> str:
        return self._at_its_place(self.preset.url)

    def _at_its_place(self, url: str) -> str:
        return url.format(place=self.settings.resource or self.settings.region)


class CloudProvider(PresetProvider):
    """One account that serves Claude in Anthropic's dialect, and the rest in OpenAI's.

    A `base_url`, such as a private endpoint's, stands for the root of both.
    """

    def __init__(
        self,
        name: str,
        settings: Upstream,
        keys: Sequence[Key] | None,
        env: Mapping[str, str],
    ) -> None:
        super().__init__(name, settings, keys, env)
        claude_url = self._at_its_place(self.preset.claude_url)
        if settings.base_url:
            root = self.base_url
            self.base_url, claude_url = f"{root}/openai/v1", f"{root}/anthropic"
        query = (settings.base_url or "").partition("?")[2]
        for_claude = replace(settings, base_url=f"{claude_url}?{query}")
        self._claude = AnthropicProvider(name, for_claude, keys, env)
        self._claude.pool = self.pool

    def serving(self, model: str) -> Provider:
        return self._claude if "claude" in model.lower() else self

    def dialect(self, model: str) -> Dialect:
        if self.serving(model) is self._claude:
            return self._claude.dialect(model)
        return super().dialect(model)
