"""Listening sockets and the accept loop."""

import errno
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import trio

from streamkeel.config.settings import SettingsError, split_address
from streamkeel.platforms.sockets import is_tcp

BACKLOG = 65_535  # the kernel lowers it to its own limit
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_PAUSE_SECONDS = 0.1  # until requests end and free some
logger = logging.getLogger("streamkeel")


def family_of(host: str) -> socket.AddressFamily:
    if ":" in host:
        return socket.AF_INET6
    return socket.AF_INET


def bind(address: str) -> socket.socket:
    host, port = split_address(address)
    family = family_of(host)
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        message = error.strerror or str(error)
        reason, _, _ = message.partition(" (while")  # the rest repeats the address
        raise SettingsError(f"cannot listen on {address}: {reason}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if family_of(host) == socket.AF_INET6:
        host = f"[{host}]"
    scheme = "https" if isinstance(listener, ssl.SSLSocket) else "http"
    return f"{scheme}://{host}:{port}"


def host_of(listener: socket.socket) -> str | None:
    """None for a Unix socket."""
    if is_tcp(listener):
        return str(listener.getsockname()[0])
    return None


def accept_queued(listener: socket.socket) -> Iterator[socket.socket]:
    """The connections that are waiting now."""
    listener.setblocking(False)
    with suppress(OSError):
        while True:
            yield listener.accept()[0]


async def accept_forever(
    listener: socket.socket,
    handle: Callable[[socket.socket], Awaitable[None]],
    handlers: trio.Nursery,
) -> None:
    """Handlers have their own nursery, so accepting can stop while they finish."""
    listener.setblocking(False)
    if is_tcp(listener):
        # Accepted sockets inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    starved = False
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            while True:
                handlers.start_soon(handle, listener.accept()[0])
                starved = False
        except OSError as error:
            if error.errno not in _OUT_OF_RESOURCES:
                continue  # most often just the end of the queue
            if not starved:
                logger.error("cannot accept connections for now: %s", error.strerror)
            starved = True
            await trio.sleep(_PAUSE_SECONDS)
