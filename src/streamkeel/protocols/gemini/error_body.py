"""An error in Google's shape, with a status on which its clients do the right thing.

They try again on 429 and any 5xx, whatever else the response says.
"""

import math
import re

import msgspec

from streamkeel.clients.gemini_cli import LONGEST_PASSING_WAIT, LONGEST_WAIT
from streamkeel.core.failure import Cause, Headers, HttpError, Json

FINAL = 424  # Failed Dependency, which no client retries
_LASTING_WAIT = 3600
_NAMES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    FINAL: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"
# Gemini CLI asks again on these words, whatever the status. An upstream may use them.
_RETRY_WORDS = re.compile(
    r"(?<=fetch) (?=failed)|(?<=incomplete) (?=json segment)|(?<=please retry) (?=in )",
    re.IGNORECASE,
)


def worded(error: HttpError) -> tuple[bytes, Headers]:
    """A lasting server error's status becomes `FINAL`."""
    wait, true_status = _wait(error), error.status
    is_lasting = error.retry_after is None
    if is_lasting and true_status >= 500 and not _answers_this_gateway(error):
        error.status = FINAL
    fields = _fields(error.status, str(error), true_status)
    if true_status == 429:
        fields["details"] = [{"@type": _RETRY_INFO, "retryDelay": f"{wait}s"}]
    hint = (b"retry-after", b"%d" % wait)
    if is_lasting:
        hint = (b"x-should-retry", b"false")
    return msgspec.json.encode({"error": fields}), [hint, *error.headers]


def cut_error(error: HttpError) -> Json:
    """It is always final: a client that asked again would show the text twice."""
    message = f"{error}; this reply is incomplete"
    return {"error": _fields(FINAL, message, error.status)}


def _answers_this_gateway(error: HttpError) -> bool:
    """A request that has come round in a loop is our own, and we know that status."""
    return error.status == Cause.LOOP.status and error.failure is None


def _fields(code: int, message: str, true_status: int) -> Json:
    usual_name = "INVALID_ARGUMENT" if true_status < 500 else "UNAVAILABLE"
    return {
        "code": code,
        "message": _RETRY_WORDS.sub("\N{NO-BREAK SPACE}", message),
        "status": _NAMES.get(true_status, usual_name),
    }


def _wait(error: HttpError) -> int:
    """In seconds. The upstream's true wait is in the message."""
    if error.retry_after is None:
        return _LASTING_WAIT
    seconds = max(math.ceil(error.retry_after), 1)
    if seconds > LONGEST_PASSING_WAIT:
        return seconds
    return min(seconds, LONGEST_WAIT)
