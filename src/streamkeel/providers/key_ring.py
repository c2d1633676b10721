"""One model of one upstream, as a target for each of that upstream's keys."""

import hashlib
from collections.abc import Collection, Hashable

from msgspec.structs import replace

from streamkeel.config.keys import Key
from streamkeel.core.failure import Failure, Headers, RelayedFailure
from streamkeel.core.outlook import Outlook
from streamkeel.core.target import Target
from streamkeel.protocols.responses.dialect import Responses
from streamkeel.providers.base import Provider
from streamkeel.providers.key_rest import is_beyond_the_key, rest_after


class PoolRing:
    """The `KeyRing` of a provider's pool.

    What belongs to one target, as a checkpoint does, thereby belongs to one key. A
    single key's rests are only shown: with no other to go to, they decide nothing.
    """

    def __init__(self, provider: Provider, target: Target) -> None:
        self._provider = provider
        self._pool = provider.pool
        self._model = target.model
        self._plain = replace(target, ring=self)
        self._is_pool = len(self._pool.keys) > 1
        self._targets: dict[Key, Target] = {}
        self.first = self._target_of(self._pool.keys[0])

    def choose(
        self, conversation: Hashable, tried: Collection[str], now: float
    ) -> Target:
        if not self._is_pool:
            return self.first
        return self._target_of(self._pool.choose(conversation, self._model, tried, now))

    def accepted(self, target: Target, sent: float) -> None:
        self._pool.accepted(self._key_of(target), self._model, sent)

    def failed(
        self,
        target: Target,
        failure: Failure,
        headers: Headers,
        tried: Collection[str],
        now: float,
    ) -> Outlook | None:
        if isinstance(failure, RelayedFailure):
            return None  # it is about the far end's keys
        said = {
            name.decode("latin-1"): text.decode("latin-1") for name, text in headers
        }
        is_gemini = self._provider.settings.kind == "gemini"
        if rest := rest_after(failure, said, now, pacific_days=is_gemini):
            self._pool.rest(self._key_of(target), self._model, rest)
        if not self._is_pool:
            return None
        if rest:
            return self._pool.outlook(self._model, tried, now)
        if is_beyond_the_key(failure):
            return self._pool.unfit(self._key_of(target), self._model, tried, now)
        return None

    def _key_of(self, target: Target) -> Key:
        assert isinstance(target.provider, Provider)
        assert target.provider.held
        return target.provider.held

    def _target_of(self, key: Key) -> Target:
        if not self._is_pool:
            return self._plain
        if key not in self._targets:
            self._targets[key] = replace(
                self._plain,
                provider=self._provider.holding(key),
                origin=self._origin_of(key),
                key=key.label,
            )
        return self._targets[key]

    def _origin_of(self, key: Key) -> str:
        """Encrypted reasoning opens only for the account that it was written for."""
        if not isinstance(self._plain.dialect, Responses):
            return self._plain.origin
        account = hashlib.sha256(key.value.encode()).hexdigest()[:6]
        return f"{self._plain.origin}-{account}"
