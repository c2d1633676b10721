"""The Gemini API."""

from streamkeel.core.dialect import Dialect
from streamkeel.protocols.gemini.dialect import Gemini
from streamkeel.providers.base import Provider


class GeminiProvider(Provider):
    """A key in `x-goog-api-key`."""

    def vendor_url(self) -> str:
        return "https://generativelanguage.googleapis.com"

    def dialect(self, model: str) -> Dialect:
        return Gemini()

    def key_header(self, key: str) -> tuple[bytes, bytes]:
        return b"x-goog-api-key", key.encode()

    def origin(self, model: str) -> str:
        return "gemini"  # Google's signatures hold across a product's models
