"""Anthropic, and any server that has its Messages API."""

from streamkeel.core.dialect import Dialect
from streamkeel.protocols.anthropic.dialect import Messages
from streamkeel.providers.base import Provider


class AnthropicProvider(Provider):
    """A key in `x-api-key` or as a Bearer token, or the client's own credentials."""

    def vendor_url(self) -> str:
        return "https://api.anthropic.com"

    def dialect(self, model: str) -> Dialect:
        return Messages()

    def key_header(self, key: str) -> tuple[bytes, bytes]:
        if self.settings.auth == "bearer":
            return super().key_header(key)
        return b"x-api-key", key.encode()
