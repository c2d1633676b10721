"""The names in a provider's own list of models that are nearest to a mistyped one."""

from contextlib import suppress
from difflib import get_close_matches

import httpx
import msgspec
import trio

from streamkeel.core.failure import Failure
from streamkeel.net.masking import Masks
from streamkeel.net.upstreams import Upstreams
from streamkeel.providers.base import Provider

_SECONDS = 10
_MOST_BYTES = 16 * 2**20
_SHOWN = 5
_PATHS = {  # by dialect
    "anthropic": "/v1/models?limit=1000",
    "gemini": "/v1beta/models?pageSize=1000",
    "openai": "/models",
    "responses": "/models",
}


class _Entry(msgspec.Struct):
    id: str = ""
    name: str | None = None


class _Listing(msgspec.Struct):
    data: list[_Entry] | None = None
    models: list[_Entry] | None = None


async def nearest_models(
    provider: Provider, model: str, upstreams: Upstreams
) -> list[str]:
    """None, if the provider gives no list, or lists this very model."""
    names = await _listed(provider, model, upstreams)
    if model in names:
        return []
    # People leave out a router's vendor, or Ollama's tag.
    holding = sorted((name for name in names if model.lower() in name.lower()), key=len)
    similar = get_close_matches(model, names, _SHOWN, cutoff=0.5)
    return list(dict.fromkeys([*holding, *similar] or names))[:_SHOWN]


async def _listed(provider: Provider, model: str, upstreams: Upstreams) -> list[str]:
    path = _PATHS.get(provider.dialect(model).name)
    if path is None or provider.settings.kind == "vertex":
        return []
    unreadable = (Failure, httpx.TransportError, msgspec.DecodeError, ValueError)
    with trio.move_on_after(_SECONDS), suppress(*unreadable, RecursionError):
        body = await _fetch(provider, path, upstreams)
        listing = msgspec.json.decode(body, type=_Listing)
        entries = listing.data or listing.models or []
        names = ((entry.id or entry.name or "")[:200] for entry in entries)
        masks = Masks(provider.secrets, label="[key]")
        return [masks.text(name.removeprefix("models/")) for name in names if name]
    return []


async def _fetch(provider: Provider, path: str, upstreams: Upstreams) -> bytes:
    access = await provider.lend(path)
    if path == _PATHS["anthropic"]:
        headers = {b"anthropic-version": b"2023-06-01", **dict(access.headers)}
        access = access._replace(headers=list(headers.items()))
    response = await upstreams.fetch(access, _SECONDS)
    body = bytearray()
    try:
        async for data in response.chunks:
            body += data
            if len(body) > _MOST_BYTES:
                break
    finally:
        await response.aclose()
    return bytes(body)
