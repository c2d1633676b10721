"""The connections on which a near end may send its next request."""

import trio

from streamkeel.net.connection import Connection
from streamkeel.protocols.relay import names
from streamkeel.runtime.alarm import Alarm


class KeptConnections:
    """Spares a near end the handshake, which costs more than a small request does.

    A connection is kept only if its request asked for that. We may close it at any
    idle moment, since a near end that meets the close asks whether its request came.
    """

    def __init__(self) -> None:
        self._waits: dict[Connection, Alarm] = {}
        self._is_stopped = False

    def __len__(self) -> int:
        return len(self._waits)

    def offer(self, client: Connection) -> None:
        """Before the request's body is read, so that a reload meanwhile counts."""
        if names.KEEP_ALIVE in client.headers and not self._is_stopped:
            client.may_go_on = True
            self._waits[client] = Alarm()

    async def has_more(self, client: Connection) -> bool:
        """After a response. True once the next request, or a hang-up, is arriving."""
        if not client.is_reusable:
            return False
        try:
            await client.start_next_cycle()
        except trio.TooSlowError:  # it has stopped reading
            client.abort()
            return False
        alarm = self._waits[client]
        if not alarm.dismissed:
            with alarm.at(trio.current_time() + names.KEPT_SECONDS):
                await trio.lowlevel.wait_readable(client.wire.socket)
                return True
        return False

    def forget(self, client: Connection) -> None:
        self._waits.pop(client, None)

    def close_all(self) -> None:
        """The idle ones now, and the others when their replies have ended."""
        for alarm in self._waits.values():
            alarm.dismiss()

    def stop(self) -> None:
        self._is_stopped = True
        self.close_all()
