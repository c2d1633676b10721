"""A TCP relay that resets one connection after a set number of response bytes."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamkeel.platforms.sockets import reset_on_close


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = upstream_port
        self.port = self.server_address[1]
        self.arm(None)

    def arm(self, cut_at: int | None) -> None:
        self.cut_at = cut_at
        self.received = b""  # all response bytes that were passed on since


class _Handler(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        relay, client = self.server, self.request
        with (
            socket.create_connection(("127.0.0.1", relay.upstream_port)) as upstream,
            suppress(OSError),
        ):
            threading.Thread(
                target=_forward, args=(client, upstream), daemon=True
            ).start()
            while data := upstream.recv(65536):
                room = (
                    len(data)
                    if relay.cut_at is None
                    else relay.cut_at - len(relay.received)
                )
                relay.received += data[:room]
                client.sendall(data[:room])
                if room < len(data):
                    relay.cut_at = None
                    reset_on_close(client)
                    # Wakes the other thread, so that the close takes effect.
                    client.shutdown(socket.SHUT_RD)
                    return client.close()


def _forward(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to(port: int) -> Iterator[Relay]:
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
