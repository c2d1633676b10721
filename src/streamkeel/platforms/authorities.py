"""The system's own store of certificate authorities."""

import ssl
import sys


def system_context() -> ssl.SSLContext | None:
    """One that trusts the store of Windows or macOS. None on any other system.

    That is where an employer installs the authority of its proxy.
    """
    if sys.platform == "win32":
        import certifi

        # Not truststore, which under Wine accepts any issuer that it cannot find.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        # Windows fetches a public root only when its own TLS first needs it.
        context.load_verify_locations(certifi.where())
        return context
    elif sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        return None
