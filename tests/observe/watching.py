"""A gateway on a real port, with its status page open in a browser."""

from contextlib import asynccontextmanager

import trio

from streamkeel.lab.rig import open_rig
from streamkeel.server.listen import accept_forever, bind, url_of


@asynccontextmanager
async def serving(gateway, address="127.0.0.1:0"):
    with bind(address) as listener:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(accept_forever, listener, gateway.handle, nursery)
            yield url_of(listener)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def watching(tab, config, script, **screen):
    async with open_rig(config, script) as rig, serving(rig.gateway) as url:
        await tab.visit(url, **screen)
        await tab.until("/Connected|Key needed/.test(document.body.innerText)")
        yield rig
