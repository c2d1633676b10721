"""Servers and a client on real loopback sockets, for `demo` and `replay --serve`."""

import argparse
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import urlsplit

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.core.failure import Json
from streamkeel.lab import client
from streamkeel.net.dialing import dial_tcp
from streamkeel.net.upstreams import Upstreams
from streamkeel.platforms import signals
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import accept_forever, bind, url_of


def port_number(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Take the errors that the command line reports out of a nursery's groups."""
    try:
        yield
    except* (SettingsError, BrokenPipeError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


def run_until_stopped(serve: Callable[[], Awaitable[None]]) -> int:
    """Ctrl-C and SIGTERM are how a server is meant to end, so they give status 0."""

    async def run() -> None:
        with trio.open_signal_receiver(*signals.STOP) as received:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve)
                await anext(received)
                nursery.cancel_scope.cancel()

    trio.run(run)
    return 0


@asynccontextmanager
async def listening(
    handle: Callable[[socket.socket], Awaitable[None]], port: int = 0
) -> AsyncIterator[str]:
    """Serve connections at the URL that this yields, until the block ends."""
    with bind(f"127.0.0.1:{port}") as listener:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(accept_forever, listener, handle, nursery)
            yield url_of(listener)
            nursery.cancel_scope.cancel()


@asynccontextmanager
async def gateway_at(config: Config, port: int = 0) -> AsyncIterator[str]:
    """A fresh gateway with no environment, so no proxy can lead it off this machine."""
    gateway = Gateway(config, Upstreams({}))
    try:
        async with (
            listening(gateway.handle, port) as url,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(gateway.tend)
            yield url
            nursery.cancel_scope.cancel()
    finally:
        await gateway.upstreams.close_idle()


async def dial(url: str) -> socket.socket:
    return await dial_tcp("127.0.0.1", urlsplit(url).port or 80)


async def ask(url: str, body: Json, patience: float) -> client.Seen:
    """What the client saw until the reply ended, or `patience` seconds had passed."""
    seen = client.Seen(end_time=patience)
    with trio.move_on_after(patience):
        sock = await dial(url)
        await client.exchange(sock, client.request_bytes(body), seen)
    return seen
