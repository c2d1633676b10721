"""The way back to a reply that its upstream goes on with after a cut."""

import math
from abc import ABC, abstractmethod
from enum import Enum, auto

from msgspec import Struct

from streamkeel.core.failure import Headers


class Sequel(Struct, frozen=True):
    """A further request about a reply, below the first one's path and with its key."""

    method: str
    subpath: str = ""
    query: dict[str, str] = {}
    body_from: int | None = None  # it carries the first one's body, from this byte on


class Hold(Enum):
    """What a response's head says of the reply."""

    ATTACHED = auto()  # its body brings the reply, or more of it
    AGAIN = auto()  # the reply may still be there, so another request is to follow
    NEARER = auto()  # the same, and more of the request has arrived than before
    REFUSED = auto()  # there is no reply, and this response is the error
    LOST = auto()  # the upstream has forgotten the reply


class Tether(ABC):
    """Makes one attempt's response out of the responses of several connections.

    `net/tethered.py` drives it. It shows each response's head to `answered` and its
    body to `take`, and after a cut it sends what `rejoin` gives. The decoder sees one
    unbroken body, so a cut costs no attempt and no token. If the reply is lost, that
    body breaks off like any other, and ordinary recovery takes over.
    """

    silence = math.inf  # seconds without a byte that show a link to be dead
    idle_seconds: float | None = None  # for which it trusts a kept connection
    # After a kept connection has failed it, `rejoin` finds out if the request arrived.
    asks_before_resending = False
    patience: float  # seconds for which the upstream holds a reply that nobody reads
    head: tuple[int, Headers] | None = None  # the reply's own, once it is known
    is_whole = False  # the reply's last byte has been taken
    is_loose = False  # it proved an ordinary reply, which ends where its body does

    @abstractmethod
    def answered(self, status: int, headers: Headers) -> Hold: ...

    @abstractmethod
    def take(self, data: bytes) -> bytes:
        """What the decoder is to read of it. No byte may be given twice."""

    @abstractmethod
    def rejoin(self) -> Sequel | None:
        """The request for all that `take` has not given. None if there is no way."""

    @abstractmethod
    def farewell(self) -> Sequel | None:
        """The request that stops the work on a reply which nobody will read."""
