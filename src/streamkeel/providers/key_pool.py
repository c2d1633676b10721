"""An upstream's keys: which are resting, and which conversation sits on which."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from streamkeel.config.keys import Key
from streamkeel.core.bounded import Bounded
from streamkeel.core.failure import Cause
from streamkeel.core.outlook import Outlook
from streamkeel.providers.key_rest import Rest

_EVERY_MODEL = ""
_MOST_DOUBTS = 8  # once so many keys have turned a request away, every rest is heeded
Condition = Literal["ready", "limited", "spent", "refused"]
_CONDITIONS: dict[Cause, Condition] = {
    Cause.RATE_LIMIT: "limited",
    Cause.QUOTA: "spent",
    Cause.BILLING: "spent",
}


class KeyState(NamedTuple):
    """One key, as people are told of it."""

    label: str
    state: Condition
    back_in: float | None  # seconds, until it is used again
    requests: int
    models: tuple[str, ...] = ()  # if it rests only for these


class KeyMemory:
    """What has been learnt of keys, by their values, so that it outlives a reload."""

    def __init__(self) -> None:
        self.rests: Bounded[tuple[str, str], Rest] = Bounded()  # by key and model
        self.seats: Bounded[tuple[Hashable, str], str] = Bounded()
        self.requests: Counter[str] = Counter()


class KeyPool:
    """A conversation begins on the first key that is ready, and stays while it can.

    Limits and prompt caches are mostly by model, so rests and seats are too. `tried`
    holds the labels of the keys that have just turned the request in hand away.
    """

    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys = keys
        self.memory = KeyMemory()
        self._by_value = {key.value: key for key in keys}

    def choose(
        self, conversation: Hashable, model: str, tried: Collection[str], now: float
    ) -> Key:
        """If all are resting, the likeliest: only the upstream knows for sure."""
        seated = self._by_value.get(self.memory.seats.get((conversation, model), ""))
        for key in filter(None, (seated, *self.keys)):
            if key.label not in tried and self._is_ready(key, model, now):
                self.memory.seats.put((conversation, model), key.value)
                return key
        if seated and not tried and self._may_be_for_nothing(seated, model):
            return seated
        candidates = self.keys
        if tried:
            candidates = list(self._worth_a_try(model, tried, now)) or self.keys
        return min(candidates, key=lambda key: self._rank(key, model, now))

    def rest(self, key: Key, model: str, rest: Rest) -> None:
        if rest.is_for_every_model:
            model = _EVERY_MODEL
        self.memory.rests.put((key.value, model), rest)

    def accepted(self, key: Key, model: str, sent: float) -> None:
        """A request that was sent before a rest began says nothing of it."""
        rest = self.memory.rests.get((key.value, model))
        if rest and rest.is_guess and rest.since < sent < rest.until:
            self._wake_all_like(rest, model, sent)
        for scope in (model, _EVERY_MODEL):
            rest = self.memory.rests.get((key.value, scope))
            if rest and rest.since < sent:
                del self.memory.rests[key.value, scope]

    def unfit(
        self, key: Key, model: str, tried: Collection[str], now: float
    ) -> Outlook | None:
        """It cannot take this one request. None if no other key soon could."""
        if self._is_ready(key, model, now):  # so that nobody waits for it
            self.memory.rests.pop((key.value, model), None)
        outlook = self.outlook(model, tried, now)
        if outlook.has_other or outlook.cause == Cause.RATE_LIMIT.label:
            return outlook
        return None

    def outlook(self, model: str, tried: Collection[str], now: float) -> Outlook:
        if any(self._worth_a_try(model, tried, now)):
            return Outlook(has_other=True)
        none = f"None of its {len(self.keys)} keys"
        rests = {key.label: self._rest_of(key, model) for key in self.keys}
        ending = {label: r for label, r in rests.items() if r and r.ends_by_itself}
        if not ending:
            return Outlook(words=f"{none} was accepted")
        soon = {label: rest for label, rest in ending.items() if rest.ends_soon(now)}
        cause = Cause.RATE_LIMIT if soon else Cause.QUOTA
        known = {
            label: r.until for label, r in (soon or ending).items() if not r.is_guess
        }
        if not known:
            return Outlook(cause=cause.label, words=f"{none} has room")
        first = min(known, key=known.__getitem__)
        wait = max(known[first] - now, 0)
        words = f"{none} has room; {first} is back in {in_words(wait)}"
        return Outlook(cause=cause.label, wait=wait, words=words)

    def states(self, now: float) -> list[KeyState]:
        """A refused key shows so until it is accepted, though it may be tried."""
        resting: dict[str, dict[str, Rest]] = defaultdict(dict)
        for (value, model), rest in self.memory.rests.items():
            if now < rest.until or not rest.ends_by_itself:
                resting[value][model] = rest
        return [self._state(key, resting[key.value], now) for key in self.keys]

    def _state(self, key: Key, rests: dict[str, Rest], now: float) -> KeyState:
        requests = self.memory.requests[key.value]
        if not rests:
            return KeyState(key.label, "ready", None, requests)
        rest = max(
            rests.values(), key=lambda rest: (rest.is_for_every_model, rest.until)
        )
        condition = _CONDITIONS.get(rest.cause, "refused")
        models = () if rest.is_for_every_model else tuple(sorted(rests))
        return KeyState(
            key.label, condition, max(rest.until - now, 0), requests, models
        )

    def _worth_a_try(
        self, model: str, tried: Collection[str], now: float
    ) -> Iterator[Key]:
        """A rest whose length we only guessed is little reason to fail a request."""
        doubts_guesses = len(tried) < _MOST_DOUBTS
        for key in self.keys:
            if key.label in tried:
                continue
            rest = self._rest_of(key, model)
            if rest is None or rest.until <= now:
                yield key
            elif rest.is_guess and doubts_guesses:
                yield key

    def _may_be_for_nothing(self, key: Key, model: str) -> bool:
        """One prompt can bring such a rest on every key, as by a search or a filter."""
        rest = self._rest_of(key, model)
        return rest is not None and rest.is_guess and not rest.is_for_every_model

    def _wake_all_like(self, needless: Rest, model: str, sent: float) -> None:
        """One key's rest proved needless, so the others' may be as well."""
        for key in self.keys:
            rest = self.memory.rests.get((key.value, model))
            if rest is None or not rest.is_guess:
                continue
            if rest.cause is needless.cause and rest.since < sent:
                del self.memory.rests[key.value, model]

    def _is_ready(self, key: Key, model: str, now: float) -> bool:
        rest = self._rest_of(key, model)
        return rest is None or rest.until <= now

    def _rank(self, key: Key, model: str, now: float) -> tuple[int, float]:
        """Long rests are doubted in turn, in case a person has raised the quota."""
        rest = self._rest_of(key, model)
        if rest is None:
            return 0, -math.inf
        if rest.ends_soon(now):
            return 0, rest.until
        return 1, rest.since

    def _rest_of(self, key: Key, model: str) -> Rest | None:
        rests = (self.memory.rests.get((key.value, m)) for m in (model, _EVERY_MODEL))
        return max(filter(None, rests), key=lambda rest: rest.until, default=None)


def in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{math.ceil(seconds)} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
