"""streamkeel's frame with no work in it: `python -m tools.bench.skeleton PORT URL`.

It has what the design fixes: h11 toward the client, our httpx transport, a nursery with
three tasks, and a close after each reply. It passes bytes on unread, with no check,
log, ledger or beat. So it shows how much of a limit is spent before any work is done.
"""

import socket
import sys
from contextlib import suppress
from functools import partial

import trio

from rig.children import HOST
from streamkeel.core.dialect import Outbound
from streamkeel.core.prompt import EVENT_STREAM
from streamkeel.core.target import Access
from streamkeel.daemon import memory
from streamkeel.net.connection import Connection
from streamkeel.net.response import Response
from streamkeel.net.upstreams import Upstreams
from streamkeel.platforms.resources import raise_file_limit
from streamkeel.runtime.alarm import Alarm
from streamkeel.server.listen import accept_forever, bind

NEVER_SECONDS = 3600


async def _stand_by(alarm: Alarm, wait) -> None:
    if not alarm.dismissed:
        with alarm.at(trio.current_time() + NEVER_SECONDS):
            await wait()


async def _pass_on(client: Connection, response: Response, start_ticker) -> None:
    client.start_stream([(b"content-type", EVENT_STREAM)])
    async for data in response.chunks:
        client.stream(data, last=response.has_arrived())
        if response.has_arrived():
            break
        if start_ticker:
            start_ticker()
            start_ticker = None
    else:
        client.stream(b"", last=True)
    response.ended()
    await response.aclose()


async def _answer(client: Connection, upstreams: Upstreams, url: str) -> None:
    outbound = Outbound("", {}, source=await client.read_body(lambda size: None))
    ticker, watchdog = Alarm(), Alarm()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_stand_by, watchdog, client.wait_for_hangup)
        response = await upstreams.send(
            Access(url, url + client.path, [], []), outbound
        )
        tick = partial(nursery.start_soon, _stand_by, ticker, trio.sleep_forever)
        await _pass_on(client, response, tick)
        ticker.dismiss()
        watchdog.dismiss()


async def _handle(upstreams: Upstreams, url: str, sock: socket.socket) -> None:
    client = Connection(sock)
    with suppress(OSError):
        await client.read_head()
        if client.method == "GET":
            client.respond(200, b"{}", [])
        else:
            await _answer(client, upstreams, url)
    await client.close()


async def serve(port: str, url: str) -> None:
    raise_file_limit()
    memory.collect_less_often()
    memory.reuse_large_blocks()
    handle = partial(_handle, Upstreams({}), url)
    async with trio.open_nursery() as handlers:
        await accept_forever(bind(f"{HOST}:{port}"), handle, handlers)


if __name__ == "__main__":
    trio.run(serve, *sys.argv[1:])
