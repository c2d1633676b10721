"""What each agent needs of a gateway, beyond its protocol."""

from streamkeel.clients import opencode
from streamkeel.core.client import Client
from streamkeel.core.failure import Headers

_BY_USER_AGENT = {opencode.USER_AGENT: opencode.OPENCODE}


def client_of(headers: Headers, usual: Client) -> Client:
    """One that we do not know is treated as its protocol's `usual` client."""
    agent = dict(headers).get(b"user-agent", b"").lower()
    for opening, client in _BY_USER_AGENT.items():
        if agent.startswith(opening):
            return client
    return usual
