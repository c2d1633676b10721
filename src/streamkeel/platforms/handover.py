"""Handing sockets and signals to another process, which Windows cannot do our way."""

import signal
import socket
import sys
from collections.abc import Iterable, Sequence

_READ_BYTES = 65_536
_MOST_DESCRIPTORS = 253  # that Linux takes in one message


def send(sock: socket.socket, data: bytes, descriptors: Sequence[int]) -> None:
    if sys.platform != "win32" and descriptors:
        socket.send_fds(sock, [data], descriptors)
    else:
        sock.send(data)


def receive(sock: socket.socket) -> tuple[bytes, list[int]]:
    """The data, and the descriptors that came with it."""
    if sys.platform == "win32":
        return sock.recv(_READ_BYTES), []
    else:
        data, descriptors, _, _ = socket.recv_fds(sock, _READ_BYTES, _MOST_DESCRIPTORS)
        return data, descriptors


def block_signals(numbers: Iterable[int]) -> None:
    """In this thread, and in the processes that it starts meanwhile."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)


def unblock_signals(numbers: Iterable[int]) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


def keep_exit_codes() -> None:
    """Our parent may have had SIGCHLD ignored, and then every child's reads as 0."""
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
