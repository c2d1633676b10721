"""Socket families, options and errors."""

import errno
import os
import socket
import struct
import sys
from contextlib import suppress

# Probes keep a NAT's entry alive while a model is silent, and find a dead peer within
# a minute. Each system has only some of these names.
_KEEPALIVE_OPTIONS = {
    "TCP_KEEPIDLE": 20,
    "TCP_KEEPALIVE": 20,
    "TCP_KEEPINTVL": 10,
    "TCP_KEEPCNT": 4,
}
_UNACKNOWLEDGED_SECONDS = 60  # no probe is sent while data is unacknowledged
# Python has no name for these two. Each takes seconds.
_TCP_MAXRT = 5  # Windows
_TCP_RXT_CONNDROPTIME = 0x80  # macOS
_WINSOCK_BASE = 10_000
_LOWERED = (9, 13, 14, 22, 24)  # EBADF, EACCES, EFAULT, EINVAL and EMFILE
# How long a `local_pair` may take to deliver, and so a mock clock must wait to jump.
PAIR_SECONDS = 0.01 if sys.platform == "win32" else 0


def local_pair() -> tuple[socket.socket, socket.socket]:
    """On Windows it is a TCP connection, which would hold small writes back."""
    pair = socket.socketpair()
    for sock in filter(is_tcp, pair):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


def is_tcp(sock: socket.socket) -> bool:
    """Any other of ours is a Unix socket."""
    return sock.family in (socket.AF_INET, socket.AF_INET6)


def unix_datagram_socket() -> socket.socket:
    """One that never blocks."""
    if sys.platform == "win32":
        raise OSError(errno.EAFNOSUPPORT, "Windows has no Unix datagram sockets")
    else:
        sock = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        sock.setblocking(False)
        return sock


def keep_alive(sock: socket.socket) -> None:
    """As far as the system can. macOS refuses every option once the peer has reset."""
    _try_option(sock, socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE_OPTIONS.items():
        if hasattr(socket, name):
            _try_option(sock, socket.IPPROTO_TCP, getattr(socket, name), value)
    expect_acknowledgements(sock, _UNACKNOWLEDGED_SECONDS)


def expect_acknowledgements(sock: socket.socket, seconds: int) -> None:
    """The system then gives up a link that takes none of our data for so long."""
    if sys.platform == "win32":
        _try_option(sock, socket.IPPROTO_TCP, _TCP_MAXRT, seconds)
    elif sys.platform == "darwin":
        _try_option(sock, socket.IPPROTO_TCP, _TCP_RXT_CONNDROPTIME, seconds)
    elif hasattr(socket, "TCP_USER_TIMEOUT"):
        _try_option(sock, socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, seconds * 1000)


def reset_on_close(sock: socket.socket) -> None:
    layout = "HH" if sys.platform == "win32" else "ii"  # of struct linger
    _try_option(sock, socket.SOL_SOCKET, socket.SO_LINGER, struct.pack(layout, 1, 0))


def words_for(code: int) -> str:
    """What a socket's error number means."""
    if sys.platform == "win32":
        import ctypes

        # Python lowers a few, such as a firewall's refusal, to C's own numbers.
        if code in _LOWERED:
            code += _WINSOCK_BASE
        return ctypes.FormatError(code).strip().rstrip(".")
    else:
        return os.strerror(code)


def _try_option(sock: socket.socket, level: int, name: int, value: int | bytes) -> None:
    with suppress(OSError):
        sock.setsockopt(level, name, value)
