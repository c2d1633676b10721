"""A `base_url` as people paste it, from a portal or another gateway's settings."""

import re
from urllib.parse import urlsplit

from streamkeel.config.presets import PRESETS

_OPENAIS = r"/chat/completions|(?<=/v1)/responses"
_CLAUDES = r"/v1/messages"
# What the gateway adds itself, by kind.
_ENDPOINTS = {
    "anthropic": _CLAUDES,
    "gemini": r"/v1beta/models",
    "openai": _OPENAIS,
    "openai-responses": _OPENAIS,
}
_OF_A_CLOUD = (
    r"(/openai(/v1|/deployments/[^/]+)?(/chat/completions|/responses)?"
    r"|/anthropic(/v1(/messages)?)?)"
)
# Azure's portal gives one for its older paths, and those under /v1 reject it.
_DATED_VERSION = re.compile(r"api-version=\d{4}-\d\d-\d\d(-preview)?")
_LOCAL_SERVERS = ("ollama", "lmstudio")


def base_of(kind: str, pasted: str) -> str:
    """The address to which an endpoint's path is added. A cloud's is its root."""
    address, _, query = pasted.strip().partition("?")
    address = address.rstrip("/")
    path = urlsplit(address).path
    host = address.removesuffix(path)
    if endpoint := _endpoint_of(kind):
        path = re.sub(f"(?:{endpoint})$", "", path)
    if kind in _LOCAL_SERVERS and not path:
        path = "/v1"
    if kind == "azure":
        query = "&".join(p for p in query.split("&") if not _DATED_VERSION.fullmatch(p))
    return f"{host}{path}?{query}" if query else host + path


def _endpoint_of(kind: str) -> str | None:
    if PRESETS[kind].claude_url:
        return _OF_A_CLOUD
    if PRESETS[kind].url:
        return _OPENAIS
    return _ENDPOINTS.get(kind)
