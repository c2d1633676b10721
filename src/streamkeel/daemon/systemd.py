"""systemd's two protocols for a daemon: sd_listen_fds(3) and sd_notify(3).

Without systemd, both do nothing.
"""

import logging
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.platforms.sockets import unix_datagram_socket

STOPPING = "STOPPING=1"
_FOR_THE_MAIN_PROCESS = ("LISTEN_FDS", "LISTEN_PID", "NOTIFY_SOCKET", "WATCHDOG_PID")
_FIRST_DESCRIPTOR = 3
_EXIT_SECONDS = 15  # after the drain, for the last bytes and the log
logger = logging.getLogger("streamkeel")


def inherited_listeners(env: Mapping[str, str]) -> list[socket.socket]:
    if env.get("LISTEN_PID") != str(os.getpid()):
        return []
    return [
        _listener(_FIRST_DESCRIPTOR + index)
        for index in range(_number(env, "LISTEN_FDS"))
    ]


def _listener(descriptor: int) -> socket.socket:
    try:
        listener = socket.socket(fileno=descriptor)
        if listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            listener.set_inheritable(False)
            return listener
    except OSError:
        pass
    raise SettingsError(
        f"descriptor {descriptor} from systemd is not a listening socket; "
        "use ListenStream= with Accept=no"
    )


def for_a_worker(env: Mapping[str, str]) -> dict[str, str]:
    """Its master gives it the sockets, and passes on what it has to tell."""
    return {name: env[name] for name in env if name not in _FOR_THE_MAIN_PROCESS}


def _number(env: Mapping[str, str], name: str) -> int:
    text = env.get(name, "")
    if not text.isdecimal():
        return 0
    return int(text)


def _notify_address(env: Mapping[str, str]) -> str:
    address = env.get("NOTIFY_SOCKET", "")
    if address.startswith("@"):  # in Linux's abstract namespace
        return "\0" + address[1:]
    return address


def _watchdog_seconds(env: Mapping[str, str]) -> float:
    """Zero if no watchdog watches this process."""
    if env.get("WATCHDOG_PID") not in (None, str(os.getpid())):
        return 0
    return _number(env, "WATCHDOG_USEC") / 1e6


class _Manager:
    """systemd's socket. Opened early, so that it works when descriptors run out."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._address = _notify_address(env)
        self._socket: socket.socket | None = None
        if self._address:
            self._socket = unix_datagram_socket()

    def send(self, lines: Sequence[str]) -> None:
        if self._socket is None:
            return
        try:
            self._socket.sendto("\n".join(lines).encode(), self._address)
        except OSError as error:
            logger.warning("cannot tell systemd %s: %s", lines[0], error.strerror)


class Notifier:
    """Tells systemd what state the daemon is in, and that it is still alive.

    systemd listens only to the process that it started, so a worker needs a `send`
    that leads there.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        send: Callable[[Sequence[str]], None] | None = None,
    ) -> None:
        self.send = send or _Manager(env).send
        self._watchdog_seconds = _watchdog_seconds(env)

    def ready(self, status: str) -> None:
        self.send(["READY=1", f"STATUS={status}"])

    def reloading(self) -> None:
        self.send(["RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}"])

    def stopping(self, drain: float) -> None:
        """Asks for time to drain, so TimeoutStopSec need not follow our settings."""
        microseconds = int((drain + _EXIT_SECONDS) * 1e6)
        self.send([STOPPING, f"EXTEND_TIMEOUT_USEC={microseconds}"])

    async def feed_watchdog(self) -> None:
        """From the event loop, so that a stuck loop is what systemd notices."""
        while self._watchdog_seconds:
            self.send(["WATCHDOG=1"])
            await trio.sleep(self._watchdog_seconds / 3)
