"""Who may call.

A web page in the user's browser can reach loopback too, so that alone is no proof.
"""

import hmac
from functools import lru_cache
from urllib.parse import parse_qsl, urlsplit

from streamkeel.config.keys import GATEWAY_KEY_HEADER
from streamkeel.core.failure import HttpError
from streamkeel.net.connection import Connection
from streamkeel.net.proxies import is_loopback

# A browser cannot set headers on a WebSocket, so the status page offers its key, in
# hex, as a subprotocol.
KEY_SUBPROTOCOL = b"key."
_KEY_HEADERS = (b"x-api-key", b"authorization", b"x-goog-api-key", GATEWAY_KEY_HEADER)

_OTHER_SITE = "streamkeel: requests from another site's web page are refused"
_OTHER_HOST = (
    "streamkeel: without client_key_env, the Host must be localhost or a loopback "
    "address"
)
_WRONG_KEY = (
    "streamkeel: this gateway's key is missing or wrong; send it as x-api-key, "
    "x-goog-api-key or a Bearer token"
)


def check_origin(client: Connection, key: str | None) -> None:
    host_header = client.header(b"host") or b"localhost"
    host = host_header.decode("latin-1").lower()
    if _is_another_site(client.header(b"origin"), host):
        raise HttpError(403, _OTHER_SITE)
    # A page can make its own name resolve to loopback. It cannot know the key.
    if key is None and not _names_loopback(host):
        raise HttpError(403, _OTHER_HOST)


def check_key(client: Connection, key: str | None) -> None:
    if key is None:
        return
    wanted = key.encode()
    for name, value in client.headers:
        if _carries_key(name, value, wanted):
            return
    for parameter, text in parse_qsl(client.query.removeprefix("?")):
        # Google's clients may put it there. No frontend keeps this parameter.
        if parameter == "key" and hmac.compare_digest(text.encode(), wanted):
            return
    raise HttpError(401, _WRONG_KEY)


def _carries_key(name: bytes, value: bytes, key: bytes) -> bool:
    if name in _KEY_HEADERS:
        _scheme, _, token = value.rpartition(b" ")
        return hmac.compare_digest(token, key)
    if name == b"sec-websocket-protocol":
        wanted = KEY_SUBPROTOCOL + key.hex().encode()
        offers = value.split(b",")
        return any(hmac.compare_digest(offer.strip(), wanted) for offer in offers)
    return False


def _is_another_site(origin: bytes | None, host: str) -> bool:
    if origin is None:
        return False
    site = origin.decode("latin-1").lower()
    return site not in (f"http://{host}", f"https://{host}")


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname
    except ValueError:
        return False
    return name is not None and is_loopback(name)
