"""The system's own store of certificate authorities."""

import ssl
import sys


def system_context() -> ssl.SSLContext | None:
    """One that leaves the verdict to Windows or macOS. None on any other system.

    That is where an employer installs the authority of its proxy.
    """
    if sys.platform == "win32" or sys.platform == "darwin":
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        return None
