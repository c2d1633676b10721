"""How many requests are open and how much memory they hold, within `[limits]`."""

from typing import Self

from streamkeel.config.settings import LimitSettings
from streamkeel.core.failure import HttpError


class Budget:
    """The totals over all open requests."""

    def __init__(self) -> None:
        self.requests = 0
        self.bytes = 0

    def share(self, limits: LimitSettings) -> "Share":
        if self.requests >= limits.open_requests:
            raise _busy("too many requests are open (limits.open_requests)")
        return Share(self, limits.buffered_mb)


class Share:
    """One request's part of the memory: first its body, then what that decodes to.

    It counts as an open request for as long as it is entered.
    """

    def __init__(self, budget: Budget, limit_mb: int) -> None:
        self._budget = budget
        self._limit = limit_mb * 2**20
        self.bytes = 0

    def __enter__(self) -> Self:
        self._budget.requests += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._budget.requests -= 1
        self._budget.bytes -= self.bytes

    @property
    def room(self) -> int:
        """The most that this request could hold just now."""
        held_by_others = self._budget.bytes - self.bytes
        return self._limit - held_by_others

    def grow(self, size: int) -> None:
        self.resize(self.bytes + size)

    def resize(self, size: int) -> None:
        if size > self.bytes and size > self.room:
            raise self.refusal(size)
        self._budget.bytes += size - self.bytes
        self.bytes = size

    def refusal(self, size: int) -> HttpError:
        """A client is asked to retry only if that can help."""
        if size <= self._limit:
            return _busy("too many bytes are buffered (limits.buffered_mb)")
        problem = "this request alone takes more memory than limits.buffered_mb allows"
        return HttpError(413, f"streamkeel: {problem}")


def _busy(problem: str) -> HttpError:
    return HttpError(503, f"streamkeel: {problem}", retry_after=1)
