"""The seam toward clients: a request's bytes go in, and a reply's bytes come out."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from operator import attrgetter
from typing import Protocol

from msgspec import Struct

from streamkeel.core.events import Channel, Event, Finished, Usage, Whole, WholeCall
from streamkeel.core.failure import Failure, Headers, HttpError, Json
from streamkeel.core.prompt import Prompt


class Job(Enum):
    """What a path is for."""

    GENERATE = auto()
    COUNT = auto()  # a prompt's tokens
    LIST_MODELS = auto()


class Request(Struct):
    """A client's HTTP request."""

    path: str
    query: str  # with its "?"
    headers: Headers  # those that may go to an upstream
    body: bytes
    received: int = 0  # in seconds since 1970


class Writer(Protocol):
    """Spells one reply in the client's protocol.

    `Reply` alone calls it, and always in a legal order: `start`, then blocks that are
    each closed before the next, then `finish` or `fail`.
    """

    keepalive: bytes  # may stand between any two pieces that `take` gives

    def start(self, extras: Json, usage: Usage) -> None: ...

    def open(self, channel: Channel, extras: Json) -> None: ...

    def text(self, text: str) -> None: ...

    def thinking(self, text: str) -> None: ...

    def detail(self, extras: Json) -> None: ...

    def close(self, signature: str | None) -> None:
        """Thinking has a signature, and text has none."""

    def whole(self, block: Whole) -> None: ...

    def aside(self, extras: Json) -> None: ...

    def finish(self, finished: Finished, usage: Usage) -> None: ...

    def fail(self, failure: Failure, usage: Usage) -> None:
        """End with an error in place of a stop reason."""

    def take(self) -> bytes:
        """What is ready to be sent, and was not taken before."""


class ReplyRules(Struct, frozen=True):
    """What a protocol's decoder makes sure of, and its writer so takes unchecked.

    A relay's near end holds the far end to them. Fields that we do not know always
    fit, since that may be of a later release. Those that a writer makes never do.
    """

    fits: Callable[[Event], bool]  # of its extras; msgspec's errors also mean no
    call_id: Callable[[WholeCall], str] = attrgetter("id")  # as the client gets it
    needs_call_id: bool = True


class Frontend(Protocol):
    """A wire format, as clients speak it to us."""

    name: str  # the same as that of the dialect which speaks it to upstreams

    def owns(self, path: str, headers: Headers) -> bool:
        """Whether the request is in this protocol, and so gets errors in its shape."""

    def job(self, path: str) -> Job | None:
        """Of a path that it owns. An `HttpError` may say why it has none."""

    def parse(self, request: Request, *, room: int, counting: bool) -> Prompt:
        """Raises an `HttpError` that names the fault, or `NoRoom`."""

    def writer(self, prompt: Prompt, request_id: str) -> Writer: ...

    def reply_rules(self) -> ReplyRules:
        """Only a near end needs them, so they are imported when it asks."""

    def word(self, error: HttpError) -> tuple[bytes, Headers]:
        """The body and headers of an error response.

        It may change the error's status, to one that its clients act on rightly.
        """

    def word_count(self, tokens: int) -> bytes: ...

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        """Each id that any model picker would show, with its plain name."""


class NoRoom(Exception):
    """The request would take `size` bytes of memory, which is more than is free."""

    def __init__(self, size: int) -> None:
        self.size = size
