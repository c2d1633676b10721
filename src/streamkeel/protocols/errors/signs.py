"""What statuses, codes and wordings mean. `judge` decides which of them counts."""

import re
from collections.abc import Collection
from typing import NamedTuple

from streamkeel.core.failure import Cause
from streamkeel.protocols.errors.complaints import Complaint

# Any other status is taken for a passing fault, so it is tried again and elsewhere.
CAUSE_OF_STATUS = {
    **dict.fromkeys(range(300, 400), Cause.REDIRECT),
    400: Cause.BAD_REQUEST,
    401: Cause.AUTH,
    402: Cause.BILLING,
    403: Cause.FORBIDDEN,
    404: Cause.UNKNOWN_MODEL,
    405: Cause.UNKNOWN_MODEL,
    407: Cause.LASTING_ERROR,
    410: Cause.UNKNOWN_MODEL,
    413: Cause.TOO_LARGE,
    422: Cause.BAD_REQUEST,
    429: Cause.RATE_LIMIT,
    431: Cause.TOO_LARGE,
    451: Cause.FORBIDDEN,
    498: Cause.BUSY,
    503: Cause.BUSY,
    508: Cause.LOOP,
    529: Cause.BUSY,
}
_BAD_IMAGES = (
    *("invalid_image", "invalid_image_format", "invalid_base64_image"),
    *("invalid_image_url", "invalid_image_mode", "image_parse_error"),
    *("image_too_large", "image_too_small", "image_file_too_large"),
    *("unsupported_image_media_type", "empty_image_file"),
    *("failed_to_download_image", "image_file_not_found"),
)
# An error inside a stream may have only the name of a status.
STATUS_OF_NAME = {
    "invalid_request_error": 400,
    "invalid_argument": 400,
    "failed_precondition": 400,
    "authentication_error": 401,
    "unauthenticated": 401,
    "billing_error": 402,
    "permission_error": 403,
    "permission_denied": 403,
    "not_found_error": 404,
    "not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "resource_exhausted": 429,
    "server_error": 500,
    "api_error": 500,
    "unavailable": 503,
    "overloaded_error": 529,
    # The Responses API's
    "data_residency_mismatch": 403,
    **dict.fromkeys(_BAD_IMAGES, 400),
    "invalid_prompt": 400,
    "invalid_encrypted_content": 400,
}


class Sign(NamedTuple):
    """A pattern that means `cause`, under one of these statuses or under none."""

    cause: Cause
    statuses: Collection[int]
    pattern: str

    def shows(self, status: int | None, text: str) -> bool:
        if status is not None and status not in self.statuses:
            return False
        return says(self.pattern, text)


def says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None


_REFUSALS = frozenset(range(400, 500)) - {401, 407}
_ANY = _REFUSALS | {500, 502}
_NOT_A_LIMIT = _ANY - {429}

# Matched against the codes, one to a line. The first match wins.
CODES = [
    Sign(
        Cause.AUTH, _ANY, r"^(api_key_(invalid|expired)|invalid_api_key|expired_key)$"
    ),
    Sign(
        Cause.FLAGGED,
        _NOT_A_LIMIT,
        r"(content_filter(ed)?|content_policy_violation|(bio|cyber)_policy"
        r"|(misalignment|aipolicy)_(policy_)?violation|flagged_input|moderation_blocked"
        r"|data_inspection_failed|prohibited_content|sensitive_content_detected)$",
    ),
    Sign(
        Cause.TOO_LONG,
        _NOT_A_LIMIT,
        r"context_(length|window)_exceeded|exceed_context_size",
    ),
    Sign(Cause.SIGNATURE, (400,), r"^invalid_encrypted_content$"),
    Sign(Cause.BAD_CALL, (400,), r"^tool_use_failed$"),
    Sign(Cause.UNKNOWN_MODEL, _REFUSALS, r"^model_(not_found|decommissioned)$"),
    Sign(
        Cause.QUOTA,
        _ANY - {402},
        r"spend(ing)?_(limit|cap)|^insufficient_quota$|^quota_exhausted$"
        r"|^budget_exceeded$|usage_limit_(reached|exceeded)",
    ),
    Sign(
        Cause.BILLING,
        _ANY,
        r"^billing_|insufficient_(balance|credit|funds)|^arrearage$"
        r"|^blocked_api_access$",
    ),
    Sign(Cause.RATE_LIMIT, _ANY, r"^rate_limit(_exceeded|_error|ed)?$|^too_many_req"),
    Sign(Cause.BUSY, _NOT_A_LIMIT, r"^(server_is_)?overloaded(_error)?$"),
    # Whatever it says of the account, another target may well take the request.
    Sign(
        Cause.FORBIDDEN,
        (400,),
        r"^(organization|account|workspace|project|cmek)_|key_creator"
        r"|^failed_precondition$",
    ),
]

