"""How many attempts a request gets, on which target, and after what wait."""

import random
from collections.abc import Sequence

from msgspec import Struct

from streamkeel.config import Target
from streamkeel.failure import Cause, Failure, Kind

COOLDOWN = 30
LONGEST_COOLDOWN = 3600
# Claude Code waits up to 40 s between tries, longer than a cooldown. A target stays in doubt across
# such a gap, or each of those tries would set off a new round of ours.
DOUBT = 120
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8
TRIES_BEFORE_FAILOVER = 2  # a move costs the prompt cache, so one blip does not cause it


class Cooldown(Struct):
    until: float
    cause: Cause


class Health:
    """The targets that failed lately. The only state that requests share."""

    def __init__(self) -> None:
        self.cooldowns: dict[str, Cooldown] = {}

    def failed(self, target: Target, failure: Failure, now: float) -> None:
        self.cooldowns = {name: c for name, c in self.cooldowns.items() if now < c.until + DOUBT}
        wait = min(max(failure.delay or 0, COOLDOWN), LONGEST_COOLDOWN)
        self.cooldowns[target.name] = Cooldown(now + wait, failure.cause)

    def succeeded(self, target: Target) -> None:
        if self.cooldowns:
            self.cooldowns.pop(target.name, None)

    def plan(self, targets: Sequence[Target], now: float) -> tuple[list[Target], bool]:
        """The targets with the cooling ones last, and whether the request gets only one try."""
        if not self.cooldowns:
            return list(targets), False

        def until(target: Target) -> float:
            return self.cooldowns[target.name].until if target.name in self.cooldowns else float("-inf")

        in_doubt = all(now < until(target) + DOUBT for target in targets)
        return sorted(targets, key=lambda target: max(until(target), now)), in_doubt


class Attempts:
    def __init__(
        self, targets: Sequence[Target], limit: int, one_try: bool, health: Health, seed: str
    ) -> None:
        self.target = targets[0]
        self._others = list(targets[1:])  # in the order in which they are tried next
        self._untried = len(self._others)
        self._limit = limit
        self._left = 0 if one_try else limit
        self._health = health
        self._seed = seed  # of the jitter, so that a recording replays with the same timing
        self._tries = 0  # on this target, since the last progress
        self._stalls: dict[str, int] = {}
        self._failures: dict[str, Failure] = {}  # each target's latest, oldest first
        self._not_before: dict[str, float] = {}

    @property
    def failure(self) -> Failure | None:
        """The one to report. While any target's fault may pass, the client should hear that and retry."""
        latest = list(reversed(self._failures.values()))
        return next(
            (failure for failure in latest if failure.kind is Kind.PASSING), latest[0] if latest else None
        )

    def note(self, failure: Failure, *, secondary: bool) -> None:
        failure.upstream = self.target.provider.name
        if not (secondary and self._failures):
            self._failures.pop(self.target.name, None)
            self._failures[self.target.name] = failure

    def progressed(self) -> None:
        self._left, self._tries, self._stalls = self._limit, 0, {}
        self._health.succeeded(self.target)

    def next(self, failure: Failure, now: float, patience: float, *, leave: bool) -> float | None:
        """Move on to the next attempt and return the wait before it, or None if there is none.

        The target is given up if told to `leave` it, or if it asks for a wait longer than `patience`.
        """
        self._tries += 1
        if failure.cause is Cause.STALL:
            self._stalls[self.target.name] = self._stalls.get(self.target.name, 0) + 1
        given_up = leave or (failure.delay or 0) > patience or self._stalls.get(self.target.name, 0) > 1
        had_its_turn = self._tries >= TRIES_BEFORE_FAILOVER or self._left <= self._untried or failure.delay
        moving = given_up or (failure.kind is Kind.PASSING and self._untried and had_its_turn)
        if (moving or not self._left) and self._blames_target(failure):
            self._health.failed(self.target, failure, now)
        if not self._left or (moving and not self._others):
            return None

        self._left -= 1
        if moving:
            self._others += [] if given_up else [self.target]
            self._not_before[self.target.name] = now + (failure.delay or 0)
            self.target, self._tries = self._others.pop(0), 0
            self._untried = max(self._untried - 1, 0)
            return max(self._not_before.get(self.target.name, now) - now, 0)
        if failure.kind is not Kind.PASSING:
            return 0
        jitter = random.Random(f"{self._seed} {self._left} {self._tries}").random()
        backoff = min(FIRST_BACKOFF * 2.0 ** (self._tries - 1), LONGEST_BACKOFF)
        return failure.delay + jitter * FIRST_BACKOFF if failure.delay else backoff * (0.5 + jitter / 2)

    def _blames_target(self, failure: Failure) -> bool:
        """One client's own fault must not cool a target for the others."""
        if self.target.provider.settings.pass_client_credentials and 400 <= failure.cause.status < 500:
            return False
        return failure.kind in (Kind.PASSING, Kind.TARGET) and failure.cause is not Cause.UNSUPPORTED
