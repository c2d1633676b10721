"""In an overloaded gateway the heavy work queues, so that keepalives do not."""

from collections.abc import Callable

import trio

CROWD = 128  # open requests. With no more, a round is short and nothing waits


class Turnstile:
    """Lets only so many tasks through in one round of trio's scheduler, oldest first.

    A round runs every task that is ready. With thousands of streams it could last for
    seconds, and each keepalive, deadline and step of a handshake waits for a round.
    It counts rounds and not time, so it holds nobody back while there is CPU to spare.
    """

    def __init__(self, open_requests: Callable[[], int], places: int) -> None:
        self._open_requests = open_requests
        self._places = places
        self._queue = trio.Semaphore(places)
        self._arrivals = 0  # since the queue was last left empty

    async def pass_through(self) -> None:
        self._arrivals += 1
        if self._arrivals <= self._places or self._open_requests() <= CROWD:
            return
        await self._queue.acquire()  # which returns in a later round, never in this one
        self._queue.release()
        if self._queue.value == self._places:
            self._arrivals = 0
