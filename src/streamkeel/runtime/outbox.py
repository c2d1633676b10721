"""The seams between an exchange and what is around it."""

from typing import Protocol

from streamkeel.core.failure import Failure, Headers
from streamkeel.core.target import Target
from streamkeel.net.response import Response


class Outbox(Protocol):
    """Where a reply goes. No write waits, so no cancellation can fall inside a frame.

    A client that has left is an `OSError`.
    """

    @property
    def is_behind(self) -> bool:
        """Whether some of what was written has not been taken yet."""

    def start_stream(self, headers: Headers) -> None: ...

    def stream(self, data: bytes, *, last: bool = False) -> None: ...

    def respond(self, status: int, body: bytes, headers: Headers) -> None: ...

    def flush(self) -> None:
        """Hand over as much of the rest as will be taken now."""

    async def send_more(self) -> None:
        """Wait until more will be taken, and hand it over."""

    async def finish(self) -> None:
        """Deliver the rest, and tell the client that nothing more will be written."""

    async def wait_for_hangup(self) -> None: ...

    def abort(self) -> None: ...


class Tape(Protocol):
    """Sees all that crosses the wire in one exchange. It must not block or raise."""

    def attempt(self, target: Target) -> None: ...

    def head(self, response: Response) -> None: ...

    def received(self, data: bytes) -> None: ...

    def body_ended(self, *, clean: bool) -> None: ...

    def failed(self, failure: Failure) -> None: ...

    def sent(self, data: bytes) -> None: ...
