"""A session of `requests`, an optional extra, for a login library that needs one."""

import ssl
from collections.abc import Mapping
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from streamkeel.net.trust import own_authorities
from streamkeel.platforms.authorities import system_context


def login_session(env: Mapping[str, str]) -> requests.Session:
    """It trusts the system's store wherever upstream requests do."""
    session = requests.Session()
    if own_authorities(env) is None and (context := system_context()):
        session.mount("https://", _ContextAdapter(context))
    return session


class _ContextAdapter(HTTPAdapter):
    """Makes each TLS connection with our context, through a proxy too."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, *args: Any, **named: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **named)
        return host, {**pool, "ssl_context": self._context}
