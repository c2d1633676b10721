"""How many attempts a request gets, on which target, and after what wait."""

import random
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Protocol

from streamkeel.core.failure import Cause, Failure, Kind
from streamkeel.core.key_walk import KeyWalk
from streamkeel.core.rejections import Rejections
from streamkeel.core.target import Target

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8
TRIES_BEFORE_FAILOVER = 2  # a move costs the prompt cache, so one blip causes none
_MOST_STALLS = 2  # on one target; each takes minutes
_COOLING = (Kind.PASSING, Kind.TARGET)


class Standing(Protocol):
    """What outlives a request: how its targets have fared."""

    @property
    def rejections(self) -> Rejections: ...

    def failed(self, target: Target, failure: Failure, now: float) -> None: ...

    def succeeded(self, target: Target) -> None: ...


class Schedule:
    """One request's way through its targets.

    `limit` bounds the extra requests in a row that bring no progress. A target that
    turns the request away uses none of them, so the rest are always reached.
    """

    def __init__(
        self,
        targets: Sequence[Target],
        limit: int,
        one_try: bool,
        standing: Standing,
        seed: str,
        conversation: Hashable = None,
    ) -> None:
        self.target = targets[0]
        self.standing = standing
        self.keys = KeyWalk(conversation)
        self._untried = list(targets[1:])
        self._set_aside: list[Target] = []  # tried, and worth another try
        self._limit = limit
        self._left = 0 if one_try else limit
        self._seed = seed  # of the jitter, so that a replay keeps the same time
        self._tries = 0  # on this target, since the last progress
        self._just_progressed = False
        self._stalls: Counter[str] = Counter()
        self._failures: dict[str, Failure] = {}  # each target's latest, oldest first
        self._not_before: dict[str, float] = {}

    @property
    def failure(self) -> Failure | None:
        """The one to report. While any fault may pass, the client should retry."""
        latest = list(reversed(self._failures.values()))
        passing = [failure for failure in latest if failure.kind is Kind.PASSING]
        return next(iter(passing or latest), None)

    @property
    def untried(self) -> int:
        return len(self._untried)

    @property
    def allows_recovery(self) -> bool:
        return self._limit > 0

    def take_key(self, now: float) -> None:
        """Just before an attempt, since keys come back during a wait."""
        self.target = self.keys.with_key(self.target, now)

    def note(self, failure: Failure, *, secondary: bool) -> None:
        """A `secondary` failure says less than the one before it."""
        failure.upstream = self.target.provider.name
        if not (secondary and self._failures):
            self._failures.pop(self.target.name, None)
            self._failures[self.target.name] = failure

    def progressed(self) -> None:
        self._left, self._tries = self._limit, 0
        self._just_progressed = True
        self._stalls.clear()
        self.keys.progressed()
        self.standing.succeeded(self.target)

    def next(
        self, failure: Failure, now: float, patience: float, *, leave: bool
    ) -> float | None:
        """Move on to the next attempt and return the wait before it, or None.

        The target is given up if told to `leave` it, or if it asks for a wait longer
        than `patience`.
        """
        self._tries += 1
        at_once, self._just_progressed = self._just_progressed, False
        if failure.cause is Cause.STALL:
            self._stalls[self.target.name] += 1
        unusable = leave or (failure.delay or 0) > patience
        given_up = unusable or self._stalls[self.target.name] >= _MOST_STALLS
        moving = given_up or self._had_its_turn(failure)
        if (moving or not self._left) and failure.kind in _COOLING:
            self.standing.failed(self.target, failure, now)

        turned_away = unusable or failure.cause is Cause.RATE_LIMIT
        if moving and turned_away and self._untried:
            if self._limit:
                return self._move(failure, now, given_up=given_up)
            if failure.kind is Kind.TARGET:
                failure.lasting = False  # the client's next try goes to another target
        if not self._left:
            return None
        self._left -= 1
        if moving:
            return self._move(failure, now, given_up=given_up)
        if at_once and not failure.delay:
            return 0
        return self._backoff(failure)

    def _had_its_turn(self, failure: Failure) -> bool:
        if failure.kind is not Kind.PASSING or not self._untried:
            return False
        if failure.delay or self._tries >= TRIES_BEFORE_FAILOVER:
            return True
        return self._left <= len(self._untried)  # the others need what is left

    def _move(self, failure: Failure, now: float, *, given_up: bool) -> float | None:
        waiting = self._untried or self._set_aside
        if not waiting:
            return None
        self._not_before[self.target.name] = now + (failure.delay or 0)
        left_behind, self.target = self.target, waiting.pop(0)
        if not given_up:
            self._set_aside.append(left_behind)
        self._tries = 0
        return max(self._not_before.get(self.target.name, now) - now, 0)

    def _backoff(self, failure: Failure) -> float:
        if failure.kind is not Kind.PASSING:
            return 0
        jitter = random.Random(f"{self._seed} {self._left} {self._tries}").random()
        if failure.delay:
            return failure.delay + jitter * FIRST_BACKOFF
        longest = min(FIRST_BACKOFF * 2.0 ** (self._tries - 1), LONGEST_BACKOFF)
        return longest * (0.5 + jitter / 2)
