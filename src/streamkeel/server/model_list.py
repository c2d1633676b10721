"""The models that a client may name."""

from contextlib import suppress

import msgspec

from streamkeel.core.failure import Failure, Headers
from streamkeel.net.upstreams import Upstreams
from streamkeel.protocols.relay import names
from streamkeel.protocols.sse import UNREADABLE
from streamkeel.providers.base import Provider
from streamkeel.routing.config import Config


async def offered_models(
    config: Config, upstreams: Upstreams, headers: Headers
) -> dict[str, str]:
    """By id. A far end that gets every model as it is named adds its own."""
    models = {model_id: route.match for model_id, route in config.offered.items()}
    for route in config.routes:
        provider = config.providers.get(route.targets[0].strip())
        if provider and route.match.strip() == "*" and provider.dialect("").is_gateway:
            # Or two gateways that name each other would ask for ever.
            via = [header for header in headers if header[0] == b"via"]
            return await _offered_by(provider, upstreams, via) | models
    return models


async def _offered_by(
    far_end: Provider, upstreams: Upstreams, via: Headers
) -> dict[str, str]:
    """None, if it cannot say now: a list is only a help."""
    with suppress(Failure, *UNREADABLE):
        for lender in [*map(far_end.holding, far_end.pool.keys)] or [far_end]:
            access = await lender.lend(names.MODELS)
            access = access._replace(headers=[*access.headers, *via])
            response = await upstreams.fetch(access, names.DEAD_SECONDS)
            try:
                body = await response.read()
            finally:
                await response.aclose()
            if response.status == 200:
                return msgspec.json.decode(body, type=dict[str, str])
            if response.status != 401:
                break
    return {}
