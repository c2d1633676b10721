"""A busy gateway reads its quick streams on one shared beat."""

from collections.abc import Callable

import trio

BEAT_SECONDS = 0.05  # half of the 0.1 s at which people begin to notice a wait
FAR_END_SECONDS = 0.075  # each of its writes also wakes a near end, across a bad link
BUSY_REQUESTS = 16  # with fewer there is CPU to spare, and nothing waits
_LARGE_READ_BYTES = 16 * 1024  # waiting after each would slow the stream down


class Beat:
    """Lets events gather in the kernel, so that one wake-up passes on several.

    To wake, read and write costs far more than an event does. Those that wait here
    need no poller and no timer of their own: the first to come keeps the time for all.
    """

    def __init__(
        self, open_requests: Callable[[], int], seconds: float = BEAT_SECONDS
    ) -> None:
        self._seconds = seconds
        self._open_requests = open_requests
        self._next: trio.Event | None = None

    def suits(self, gap: float, size: int) -> bool:
        """Whether to wait, after a read of `size` bytes, `gap` after the last."""
        if gap >= self._seconds or size >= _LARGE_READ_BYTES:
            return False
        return self._open_requests() >= BUSY_REQUESTS

    async def wait(self) -> None:
        if self._next is not None:
            return await self._next.wait()
        self._next = beat = trio.Event()
        try:
            await trio.sleep(self._seconds)
        finally:  # if we are cancelled, the others just wake early
            self._next = None
            beat.set()
