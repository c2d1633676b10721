"""What a master and its worker say to each other.

The two may be of different releases. So no name here may change, and each side passes
over the words and fields that it does not know.
"""

import socket
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum

import msgspec
import trio

from streamkeel.platforms import handover

VARIABLE = "STREAMKEEL_HANDOVER"
_LONGEST_TEXT = 1000  # so that a message is sent whole or not at all


class Handover(msgspec.Struct):
    """What a worker finds in `VARIABLE`."""

    channel: int  # a descriptor
    listeners: list[tuple[str, int]]  # the name and descriptor of each
    settings_file: bytes | None


class Order(StrEnum):
    """From the master."""

    SERVE = "serve"
    RELOAD = "reload"
    RETIRE = "retire"  # stop accepting, and finish every reply
    STOP = "stop"  # the same, within `timeouts.drain`
    END = "end"  # the same, at once


class WorkerReport(StrEnum):
    """From a worker."""

    READY = "ready"  # with the names and descriptors of its listeners
    FAILED = "failed"  # with the reason
    NOTIFY = "notify"  # with lines for systemd
    LOG_FORMAT = "log-format"  # with its name


class ControlMessage(msgspec.Struct):
    word: str
    texts: list[str] = []


class ControlChannel:
    """Lines of JSON on a socket pair. Its end says that the other side is gone."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._unread = b""
        self._descriptors: list[int] = []

    def send(
        self, word: str, texts: Sequence[str] = (), descriptors: Sequence[int] = ()
    ) -> None:
        """It never waits, and drops what the other side is in no state to read."""
        message = ControlMessage(word, [_sendable(text) for text in texts])
        with suppress(OSError):
            line = msgspec.json.encode(message) + b"\n"
            handover.send(self._socket, line, descriptors)

    def __aiter__(self) -> "ControlChannel":
        return self

    async def __anext__(self) -> ControlMessage:
        while b"\n" not in self._unread:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                data, descriptors = handover.receive(self._socket)
            except BlockingIOError:
                continue
            except OSError:
                raise StopAsyncIteration from None
            if not data:
                raise StopAsyncIteration
            self._unread += data
            self._descriptors += descriptors
        line, _, self._unread = self._unread.partition(b"\n")
        return msgspec.json.decode(line, type=ControlMessage)

    def take_descriptors(self) -> list[int]:
        """Those that have arrived. The caller must close them."""
        descriptors, self._descriptors = self._descriptors, []
        return descriptors

    def close(self) -> None:
        self._socket.close()
        for descriptor in self.take_descriptors():
            socket.close(descriptor)


def _sendable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text[:_LONGEST_TEXT].encode(errors="replace").decode()
