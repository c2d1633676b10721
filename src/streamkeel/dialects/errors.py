"""An upstream's error as a `Failure`. One reader serves all dialects: gateways relay each other's errors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from streamkeel.dialects.complaints import Complaint
from streamkeel.failure import Cause, Failure, Json

_LONGEST_MESSAGE = 2000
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
    r"\b(prompt|input).(is )?too.long|input token count.{0,30}(exceeds|but model only)"
    r"|(exceeds?|longer than|greater than) (the )?(model's |available |maximum )*"
    r"(context|model).(window|length|size)"
    r"|context.(length|window).exceed|exceed_context_size|maximum (context|prompt|allowed input) length"
    r"|reduce the length of the messages|exceeded model token limit|range of input length should be"
    r"|prompt token count of \d+ exceeds|input tokens exceed the configured limit|prompt exceeds max length"
)
_BAD_KEY = r"\b(API_KEY_INVALID|API key (not valid|expired)|incorrect API key|invalid.api.key)\b"
_BAD_THINKING = (
    r"\bthought.?signature|`?(redacted_)?thinking`? block|Expected `thinking`|invalid_encrypted_content"
)
_NO_SUCH_MODEL = (
    r"\b(model_not_found|not a valid model|model not exist|invalid_model|invalid model(:| name| id))"
)
_NO_MONEY = r"credit balance is too low|insufficient balance|reached your specified \w* ?API usage limits"
# Waiting a little is no use: the day's quota is gone, there is none, or one request alone exceeds it.
_NO_QUOTA = (
    r"(?-i:PerDay|[a-z]Daily|Daily[A-Z])|limit: 0(?![\d.]*[1-9])|insufficient_quota|QUOTA_EXHAUSTED"
    r"|request too large for|\A(?!(?s:.*)per.?min)(?s:.*)\b(per.day|daily)\b"
)
# Wording that means more than its status does. The first match wins.
_CAUSE_OF_WORDING = [
    ((400,), _BAD_KEY, Cause.AUTH),
    ((400, 413, 422, 500), _OVERFLOW, Cause.TOO_LONG),
    ((400,), r"payload size exceeds the limit", Cause.TOO_LARGE),
    ((400,), _BAD_THINKING, Cause.SIGNATURE),
    ((400,), r"\btool_use_failed\b", Cause.BAD_CALL),
    ((400, 429), _NO_MONEY, Cause.BILLING),
    ((400,), r"\bFAILED_PRECONDITION\b", Cause.FORBIDDEN),
    ((400,), _NO_SUCH_MODEL, Cause.UNKNOWN_MODEL),
    ((404, 500, 501), f"{Complaint.IMAGES.value}|{Complaint.DOCUMENTS.value}", Cause.BAD_REQUEST),
    ((429,), _NO_QUOTA, Cause.QUOTA),
]
_UNWANTED_REASONING = r"\breasoning(_content|_details)?\b\W+(is unsupported|msg\W+Extra inputs)"
# These hold the request's or the model's own words, which may be anything.
_ECHOES = ("input", "failed_generation", "flagged_input", "body", "ctx")
_ECHO_IN_TEXT = r"(?s)(?:'input': |input_value=).*?(?=\}, \{'type'|, input_type=|\Z)"
_QUOTED = r"""(?<!\w)('[^']*'|"[^"]*")(?!\w)"""
_DELAY = r"(?:etry in|try again in|reset after|retryDelay|quotaResetDelay)[\\\": ]+((?:[\d.]+(?:ms|h|m|s))+)"
_STATED_LIMIT = (
    r"(?:allowed|up to|(?:context|prompt|input|model) (?:length|size|window)|limit|>|\[1,)"
    r"(?: is| of)?(?: only)?\W{1,3}(\d{3,9})\b|\b(\d{3,9}) maximum"
)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def classify(status: int | None, body: bytes, headers: Mapping[str, str] | None = None) -> Failure:
    """`status` is None for an error inside a stream."""
    headers = headers or {}
    error = _error_object(body)
    message = _message(error)
    wording = "\n".join(_statements(error))[:20_000]
    status = status or _stated_status(error)

    by_wording = (c for codes, words, c in _CAUSE_OF_WORDING if status in codes and _has(words, wording))
    cause = next(by_wording, None) or _CAUSE_OF_STATUS.get(status)
    if cause is None:
        cause = {3: Cause.REDIRECT, 4: Cause.BAD_REQUEST}.get(status // 100, Cause.UPSTREAM_ERROR)
    if cause is Cause.BAD_REQUEST and _has(_UNWANTED_REASONING, message):
        cause = Cause.SIGNATURE
    if headers.get("x-should-retry") == "false":
        cause = {Cause.RATE_LIMIT: Cause.QUOTA, Cause.UPSTREAM_ERROR: Cause.LASTING_ERROR}.get(cause, cause)

    if cause is Cause.AUTH:
        detail = f"HTTP {status}; check its key or login"  # the upstream's own words may echo a part of it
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
        blames_option=cause in (Cause.BAD_REQUEST, Cause.TOO_LONG)
        and any(complaint.found_in(message) for complaint in Complaint),
        fields={"details": details} if isinstance(details, dict) and cause is not Cause.AUTH else None,
    )


