"""The models that a client may name."""

from contextlib import suppress

import msgspec

from streamkeel.core.failure import Failure
from streamkeel.net.upstreams import Upstreams
from streamkeel.protocols.relay import names
from streamkeel.protocols.sse import UNREADABLE
from streamkeel.providers.base import Provider
from streamkeel.routing.config import Config


async def offered_models(config: Config, upstreams: Upstreams) -> dict[str, str]:
    """By id. A far end that gets every model as it is named adds its own."""
    models = {model_id: route.match for model_id, route in config.offered.items()}
    for route in config.routes:
        provider = config.providers.get(route.targets[0].strip())
        if provider and route.match.strip() == "*" and provider.dialect("").is_gateway:
            return await _offered_by(provider, upstreams) | models
    return models


async def _offered_by(far_end: Provider, upstreams: Upstreams) -> dict[str, str]:
    """None, if it cannot say now: a list is only a help."""
    with suppress(Failure, *UNREADABLE):
        access = await far_end.lend(names.MODELS)
        response = await upstreams.fetch(access, names.DEAD_SECONDS)
        try:
            body = await response.read()
        finally:
            await response.aclose()
        if response.status == 200:
            return msgspec.json.decode(body, type=dict[str, str])
    return {}
