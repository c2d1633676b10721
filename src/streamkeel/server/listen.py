"""Listening sockets and the accept loop."""

import errno
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator

import trio

from streamkeel.config.settings import SettingsError, split_address
from streamkeel.platforms.sockets import is_tcp

BACKLOG = 65_535  # the kernel lowers it to its own limit
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_PAUSE_SECONDS = 0.1
logger = logging.getLogger("streamkeel")

Handle = Callable[[socket.socket], Awaitable[None]]


class _Starved(Exception):
    """The system has no descriptor or memory left for a connection."""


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


def _accept_queued(listener: socket.socket) -> Iterator[socket.socket]:
    """The connections that are waiting now."""
    listener.setblocking(False)
    for _ in range(BACKLOG):
        try:
            yield listener.accept()[0]
        except BlockingIOError:
            return
        except OSError as error:  # any other is of one connection, such as its reset
            if error.errno in _OUT_OF_RESOURCES:
                raise _Starved(error.strerror) from None


async def accept_all_queued(
    listener: socket.socket, handle: Handle, handlers: trio.Nursery
) -> None:
    """Waits only if it is starved, until requests end and free what it lacks."""
    was_starved = False
    while True:
        try:
            for sock in _accept_queued(listener):
                handlers.start_soon(handle, sock)
                was_starved = False
            return
        except _Starved as lack:
            if not await _has_queue(listener):
                return
            if not was_starved:
                logger.error("cannot accept connections for now: %s", lack)
            was_starved = True
        await trio.sleep(_PAUSE_SECONDS)


async def _has_queue(listener: socket.socket) -> bool:
    """Linux complains of a lack of descriptors even if nobody waits."""
    with trio.move_on_after(_PAUSE_SECONDS):
        await trio.lowlevel.wait_readable(listener)
        return True
    return False


async def accept_forever(
    listener: socket.socket, handle: Handle, handlers: trio.Nursery
) -> None:
    """Handlers have their own nursery, so accepting can stop while they finish."""
    if is_tcp(listener):
        # Accepted sockets inherit it.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        await trio.lowlevel.wait_readable(listener)
        await accept_all_queued(listener, handle, handlers)
