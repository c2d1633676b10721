"""A daemon's listening sockets: from systemd, from an earlier process, or new."""

import socket
from collections.abc import Iterable
from typing import NamedTuple

from streamkeel.config.settings import SettingsError, split_address
from streamkeel.server.listen import bind, host_of

FROM_SYSTEMD = "systemd"


class Listener(NamedTuple):
    name: str  # by which a later process, of any release, knows that it wants this one
    socket: socket.socket


def adopt(descriptors: Iterable[tuple[str, int]]) -> list[Listener]:
    listeners = []
    for name, descriptor in descriptors:
        sock = socket.socket(fileno=descriptor)
        sock.set_inheritable(False)
        # The mode is shared with the process that is accepting. Unless Python knows
        # it, wrapping the socket in TLS would make that one's next accept() block.
        sock.setblocking(False)
        listeners.append(Listener(name, sock))
    return listeners


class Inheritance:
    """The listeners that a process was started with, for it to take what it wants."""

    def __init__(self, listeners: Iterable[Listener]) -> None:
        self._left = list(listeners)

    def take_all(self, name: str) -> list[Listener]:
        taken = [listener for listener in self._left if listener.name == name]
        self._left = [listener for listener in self._left if listener.name != name]
        return taken

    def take_or_bind(self, setting: str, address: str) -> Listener:
        name = f"{setting} {address}"
        for listener in self.take_all(name):
            return listener
        try:
            return Listener(name, bind(address))
        except SettingsError as error:
            if self._holds_port_of(address):
                advice = "the gateway has that port itself, so this needs a restart"
                raise SettingsError(f"{error}; {advice}") from None
            raise

    def close_the_rest(self) -> None:
        while self._left:
            self._left.pop().socket.close()

    def _holds_port_of(self, address: str) -> bool:
        _, port = split_address(address)
        sockets = [sock for _, sock in self._left if host_of(sock)]
        return any(sock.getsockname()[1] == port for sock in sockets)
