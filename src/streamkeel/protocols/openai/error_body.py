"""An error in OpenAI's shape, which Chat Completions and Responses share."""

import math

import msgspec

from streamkeel.core.failure import Cause, Failure, Headers, HttpError, Json

# Older SDKs ignore a longer Retry-After, and come back at once.
LONGEST_RETRY_AFTER = 60

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
# Clients act on these: they compact, wait, or stop trying.
_CODE_OF_CAUSE = {
    Cause.TOO_LONG: "context_length_exceeded",
    Cause.FLAGGED: "content_filter",
    Cause.QUOTA: "insufficient_quota",
    Cause.UNKNOWN_MODEL: "model_not_found",
}
_CODE_OF_STATUS = {
    401: "invalid_api_key",
    402: "insufficient_quota",
    413: "request_too_large",
    429: "rate_limit_exceeded",
}


def error_object(error: HttpError) -> Json:
    """What stands under `error`. Its `fields` may give the `code` and `param`."""
    usual_type = "invalid_request_error" if error.status < 500 else "server_error"
    return {
        "param": None,
        "code": _code(error),
        **error.fields,
        "type": _TYPES.get(error.status, usual_type),
        "message": str(error),
    }


def error_body(error: HttpError) -> bytes:
    return msgspec.json.encode({"error": error_object(error)})


def retry_hints(error: HttpError) -> Headers:
    if error.retry_after is None:
        return [(b"x-should-retry", b"false")]
    seconds = min(max(math.ceil(error.retry_after), 1), LONGEST_RETRY_AFTER)
    return [(b"retry-after", b"%d" % seconds)]


def word(error: HttpError) -> tuple[bytes, Headers]:
    """The body and headers of an error response."""
    return error_body(error), retry_hints(error) + error.headers


def incomplete(failure: Failure) -> HttpError:
    """For a stream that has begun. It quotes no upstream, as clients retry on words."""
    message = f"{failure.headline}; this reply is incomplete"
    return HttpError(failure.cause.status, message)


def _code(error: HttpError) -> str | None:
    message = str(error)
    for cause, code in _CODE_OF_CAUSE.items():
        if error.status == cause.status and cause.phrase in message:
            return code
    return _CODE_OF_STATUS.get(error.status)
