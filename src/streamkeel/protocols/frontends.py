"""The protocols that clients may speak to us."""

from streamkeel.core.failure import Headers
from streamkeel.core.frontend import Frontend
from streamkeel.protocols.anthropic.frontend import MESSAGES
from streamkeel.protocols.gemini.frontend import GEMINI
from streamkeel.protocols.openai.frontend import CHAT
from streamkeel.protocols.responses.frontend import RESPONSES

# Where two share a path, the first that owns the request gets it.
FRONTENDS: tuple[Frontend, ...] = (RESPONSES, CHAT, GEMINI, MESSAGES)


def frontend_of(path: str, headers: Headers) -> Frontend:
    """For a path that nobody owns, errors take the shape of the Messages API's."""
    for frontend in FRONTENDS:
        if frontend.owns(path, headers):
            return frontend
    return MESSAGES
