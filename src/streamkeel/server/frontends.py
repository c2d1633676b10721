"""The frontend of a request, be it a client's or a near end's."""

from streamkeel.core.frontend import Frontend
from streamkeel.net.connection import Connection
from streamkeel.protocols.frontends import frontend_of
from streamkeel.protocols.relay.frontend import RELAY


def frontend_for(client: Connection) -> Frontend:
    if RELAY.owns(client.path, client.headers):
        return RELAY
    return frontend_of(client.path, client.headers)
