"""For how long a key is left alone, by what its upstream said in turning it away."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from streamkeel.core.failure import Cause, Failure

SOON = 120  # seconds, for which a client can be asked to wait
_LIMIT_GUESS = 30
_LASTING_GUESS = 600
_LONGEST = 32 * 24 * 3600
_RESET_LAG = 600  # after midnight, in which a day's quota may not yet be renewed
_OF_THE_WHOLE_KEY = (Cause.AUTH, Cause.BILLING)
_OF_ONE_MODEL = (Cause.RATE_LIMIT, Cause.QUOTA, Cause.FORBIDDEN)
_NOT_A_DAYS_QUOTA = re.compile(r"spend|monthly|limit: 0(?![\d.]*[1-9])", re.IGNORECASE)
_NOT_FOR_THIS_ACCOUNT = re.compile(r"not have access|to new users", re.IGNORECASE)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 24 * 3600}
_NUMBER = r"\d{1,15}(?:\.\d{1,12})?"
_AMOUNT = rf"({_NUMBER})(ms|s|m|h|d)"
# A bare number is a wait, or a date in seconds or in milliseconds.
_FIRST_DATE = 10**9


class Rest(NamedTuple):
    """Why a key is not used, and until when."""

    cause: Cause
    since: float
    until: float
    is_guess: bool  # the upstream named no time

    @property
    def is_for_every_model(self) -> bool:
        return self.cause in _OF_THE_WHOLE_KEY

    @property
    def ends_by_itself(self) -> bool:
        return self.cause in (Cause.RATE_LIMIT, Cause.QUOTA)

    def ends_soon(self, now: float) -> bool:
        if self.is_guess:
            return self.cause is Cause.RATE_LIMIT
        return self.until - now <= SOON


def rest_after(
    failure: Failure, headers: Mapping[str, str], now: float, *, pacific_days: bool
) -> Rest | None:
    """None if the failure says nothing of the key."""
    cause = failure.cause
    if cause not in (*_OF_THE_WHOLE_KEY, *_OF_ONE_MODEL):
        return None
    seconds = _stated_wait(failure, headers, pacific_days=pacific_days)
    if seconds:
        return Rest(cause, now, now + min(seconds, _LONGEST), is_guess=False)
    guess = _LIMIT_GUESS if cause is Cause.RATE_LIMIT else _LASTING_GUESS
    return Rest(cause, now, now + guess, is_guess=True)


def is_beyond_the_key(failure: Failure) -> bool:
    """Whether a key of another tier or project may take this very request."""
    if failure.cause is Cause.UNKNOWN_MODEL:
        return _NOT_FOR_THIS_ACCOUNT.search(failure.detail) is not None
    return failure.cause is Cause.OVER_LIMIT


def _stated_wait(
    failure: Failure, headers: Mapping[str, str], *, pacific_days: bool
) -> float | None:
    date = _upstreams_date(headers)
    seconds = failure.delay or _until_reset(headers, date)
    if failure.cause is Cause.RATE_LIMIT:
        return seconds
    if failure.cause is not Cause.QUOTA:
        return None
    # Google states a short delay even when the day's quota is gone.
    if seconds > SOON:
        return seconds
    if pacific_days and not _NOT_A_DAYS_QUOTA.search(failure.detail):
        return _until_pacific_midnight(date)
    return None


def _upstreams_date(headers: Mapping[str, str]) -> datetime:
    """Its own clock, where it gives it: ours may differ."""
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("date", "")[:100])
        if date.year < datetime.max.year:
            return date.replace(tzinfo=date.tzinfo or UTC)
    return datetime.now(UTC)


def _until_reset(headers: Mapping[str, str], date: datetime) -> float:
    """Until each limit that has nothing remaining is renewed."""
    waits = [0.0]
    for name, value in headers.items():
        if "ratelimit" in name and "remaining" in name and value == "0":
            reset = headers.get(name.replace("remaining", "reset"), "")
            waits.append(_seconds_until(reset, date))
    return max(waits)


def _seconds_until(reset: str, date: datetime) -> float:
    if re.fullmatch(f"(?:{_AMOUNT}){{1,5}}", reset):
        amounts = re.findall(_AMOUNT, reset)
        return sum(float(amount) * _SECONDS[unit] for amount, unit in amounts)
    if re.fullmatch(_NUMBER, reset):
        number = float(reset)
        if number > _FIRST_DATE * 1000:
            number /= 1000
        return number - date.timestamp() if number > _FIRST_DATE else number
    try:
        return (datetime.fromisoformat(reset) - date).total_seconds()
    except (ValueError, TypeError):
        return 0


def _until_pacific_midnight(date: datetime) -> float | None:
    zone = _pacific()
    began = datetime.combine(date.astimezone(zone).date(), time(), zone)
    if date.timestamp() - began.timestamp() < _RESET_LAG:
        return None
    return (began + timedelta(days=1)).timestamp() - date.timestamp()


def _pacific() -> tzinfo:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    try:
        return ZoneInfo("America/Los_Angeles")
    except ZoneInfoNotFoundError:  # a small container; in summer this is an hour late
        return timezone(timedelta(hours=-8))
