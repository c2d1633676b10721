"""The certificate authorities that we trust, for upstreams, proxies and logins."""

import hashlib
import os
import ssl
from collections.abc import Mapping
from functools import cache

import httpx

from streamkeel.core.failure import Cause, Failure
from streamkeel.platforms.authorities import system_context

_FILE = "SSL_CERT_FILE"
_DIRECTORY = "SSL_CERT_DIR"


def own_authorities(env: Mapping[str, str]) -> tuple[str, str] | None:
    """The variable that names authorities in place of the usual ones, and its path."""
    for variable in (_FILE, _DIRECTORY):
        # As for OpenSSL itself, the process's own environment always counts.
        if path := env.get(variable, os.environ.get(variable)):
            return variable, path
    return None


def tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Raises a lasting `Failure` if the authorities cannot be read."""
    own = own_authorities(env)
    if own is None:
        return system_context() or httpx.create_ssl_context(trust_env=False)
    variable, path = own
    try:
        if variable == _FILE:
            return ssl.create_default_context(cafile=path)
        _check_directories(path)
        return ssl.create_default_context(capath=path)
    except ssl.SSLError:
        problem = "holds no certificate in PEM form"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    raise Failure(Cause.CERTIFICATE, f"{variable} ({path}) {problem}")


@cache
def pinning_context() -> ssl.SSLContext:
    """It asks no authority, so `check_pin` must come before the first byte is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def check_pin(certificate: bytes | None, pin: bytes) -> None:
    if hashlib.sha256(certificate or b"").digest() != pin:
        raise Failure(
            Cause.CERTIFICATE,
            "it is not the one that certificate_sha256 names; if the far end has a new "
            "one, copy what `streamkeel pair` prints there",
        )


def _check_directories(paths: str) -> None:
    """OpenSSL takes a list of them, and passes over in silence any it cannot read."""
    *others, last = paths.split(os.pathsep)
    if not any(os.path.isdir(path) for path in others):
        os.scandir(last).close()
