"""What every provider is."""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Self
from urllib.parse import urlsplit

import httpx

from streamkeel.config.keys import Key
from streamkeel.config.presets import PRESETS
from streamkeel.config.settings import SettingsError, Upstream
from streamkeel.core.dialect import Dialect
from streamkeel.core.failure import Headers
from streamkeel.core.target import Access, Facts
from streamkeel.net.masking import SHORTEST_KEY
from streamkeel.providers.additions import Additions
from streamkeel.providers.key_pool import KeyPool, KeyState


class Provider(ABC):
    """One `[upstreams.NAME]`: it lends each attempt an address and credentials.

    It lends the first of its keys. `holding` gives a twin that lends another.
    """

    serves_old_models = False  # the very ones, and not their successors by their names
    pin: bytes | None = None

    def __init__(
        self,
        name: str,
        settings: Upstream,
        keys: Sequence[Key] | None,
        env: Mapping[str, str],
    ) -> None:
        self.name = name
        self.settings = settings
        self.preset = PRESETS[settings.kind]
        self.pool = KeyPool(keys or ())
        self.held = next(iter(self.pool.keys), None)
        self.passes_credentials = settings.pass_client_credentials
        address = (settings.base_url or self.vendor_url()).partition("?")[0]
        self.base_url = address.strip().rstrip("/")
        self._additions = Additions(f"upstreams.{name}", settings, env)
        self._env = env

    @property
    def is_relay(self) -> bool:
        return self.settings.kind == "streamkeel"

    @property
    def key(self) -> str | None:
        return self.held.value if self.held else None

    @property
    def secrets(self) -> list[str]:
        """Every key, and all else in the settings that is to be masked like one."""
        return self._secrets_with(key.value for key in self.pool.keys)

    def _secrets_with(self, keys: Iterable[str]) -> list[str]:
        secrets = [*keys, *self._additions.secrets]
        # A stand-in such as "k" is no secret, and would match all over a message.
        return [secret for secret in secrets if len(secret) >= SHORTEST_KEY]

    @abstractmethod
    def vendor_url(self) -> str: ...

    @abstractmethod
    def dialect(self, model: str) -> Dialect: ...

    def dialect_given(self, model: str, facts: Facts) -> Dialect:
        """Where a provider has two, the model's facts choose."""
        return self.dialect(model)

    def key_header(self, key: str) -> tuple[bytes, bytes]:
        return b"authorization", f"Bearer {key}".encode()

    def origin(self, model: str) -> str:
        """The tag on signatures that this model can read. Transcripts hold it."""
        place = zlib.crc32(f"{self.base_url} {model}".encode())
        return f"{self.dialect(model).name}-{place:08x}"

    def serving(self, model: str) -> "Provider":
        """A cloud has another address and header for some of its models."""
        return self

    def holding(self, key: Key) -> Self:
        twin = copy.copy(self)
        twin.held = key
        return twin

    def key_states(self, now: float) -> list[KeyState]:
        return self.pool.states(now)

    def advice_on_credentials(self) -> str:
        if self.held is None:
            return "set api_key_env or api_key_file for this upstream"
        if file := self.settings.api_key_file:
            return f"put a valid key in {file}"
        return f"put a valid key in {self.held.label}"

    def check(self) -> None:
        """Raises a `SettingsError` if it cannot be used."""
        try:
            httpx.URL(self.base_url).host  # noqa: B018
            urlsplit(self.base_url)
        except (httpx.InvalidURL, ValueError):
            problem = "base_url has no valid host name"
            raise SettingsError(f"upstreams.{self.name}: {problem}") from None
        header, _ = self.key_header("")
        if len(self.pool.keys) > 1 and header in dict(self._additions.headers):
            problem = f"{header.decode()} would replace every key of the pool"
            raise SettingsError(f"upstreams.{self.name}.headers: {problem}")

    async def lend(self, path: str) -> Access:
        if self.held is None:
            return self.access(path, [])
        self.pool.memory.requests[self.held.value] += 1
        return self.access(path, [self.key_header(self.held.value)])

    def access(
        self, path: str, credentials: Headers, secrets: Sequence[str] = ()
    ) -> Access:
        """`secrets` are those in `credentials` that the settings do not hold."""
        additions = self._additions
        return Access(
            self.base_url,
            additions.with_query(self.base_url + path),
            list(dict([*credentials, *additions.headers]).items()),
            self._secrets_with([self.key or "", *secrets]),
            self.settings.http2,
            self.held.label if self.held else "",
            additions.proxy,
            self.pin,
            body=self.settings.body,
        )

    def heard(self, status: int) -> None:  # noqa: B027
        """Only a provider with a login has anything to learn."""
