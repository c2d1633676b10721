"""TLS inside TLS, for an upstream behind an https:// proxy."""

import ssl
from contextlib import suppress
from typing import Literal

_RECORD_SIZE = 16_384


class NestedTls:
    """Acts as a non-blocking `ssl.SSLSocket`, which cannot itself wrap another.

    What it cannot do yet, it says by the outer socket's own `SSLWant...` errors.
    """

    def __init__(
        self, outer: ssl.SSLSocket, context: ssl.SSLContext, hostname: str
    ) -> None:
        self._outer = outer
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(
            self._incoming, self._outgoing, server_hostname=hostname
        )
        self._unsent = b""
        self._encrypted = 0  # so many of the caller's bytes are in `_unsent`

    def do_handshake(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                self._push()
                self._pull()
            else:
                return self._push()

    def selected_alpn_protocol(self) -> str | None:
        return self._tls.selected_alpn_protocol()

    def getpeercert(self, binary_form: Literal[True]) -> bytes | None:
        return self._tls.getpeercert(binary_form)

    def send(self, data: bytes | memoryview) -> int:
        """As with any TLS socket, a call that must wait is repeated with its data."""
        if not self._encrypted:
            self._encrypted = self._tls.write(data[:_RECORD_SIZE])
        self._push()
        sent, self._encrypted = self._encrypted, 0
        return sent

    def recv(self, most: int) -> bytes:
        """May exceed `most`: data left here would not make the socket readable."""
        while True:
            try:
                data = self._tls.read(most)
            except ssl.SSLWantReadError:
                self._pull()
            else:
                return data + self._further_records()

    def _further_records(self) -> bytes:
        data = b""
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while more := self._tls.read(_RECORD_SIZE):
                data += more
        return data

    def _pull(self) -> None:
        data = self._outer.recv(_RECORD_SIZE)
        if not data:
            raise ConnectionAbortedError("the proxy closed the tunnel")
        self._incoming.write(data)

    def _push(self) -> None:
        self._unsent += self._outgoing.read()
        while self._unsent:
            self._unsent = self._unsent[self._outer.send(self._unsent) :]