def _has(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _error_object(body: bytes) -> Json:
    try:
        document: Any = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        text = " ".join(body.decode(errors="replace").split())
        return {} if text.startswith("<") else {"message": text}
    if isinstance(document, list) and document:
        document = document[0]
    if isinstance(document, dict):
        document = document.get("error") or document.get("detail") or document
    return document if isinstance(document, dict) else {"message": document}


def _message(error: Json) -> str:
    """OpenRouter says only "Provider returned error", and puts the provider's own words beside it."""
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    message = ": ".join(str(part) for part in (error.get("message"), raw) if part)
    if len(message) <= _LONGEST_MESSAGE:
        return message
    # Never inside a word: half a key would escape redaction.
    return message[:_LONGEST_MESSAGE].rpartition(" ")[0]


def _statements(value: object, name: str = "", depth: int = 0) -> Iterator[str]:
    """What the upstream itself says in any field, without what it only quotes."""
    if isinstance(value, str):
        text = re.sub(_ECHO_IN_TEXT, "", value[:4000])
        # A router may quote the provider's whole error, as JSON.
        yield f"{name}: {text if '{' in text else re.sub(_QUOTED, '', text)}"
    elif isinstance(value, dict | list) and depth < 8:
        for key, inner in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            if key not in _ECHOES:
                yield from _statements(inner, key, depth + 1)


def _stated_status(error: Json) -> int:
    for stated in (error.get("status_code"), error.get("code"), error.get("type")):
        if re.fullmatch(r"[45][0-9][0-9]", str(stated)):
            return int(str(stated))
        if str(stated) in _STATUS_OF_TYPE:
            return _STATUS_OF_TYPE[str(stated)]
    return 500


def _overflow(error: Json, message: str) -> str:
    """The one wording on which Claude Code compacts the conversation."""
    if message.startswith("prompt is too long"):
        return message
    message = re.sub(r"(?<=\d),(?=\d{3})", "", message)
    limits = [int(one or other) for one, other in re.findall(_STATED_LIMIT, message, re.IGNORECASE)]
    counts = map(int, re.findall(r"(?<![\w.@/-])\d{3,8}(?![\w-])", message))
    limit = error.get("n_ctx") or min(limits, default=None)
    tokens = error.get("n_prompt_tokens") or max(counts, default=0)
    if isinstance(limit, int) and isinstance(tokens, int) and tokens > limit:
        return f"prompt is too long: {tokens} tokens > {limit} maximum"
    return f"prompt is too long: {message}"


def _delay(headers: Mapping[str, str], wording: str) -> float | None:
    number = r"\d{1,9}(?:\.\d+)?"
    delays = [
        sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(rf"({number})(ms|h|m|s)", stated))
        for stated in re.findall(_DELAY, wording, re.IGNORECASE)
    ]
    for name, unit in (("retry-after", 1), ("retry-after-ms", 0.001)):
        if re.fullmatch(number, headers.get(name, "")):
            delays.append(float(headers[name]) * unit)
    return min(max(delays), _LONGEST_DELAY) if delays else None