_OVERFLOW = (
    r"\b(prompt|input).(is )?too.long|input token count.{0,30}(exceeds|but model only)"
    r"|(exceeds?|longer than|greater than) (the )?(model's |available |maximum ){0,3}"
    r"(context|model).(window|length|size)"
    r"|context.(length|window).exceed|exceed_context_size"
    r"|maximum (context|prompt|allowed input) length (is|of) \d|too large for model"
    r"|exceeded model token limit|range of input length should be"
    r"|prompt token count of \d+ exceeds|input tokens exceed the configured limit"
    r"|prompt exceeds max length"
)
# A server's own fault may come with such advice too.
_HINT_OF_OVERFLOW = (
    r"maximum (context|prompt|allowed input) length|reduce the length of the messages"
)
# Narrow on purpose: this verdict is final, and one that is missed costs only a try.
_FLAGGED = (
    r"\b(input|prompt|content|message) (was|has been|is) flagged"
    r"|(blocked|filtered|rejected|violat\w{1,4})\b.{0,60}\bcontent "
    r"(management |filtering |moderation )?(polic|filter)"
    r"|contain inappropriate content|content exists risk|considered high risk"
    r"|content violates (our )?usage"
)
_NO_MONEY = (
    r"(credit|balance)s? (is |are )?(too low|depleted|exhausted)"
    r"|insufficient (account )?(balance|credit|funds)|out of credits"
    r"|reached your specified (\w{1,20} )?API usage limits"
    r"|\bkey limit exceeded|plan package has expired"
)
# Matched against all that the upstream says. The first match wins.
WORDINGS = [
    Sign(
        Cause.AUTH,
        (400,),
        r"\b(API_KEY_INVALID|API key (not valid|expired)|incorrect API key"
        r"|invalid.api.key)\b",
    ),
    Sign(Cause.TOO_LONG, (400, 413, 422, 500), _OVERFLOW),
    Sign(Cause.TOO_LONG, (400, 413, 422), _HINT_OF_OVERFLOW),
    Sign(Cause.TOO_LARGE, (400,), r"payload size exceeds the limit"),
    Sign(
        Cause.SIGNATURE,
        (400,),
        r"\bthought.?signature|thinking`? block|Expected `thinking`"
        r"|invalid_encrypted_content",
    ),
    Sign(
        Cause.SIGNATURE,
        (400, 404, 422),
        r"provided without its required .{0,20}item|Items are not persisted when"
        r"|encrypted.content.{0,200}(could not be|not issued)"
        r"|not decrypt the provided encrypted_content"
        # Another provider's id, which goes out with the reasoning that it belongs to
        r"|Expected an ID that begins with",
    ),
    Sign(Cause.FLAGGED, (400, 403, 422, 451), _FLAGGED),
    Sign(Cause.BILLING, (400, 403, 429), _NO_MONEY),
    Sign(
        Cause.QUOTA,
        (400, 403, 429),
        r"(exceeded|reached|hit)\b.{0,40}\bspend(ing)? (cap|limit)",
    ),
    Sign(
        Cause.FORBIDDEN,
        (400,),
        r"\b(organization|account) (has been|is) (disabled|suspended|deactivated)",
    ),
    Sign(
        Cause.UNKNOWN_MODEL,
        (400,),
        r"\b(model_not_found|not a valid model|model not exist|invalid_model"
        r"|invalid model(:| name| id))",
    ),
    Sign(
        Cause.BAD_REQUEST,
        (404, 500, 501),
        f"{Complaint.IMAGES.value}|{Complaint.DOCUMENTS.value}",
    ),
]

# Of a rate limit
LONG_PERIOD = (
    r"per.?(day|week|month)|(?<![a-z])(daily|weekly|monthly)(?![a-z])"
    r"|limit reached for \d{1,3} hour|\b[TR]PD rate limit"
)
SHORT_PERIOD = r"per.?(min|sec)"
# An offer or a price names a period too, but not the limit's.
OFFER = r"\b(upgrade|subscribe)\b[^.\n]*|[$€£][\d.,]{1,12} per \w+"
# The limit itself, and not a "remaining limit".
NO_ALLOWANCE = (
    r"(?<![\w-])(?<!\w )limit: 0(?![\d.]{0,12}[1-9])"
    r"|insufficient_quota|QUOTA_EXHAUSTED"
)
REQUEST_TOO_LARGE = r"request too large for"

_REASONING = r"\breasoning(_content|_details)?\b"
UNWANTED_REASONING = _REASONING + r"\W{1,20}(is unsupported|msg\W{1,20}Extra inputs)"
