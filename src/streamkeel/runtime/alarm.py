"""A way for a task to be sent home without cancelling its nursery."""

import trio


class Alarm:
    """Ends a task's wait at a time, or sooner when the task is dismissed.

    Cancelling the nursery would do the same, but its exceptions and their group cost a
    tenth of a small request.
    """

    __slots__ = ("_scope", "dismissed")

    def __init__(self) -> None:
        self.dismissed = False
        self._scope: trio.CancelScope | None = None

    def at(self, time: float) -> trio.CancelScope:
        self._scope = trio.CancelScope(deadline=time)
        return self._scope

    def ring(self) -> None:
        if self._scope:
            self._scope.cancel()

    def ring_by(self, time: float) -> None:
        if self._scope and time < self._scope.deadline:
            self._scope.deadline = time

    def dismiss(self) -> None:
        self.dismissed = True
        self.ring()
