"""Every way in which a request can fail."""

import math
from enum import Enum
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from streamkeel.core.outlook import Outlook

Json = dict[str, Any]
Headers = list[tuple[bytes, bytes]]


class Kind(Enum):
    """What a failure says about trying again. The rows of the recovery policy."""

    PASSING = "passing fault"
    TARGET = "target unusable"
    SIGNATURE = "signature rejected"
    OPTION = "option rejected"
    FORM = "our form of the request rejected"
    REQUEST = "request rejected"
    DIVERGED = "resume did not overlap"
    FINAL = "deadline, shutdown or bug"


class Cause(Enum):
    """The phrases are ours and fixed, so they are safe in logs and in a transcript."""

    RESET = "the upstream connection was lost", 502, Kind.PASSING
    UNREACHABLE = "the upstream could not be reached", 502, Kind.PASSING
    EOF = "the upstream stream ended early", 502, Kind.PASSING
    STALL = "the upstream went silent", 504, Kind.PASSING
    MALFORMED = "the upstream sent a malformed frame", 502, Kind.PASSING
    OVERSIZED = "the upstream sent more than the size limit", 502, Kind.PASSING
    EMPTY = "the upstream gave an empty reply", 502, Kind.PASSING
    BAD_CALL = "the model made a malformed tool call", 502, Kind.PASSING
    BAD_JSON = "the model's answer is not valid JSON", 502, Kind.PASSING
    MISFIT = "the model's answer does not fit the JSON schema", 502, Kind.PASSING
    UPSTREAM_ERROR = "the upstream reported an error", 502, Kind.PASSING
    BUSY = "the upstream is at capacity", 503, Kind.PASSING
    RATE_LIMIT = "the upstream's rate limit was reached", 429, Kind.PASSING

    AUTH = "the upstream rejected the credentials", 401, Kind.TARGET
    BILLING = "the upstream account has a billing problem", 402, Kind.TARGET
    FORBIDDEN = "the upstream denied access", 403, Kind.TARGET
    UNKNOWN_MODEL = "the upstream has no such model or path", 404, Kind.TARGET
    QUOTA = "the upstream's quota is used up", 429, Kind.TARGET
    CERTIFICATE = "the upstream's TLS certificate is not trusted", 502, Kind.TARGET
    REDIRECT = "the upstream sent a redirect, which is never followed", 502, Kind.TARGET
    LASTING_ERROR = "the upstream reported a lasting error", 502, Kind.TARGET
    LOOP = "the gateway is pointed at itself", 508, Kind.TARGET
    UNSUPPORTED = "the upstream cannot do what was asked", 400, Kind.TARGET
    OVER_LIMIT = (
        "this request alone exceeds the upstream's rate limit",
        429,
        Kind.TARGET,
    )

    SIGNATURE = "the upstream rejected a thinking signature", 400, Kind.SIGNATURE
    BAD_REQUEST = "the upstream rejected the request", 400, Kind.REQUEST
    FLAGGED = "the upstream's content filter refused the request", 400, Kind.REQUEST
    TOO_LONG = "the prompt does not fit the model's context", 400, Kind.REQUEST
    TOO_LARGE = "the request is too large for the upstream", 413, Kind.REQUEST
    DIVERGED = "the answer could not be resumed", 502, Kind.DIVERGED

    HOPELESS = "the reply keeps failing in the same place", 424, Kind.FINAL
    DEADLINE = "the time limit was reached", 504, Kind.FINAL
    SHUTDOWN = "the gateway is shutting down", 503, Kind.FINAL
    BUG = "the gateway had an internal error", 500, Kind.FINAL
    CLIENT_LEFT = "the client left", 499, Kind.FINAL

    def __init__(self, phrase: str, status: int, kind: Kind) -> None:
        self.phrase = phrase
        self.status = status
        self.kind = kind
        self.label = self.name.lower()


PROXY_LOGIN = (
    "the proxy wants a login that it was not given (HTTP 407, or SOCKS "
    "authentication); check the user and password in the proxy variable"
)
_LASTING = (Kind.TARGET, Kind.REQUEST, Kind.SIGNATURE)


class HttpError(Exception):
    """An error response, which a frontend words. With no `retry_after` it is final."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        retry_after: float | None = None,
        fields: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.fields = fields or {}
        self.headers: Headers = []
        self.failure: Failure | None = None  # the one that it tells of


class Failure(Exception):
    """One attempt's failure.

    `detail` and `fields` may quote the upstream: they are for the client, never a log.
    """

    def __init__(
        self,
        cause: Cause,
        detail: str = "",
        *,
        delay: float | None = None,
        blames_option: bool = False,
        fields: Json | None = None,
    ) -> None:
        super().__init__(cause.phrase)
        self.cause = cause
        self.detail = detail
        self.delay = delay
        self.fields = fields
        self.kind = Kind.OPTION if blames_option else cause.kind
        # Whether the client need not try again.
        self.lasting = cause.kind in _LASTING or cause is Cause.HOPELESS
        self.upstream = ""
        self.advice = ""
        self.outlook: Outlook | None = None  # if one key of several is at fault

    def to_keep(self) -> Self:
        """Without its tracebacks, whose cycle would keep the request after its end."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self

    @property
    def culprit(self) -> str:
        """The name of the upstream that failed."""
        return self.upstream

    @property
    def headline(self) -> str:
        """Our own words alone."""
        return f'streamkeel: upstream "{self.culprit}": {self.cause.phrase}'

    def as_http(self, *, renamed: bool = False) -> HttpError:
        """`renamed`: the upstream was asked for another model than the client named."""
        status = self.cause.status
        if renamed and self.cause is Cause.UNKNOWN_MODEL:
            status = 502  # on a 404 a client blames its own model, and not the route
        retry_after = None
        if not self.lasting:
            retry_after = self.delay or 1
        message = self._message()
        error = HttpError(status, message, retry_after=retry_after, fields=self.fields)
        error.failure = self
        return error

    def _message(self) -> str:
        if not self.detail:
            message = self.headline
        elif self.cause.kind in (Kind.REQUEST, Kind.SIGNATURE):
            # Clients recover by matching the upstream's wording, so that comes first.
            message = f"{self.detail} ({self.headline})"
        else:
            message = f"{self.headline}: {self.detail}"
        if self.advice:
            message += f". {self.advice}"
        if self.delay and not self.lasting:
            message += f" (it asks for a wait of {math.ceil(self.delay)} s)"
        return message


class RelayedFailure(Failure):
    """A far end's last word, which the client gets as it was worded there.

    The far end has made all the attempts and corrections that are worth making. So it
    is asked no further, and only another target may still be tried.
    """

    def __init__(
        self, cause: Cause, detail: str, culprit: str, worded: HttpError
    ) -> None:
        super().__init__(cause, detail, delay=worded.retry_after, fields=worded.fields)
        self._culprit = culprit
        self._worded = worded
        if cause.kind in (Kind.PASSING, Kind.DIVERGED):
            self.kind = Kind.TARGET
        elif cause.kind is Kind.SIGNATURE:
            self.kind = Kind.REQUEST

    @property
    def culprit(self) -> str:
        return self._culprit

    def as_http(self, *, renamed: bool = False) -> HttpError:
        worded = self._worded
        error = HttpError(  # a new one, since ours would make a cycle
            worded.status,
            str(worded),
            retry_after=worded.retry_after,
            fields=worded.fields,
        )
        error.failure = self
        return error
