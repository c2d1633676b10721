"""Which user is at the other end of a local connection, as Linux knows it.

On any other system no caller is known, and none is taken for our own user.
"""

import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

from streamkeel.platforms.sockets import is_tcp

CAN_BE_KNOWN = sys.platform == "linux"
_EVERY_UID = ["0", "0", "4294967295"]  # the uid_map outside any user namespace
_USUAL_OVERFLOW_UID = 65534

# See sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_STATES = 0xFFFF_FFFF
_NO_COOKIE = b"\xff" * 8
_LOOPBACK_INTERFACE = 1
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, sender
_QUESTION = struct.Struct("=BB2xI4s16s16sI8s")  # inet_diag_req_v2
_ANSWER = struct.Struct("=4x4s56xII")  # of inet_diag_msg: ports, uid, inode
_PORTS = struct.Struct("!HH")
_CREDENTIALS = struct.Struct("=iII")  # pid, uid, gid


class Peers:
    """Asks the kernel who owns the socket at the far end of a connection.

    A question names both addresses and both ports, so it is one hash look-up however
    many connections are open, and the answer is there when `send` returns.
    """

    def __init__(self) -> None:
        # Opened now, so that callers are still known when descriptors run out.
        self._kernel = _open_sock_diag()
        self._sequence = 0

    def uid_of(self, connection: socket.socket) -> int | None:
        """None if the peer has closed, is not local, or the system will not say."""
        try:
            if is_tcp(connection):
                return self._tcp_uid(connection)
            return _unix_uid(connection)
        except OSError:
            return None

    def close(self) -> None:
        if self._kernel is not None:
            self._kernel.close()

    def _tcp_uid(self, connection: socket.socket) -> int | None:
        family = connection.family
        their_host, their_port = connection.getpeername()[:2]
        our_host, our_port = connection.getsockname()[:2]
        ports = _PORTS.pack(their_port, our_port)
        question = _QUESTION.pack(
            family,
            socket.IPPROTO_TCP,
            _ALL_STATES,
            ports,
            socket.inet_pton(family, their_host),  # the kernel unmaps ::ffff:a.b.c.d
            socket.inet_pton(family, our_host),
            _LOOPBACK_INTERFACE,
            _NO_COOKIE,
        )
        answer = self._ask(question)
        if answer is None:
            return None
        found_ports, uid, inode = _ANSWER.unpack_from(answer)
        if found_ports != ports:  # for want of a connection, it found a listener
            return None
        if inode == 0:  # no process holds it any more, and its uid may read as root's
            return None
        return int(uid)

    def _ask(self, question: bytes) -> bytes | None:
        if self._kernel is None:
            return None
        self._sequence = (self._sequence + 1) % 2**32
        length = _HEADER.size + len(question)
        header = _HEADER.pack(
            length,
            _SOCK_DIAG_BY_FAMILY,
            _NLM_F_REQUEST,
            self._sequence,
            0,
        )
        self._kernel.send(header + question)
        while True:  # until the answer, or BlockingIOError
            message = self._kernel.recv(8192)
            _, kind, _, sequence, _ = _HEADER.unpack_from(message)
            if sequence == self._sequence:
                break
        if kind != _SOCK_DIAG_BY_FAMILY:  # an error: there is no such socket
            return None
        return message[_HEADER.size :]


def is_ours(uid: int | None) -> bool:
    if sys.platform == "linux":
        return uid == os.geteuid()
    else:
        return False


def strangers_have_our_uid() -> bool:
    """The kernel reports each user whom our namespace does not map under one uid."""
    try:
        overflow_uid = int(Path("/proc/sys/kernel/overflowuid").read_text())
    except OSError:
        overflow_uid = _USUAL_OVERFLOW_UID
    if not is_ours(overflow_uid):
        return False
    try:
        return Path("/proc/self/uid_map").read_text().split() != _EVERY_UID
    except OSError:
        return True


def _open_sock_diag() -> socket.socket | None:
    if sys.platform == "linux":
        with suppress(OSError):
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            kernel = socket.socket(socket.AF_NETLINK, kind, _NETLINK_SOCK_DIAG)
            kernel.connect((0, 0))  # from now on, no process can send to it
            return kernel
    return None


def _unix_uid(connection: socket.socket) -> int | None:
    if sys.platform != "linux":
        return None
    option = socket.SO_PEERCRED
    credentials = connection.getsockopt(socket.SOL_SOCKET, option, _CREDENTIALS.size)
    _, uid, _ = _CREDENTIALS.unpack(credentials)
    return int(uid)
