"""The system's own store of certificate authorities."""

import ssl
import sys
import time
from typing import Any


def system_context() -> ssl.SSLContext | None:
    """One that trusts the store of Windows or macOS. None on any other system.

    That is where an employer installs the authority of its proxy.
    """
    if sys.platform == "win32":
        import certifi

        # Not truststore, which under Wine accepts any issuer that it cannot find.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # Windows fetches a public root only when its own TLS first needs it.
        context.load_verify_locations(certifi.where())
        _load_windows_store(context, "ROOT", holds_roots=True)
        _load_windows_store(context, "CA", holds_roots=False)
        return context
    elif sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        return None


def _load_windows_store(
    context: ssl.SSLContext, name: str, *, holds_roots: bool
) -> None:
    """Not `load_default_certs`, for which one odd certificate can spoil all others."""
    if sys.platform == "win32":
        try:
            entries = ssl.enum_certificates(name)
        except PermissionError:  # as in a sandbox
            return
        for certificate, _, uses in entries:
            if uses is True or ssl.Purpose.SERVER_AUTH.oid in (uses or ()):
                if _is_usable(certificate, may_be_root=holds_roots):
                    context.load_verify_locations(cadata=certificate)


def _is_usable(certificate: bytes, *, may_be_root: bool) -> bool:
    """Whether OpenSSL would make of it what Windows does.

    It would prefer an expired one to the renewed one that a server sends, and trust a
    root that is only filed among the intermediates.
    """
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        trial.load_verify_locations(cadata=certificate)
        authorities: list[Any] = trial.get_ca_certs()
        if not authorities:  # a server's own certificate
            return may_be_root
        [fields] = authorities
        has_expired = ssl.cert_time_to_seconds(fields["notAfter"]) < time.time()
    except (ssl.SSLError, ValueError):
        return False
    is_root = fields.get("issuer") == fields.get("subject")
    return not has_expired and (may_be_root or not is_root)
