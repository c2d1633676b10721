"""The listener that near ends reach from other machines."""

import socket
import ssl
from collections.abc import Mapping

from streamkeel.config.keys import secret_path
from streamkeel.config.settings import RelaySettings, SettingsError


def load_certificate(
    context: ssl.SSLContext, relay: RelaySettings, env: Mapping[str, str]
) -> None:
    """If the files cannot be used, `context` keeps what it had."""
    certificate = secret_path(relay.certificate_file or "", env)
    private_key = secret_path(relay.private_key_file or "", env)
    for name, path in (("certificate", certificate), ("private_key", private_key)):
        try:
            path.open("rb").close()
        except OSError as error:
            problem = f"{path}: {error.strerror}"
            raise SettingsError(f"relay.{name}_file: {problem}") from None
    try:
        for each in (server_context(), context):
            each.load_cert_chain(certificate, private_key, password="")
    except ssl.SSLError:
        raise SettingsError(
            f"relay: {certificate} and {private_key} must be a certificate and its "
            "unencrypted key, in PEM form; `streamkeel pair --renew` makes them"
        ) from None


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0  # no near end resumes a session
    return context


def secured(listener: socket.socket, context: ssl.SSLContext) -> ssl.SSLSocket:
    """A connection's handshake is part of its first read, and has its deadline."""
    return context.wrap_socket(
        listener, server_side=True, do_handshake_on_connect=False
    )
