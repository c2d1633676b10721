"""An upstream's error as a `Failure`. One reader serves all dialects: gateways relay each other's errors."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from streamkeel.failure import Cause, Failure, Json

_LONGEST_DELAY = 7 * 24 * 3600
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}
_CAUSE_OF_STATUS = {
    401: Cause.AUTH,
    402: Cause.BILLING,
    403: Cause.FORBIDDEN,
    404: Cause.UNKNOWN_MODEL,
    405: Cause.UNKNOWN_MODEL,
    407: Cause.FORBIDDEN,
    408: Cause.UPSTREAM_ERROR,
    409: Cause.UPSTREAM_ERROR,
    413: Cause.TOO_LARGE,
    429: Cause.RATE_LIMIT,
    499: Cause.UPSTREAM_ERROR,
    503: Cause.BUSY,
    508: Cause.LOOP,
    529: Cause.BUSY,
}
_OVERFLOW = (
    r"prompt is too long|input token count.{0,30}(exceeds|but model only)|exceeds? the context window"
    r"|context_length_exceeded|maximum (context|prompt) length|reduce the length of the messages"
    r"|exceeds the available context size|exceed_context_size|exceeded model token limit"
    r"|input is too long|exceeds the context length|prompt_too_long|longer than the maximum model length"
)
# Wording that means more than its status does. The first match wins.
_CAUSE_OF_WORDING = [
    ((400,), r"API_KEY_INVALID|API key (not valid|expired)|incorrect API key|invalid.api.key", Cause.AUTH),
    ((400, 413, 422, 500), _OVERFLOW, Cause.TOO_LONG),
    ((400,), r"thought.?signature|`?(redacted_)?thinking`? block|Expected `thinking`", Cause.SIGNATURE),
    ((400,), r"tool_use_failed", Cause.BAD_CALL),
    ((400,), r"credit balance is too low", Cause.BILLING),
    ((400,), r"FAILED_PRECONDITION", Cause.FORBIDDEN),
    ((400,), r"model_not_found|not a valid model|model not exist|invalid.model", Cause.UNKNOWN_MODEL),
    ((429,), r"PerDay|per.day|Daily|limit: 0\b|insufficient_quota|QUOTA_EXHAUSTED", Cause.QUOTA),
]
_OPTIONS = (
    r"max_(completion_|output_)?tokens|maxOutputTokens|in the (completion|output)\b|reasoning.effort"
    r"|thinking.?(level|budget|config)|stream_options|temperature|top_[pk]|parallel_tool_calls"
)
_DELAY = r'(?:etry in|try again in|reset after|"retryDelay":|"quotaResetDelay":) ?"?((?:[\d.]+(?:ms|h|m|s))+)'
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int | None, body: bytes, headers: Mapping[str, str] | None = None) -> Failure:
    """`status` is None for an error inside a stream."""
    headers = headers or {}
    error = _error_object(body)
    message = str(error.get("message") or "")[:2000]
    # Routers wrap the provider's own error in further fields, so all of them are searched.
    wording = msgspec.json.encode(error)[:20_000].decode(errors="replace")
    status = status or _stated_status(error)

    by_wording = (c for codes, words, c in _CAUSE_OF_WORDING if status in codes and _has(words, wording))
    cause = next(by_wording, None) or _CAUSE_OF_STATUS.get(status)
    if cause is None:
        cause = {3: Cause.REDIRECT, 4: Cause.BAD_REQUEST}.get(status // 100, Cause.UPSTREAM_ERROR)
    if headers.get("x-should-retry") == "false":
        cause = {Cause.RATE_LIMIT: Cause.QUOTA, Cause.UPSTREAM_ERROR: Cause.LASTING_ERROR}.get(cause, cause)

    if cause is Cause.AUTH:
        detail = f"HTTP {status}; check its key"  # the upstream's own words may echo a part of it
    elif cause is Cause.TOO_LONG:
        detail = _overflow(error, message)
    elif cause in (Cause.BAD_REQUEST, Cause.SIGNATURE):
        detail = message or f"HTTP {status}"
    else:
        detail = f"HTTP {status}: {message}".removesuffix(": ")
    # Anthropic's `details` steer the client. Google's are a list, and can echo the key.
    details = error.get("details")
    return Failure(
        cause,
        detail,
        delay=_delay(headers, wording),
        blames_option=cause in (Cause.BAD_REQUEST, Cause.TOO_LONG) and _has(_OPTIONS, message),
        fields={"details": details} if isinstance(details, dict) and cause is not Cause.AUTH else None,
    )


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _error_object(body: bytes) -> Json:
    try:
        document: Any = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        text = " ".join(body[:2000].decode(errors="replace").split())
        return {} if text.startswith("<") else {"message": text}
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict):
        document = document.get("error") or document.get("detail") or document
    return document if isinstance(document, dict) else {"message": str(document)}


def _stated_status(error: Json) -> int:
    for stated in (error.get("status_code"), error.get("code"), error.get("type")):
        if re.fullmatch(r"[45][0-9][0-9]", str(stated)):
            return int(str(stated))
        if str(stated) in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[str(stated)]
    return 500


def _overflow(error: Json, message: str) -> str:
    """The one wording on which Claude Code compacts the conversation."""
    if "prompt is too long" in message:
        return message
    message = re.sub(r"(?<=\d),(?=\d{3})", "", message)
    stated = re.search(r"(?:allowed|up to|length is|limit|length|size|window)\D{0,12}(\d{3,9})", message)
    limit = error.get("n_ctx") or (int(stated[1]) if stated else None)
    tokens = error.get("n_prompt_tokens") or max(map(int, re.findall(r"\b\d{3,9}\b", message)), default=0)
    if isinstance(limit, int) and isinstance(tokens, int) and tokens > limit:
        return f"prompt is too long: {tokens} tokens > {limit} maximum"
    return f"prompt is too long: {message}"


def _delay(headers: Mapping[str, str], wording: str) -> float | None:
    number = r"\d{1,9}(?:\.\d+)?"
    delays = [
        sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(rf"({number})(ms|h|m|s)", stated))
        for stated in re.findall(_DELAY, wording)
    ]
    for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        if re.fullmatch(number, headers.get(name, "")):
            delays.append(float(headers[name]) * unit)
    return min(max(delays), _LONGEST_DELAY) if delays else None
