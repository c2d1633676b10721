"""A route is a client's protocol, and the dialect of the upstream that it is led to."""

from typing import NamedTuple

from .protocols import PROTOCOLS

GEMINI, CLAUDE, GPT = "gemini-2.5-pro", "claude-sonnet-4-5", "gpt-4.1"


class Dialect(NamedTuple):
    model: str
    # Each of OpenAI's has its own, so that a gateway cannot take the other unnoticed.
    base_path: str = ""


DIALECTS = {
    "gemini": Dialect(GEMINI),
    "anthropic": Dialect(CLAUDE),
    "openai": Dialect(GPT, "/chat/v1"),
    "responses": Dialect("gpt-5", "/responses/v1"),
}


class Route(NamedTuple):
    protocol: str
    dialect: str

    @property
    def name(self) -> str:
        """Claude Code's protocol goes without saying."""
        if self.protocol == "messages":
            return self.dialect
        return f"{self.protocol}:{self.dialect}"


_EVERY_ROUTE = [Route(each, dialect) for each in PROTOCOLS for dialect in DIALECTS]
ROUTES = {route.name: route for route in _EVERY_ROUTE}
