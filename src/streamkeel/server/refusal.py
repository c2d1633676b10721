"""Turning a request away."""

from contextlib import suppress

from streamkeel.core.failure import HttpError
from streamkeel.net.connection import Connection
from streamkeel.server.frontends import frontend_for


def refuse(client: Connection, error: HttpError) -> None:
    body, headers = frontend_for(client).word(error)
    client.respond(error.status, body, headers)


def apologize(client: Connection, status: int, problem: str) -> None:
    """For a fault of the gateway's own, if the client can still be told."""
    if not client.responded:
        with suppress(OSError):
            refuse(client, HttpError(status, f"streamkeel: {problem}", retry_after=1))
