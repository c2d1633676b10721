"""Not built yet."""

from streamkeel.core.failure import Headers
from streamkeel.core.frontend import Frontend
from streamkeel.protocols.anthropic.frontend import MessagesFrontend


class GeminiFrontend(MessagesFrontend):
    name = "gemini"

    def owns(self, path: str, headers: Headers) -> bool:
        return False


GEMINI: Frontend = GeminiFrontend()
