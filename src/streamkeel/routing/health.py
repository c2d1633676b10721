"""What requests have learnt of the targets. It is all the state that they share."""

import re
from collections.abc import Hashable, Sequence
from enum import Enum, auto
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from streamkeel.core.bounded import Bounded
from streamkeel.core.failure import Cause, Failure, Kind
from streamkeel.core.prompt import Prompt
from streamkeel.core.rejections import Rejections
from streamkeel.core.schedule import Standing
from streamkeel.core.struggle import Struggle
from streamkeel.core.target import Target
from streamkeel.routing.struggles import Struggles

COOLDOWN = 30
LONGEST_COOLDOWN = 3600
# Claude Code waits up to 40 s between tries, longer than a cooldown. A target stays in
# doubt across such a gap, or each of those tries would set off a new round of ours.
DOUBT = 120
_NAMES_CALLER = re.compile(rb"session-id|agent-id|api-key|authorization")
_TELLING = 2000  # characters at the end of a text


class Blame(Enum):
    """Whose fault a failure shows, and so who should keep away from the target."""

    TARGET = auto()  # everyone
    UNCLEAR = auto()  # this conversation; everyone, once a second fares no better
    REQUEST = auto()  # this conversation alone


_OF_THE_TARGET = {
    *(Cause.UNREACHABLE, Cause.BUSY, Cause.RATE_LIMIT),
    *(Cause.AUTH, Cause.QUOTA),
    *(Cause.CERTIFICATE, Cause.REDIRECT, Cause.LOOP),
}
# A prompt can bring these on: by its length, its price, or a feature or bug it meets.
_UNCLEAR = {
    *(Cause.RESET, Cause.EOF, Cause.STALL, Cause.MALFORMED),
    *(Cause.UPSTREAM_ERROR, Cause.LASTING_ERROR, Cause.BILLING, Cause.UNKNOWN_MODEL),
}


def blame(target: Target, cause: Cause) -> Blame:
    if target.provider.passes_credentials and cause.status < 500:
        return Blame.REQUEST  # its own account is at fault
    if cause in _OF_THE_TARGET:
        return Blame.TARGET
    if cause in _UNCLEAR:
        return Blame.UNCLEAR
    return Blame.REQUEST


def _conversation_of(prompt: Prompt) -> Hashable:
    """The same for each turn and retry of one conversation, and holding none of it."""
    names = [value for name, value in prompt.headers if _NAMES_CALLER.search(name)]
    words = [text[-_TELLING:] for text in prompt.opening_words()]
    return hash((*names, *words))


class Cooldown(Struct):
    until: float
    cause: Cause


class Plan(NamedTuple):
    targets: list[Target]  # in the order in which to try them
    one_try: bool
    standing: Standing
    conversation: Hashable
    struggle: Struggle  # of this turn, in the client's earlier requests


class Health:
    """The targets that failed lately, for everyone or for one conversation."""

    def __init__(self) -> None:
        self.cooldowns: Bounded[str, Cooldown] = Bounded()  # by target, for everyone
        self.rejections = Rejections()
        self.struggles = Struggles()
        self._private: Bounded[tuple[str, Hashable], Cooldown] = Bounded()
        # Who last failed at each target for an unclear reason, with no success since.
        self._witnesses: Bounded[str, Hashable] = Bounded()

    def failed(
        self, target: Target, failure: Failure, now: float, conversation: Hashable
    ) -> None:
        wait = min(max(failure.delay or 0, COOLDOWN), LONGEST_COOLDOWN)
        cooldown = Cooldown(now + wait, failure.cause)
        fault = blame(target, failure.cause)
        if fault is Blame.UNCLEAR:
            witness = self._witnesses.get(target.name, conversation)
            self._witnesses.put(target.name, conversation)
            if witness != conversation and self._in_doubt(target, witness, now):
                fault = Blame.TARGET
        if fault is Blame.TARGET:
            self.cooldowns.put(target.name, cooldown)
        if fault is not Blame.TARGET or failure.cause in _UNCLEAR:
            self._private.put((target.name, conversation), cooldown)

    def succeeded(self, target: Target, conversation: Hashable) -> None:
        self.cooldowns.pop(target.name, None)
        self._witnesses.pop(target.name, None)
        self._private.pop((target.name, conversation), None)

    def forget_expired(self, now: float) -> None:
        """Drops what can no longer change a plan."""
        self.struggles.forget_expired(now)
        for key, cooldown in list(self._private.items()):
            if now >= cooldown.until + DOUBT:
                del self._private[key]

    def tables(self) -> list[dict[Any, Any]]:
        """A copy of an entry serves just as well."""
        return [self.cooldowns, self._private, self._witnesses, self.struggles.latest]

    def plan(self, prompt: Prompt, targets: Sequence[Target], now: float) -> Plan:
        """Cooling targets go last. If all are in doubt, the likeliest gets one try."""
        conversation = _conversation_of(prompt)
        standing = _StandingOf(conversation, self)
        struggle = self.struggles.recall(conversation, prompt, now)
        if not (self.cooldowns or self._private):
            return Plan(list(targets), False, standing, conversation, struggle)
        one_try = all(self._in_doubt(target, conversation, now) for target in targets)

        def rank(target: Target) -> tuple[bool, float]:
            cooldown = self._cooldown(target, conversation)
            if cooldown and (one_try or now < cooldown.until):
                return cooldown.cause.kind is Kind.TARGET, cooldown.until
            return False, -inf

        ranked = sorted(targets, key=rank)
        return Plan(ranked, one_try, standing, conversation, struggle)

    def _cooldown(self, target: Target, conversation: Hashable) -> Cooldown | None:
        shared = self.cooldowns.get(target.name)
        own = self._private.get((target.name, conversation))
        return max(filter(None, (shared, own)), key=lambda c: c.until, default=None)

    def _in_doubt(self, target: Target, conversation: Hashable, now: float) -> bool:
        cooldown = self._cooldown(target, conversation)
        return cooldown is not None and now < cooldown.until + DOUBT


class _StandingOf(NamedTuple):
    """The `Standing` to which one conversation's request reports."""

    conversation: Hashable
    health: Health

    @property
    def rejections(self) -> Rejections:
        return self.health.rejections

    def failed(self, target: Target, failure: Failure, now: float) -> None:
        self.health.failed(target, failure, now, self.conversation)

    def succeeded(self, target: Target) -> None:
        self.health.succeeded(target, self.conversation)
