"""Where a request can go: one model, at one provider, in one dialect."""

from collections.abc import Collection, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from streamkeel.core.failure import Failure, Headers, Json
from streamkeel.core.level import Level
from streamkeel.core.outlook import Outlook

if TYPE_CHECKING:
    from streamkeel.core.dialect import Dialect


class Facts(Struct, frozen=True):
    """How to ask one model. Recordings store these, so each needs a default."""

    max_output: int | None = None
    prefill: bool = False  # continues a reply that ends the request
    thinking_levels: tuple[Level, ...] | None = ()  # None: it thinks as it likes
    thinking_budget: tuple[int, int] | None = None
    media_in_results: bool = True  # takes images inside a tool's result
    search_with_tools: bool = True  # takes functions beside search or a JSON schema
    signed_calls: bool = False  # rejects a replayed call that has no signature
    sampling: bool = True  # takes temperature, top_p and top_k
    needs_reasoning: bool = False  # rejects a replayed call that has no reasoning
    continues: bool = False  # goes on past max_output in a further request
    thinking_switch: bool = False  # stops thinking on `thinking: {type: "disabled"}`
    cache_mark: bool = False  # caches the prompt only if `cache_control` asks
    cache_key: bool = False  # takes `prompt_cache_key`
    think_tags: bool = True  # may write its reasoning between <think> tags
    streams_calls: bool = False  # sends a call's arguments in pieces, if asked to
    responses_api: bool = False  # of its provider's two APIs, it needs the newer


class Access(NamedTuple):
    """Where one attempt goes, and with which credentials."""

    base_url: str  # connections to it may be used again
    url: str
    headers: Headers
    secrets: list[str]  # to be masked wherever the upstream echoes them
    http2: bool = True  # may be offered, if the upstream has TLS
    key_label: str = ""  # names the key for people, and is no part of it
    proxy: str | None = None  # in place of the environment's; "" for none
    pin: bytes | None = None  # the SHA-256 of the one certificate to accept
    body: Json | None = None  # laid over the request's own


class Lender(Protocol):
    """A provider, as an attempt sees it."""

    name: str
    passes_credentials: bool  # each client brings its own

    async def lend(self, path: str) -> Access:
        """Raises a `Failure` if it has no credentials to give."""

    def heard(self, status: int) -> None:
        """How the attempt was answered."""


class KeyRing(Protocol):
    """The keys with which a target can be asked. Each makes a target of its own.

    `tried` holds the labels of those that have just turned the request away.
    """

    def choose(
        self, conversation: Hashable, tried: Collection[str], now: float
    ) -> "Target": ...

    def accepted(self, target: "Target", sent: float) -> None: ...

    def failed(
        self,
        target: "Target",
        failure: Failure,
        headers: Headers,
        tried: Collection[str],
        now: float,
    ) -> Outlook | None:
        """None if no other key would fare better or worse."""


class Target(Struct, frozen=True, eq=False, dict=True):
    provider: Lender
    model: str
    facts: Facts
    dialect: "Dialect"
    origin: str  # tags the signatures that only this target can read
    ring: KeyRing | None = None
    key: str = ""  # its key's label, if its upstream has several

    @cached_property
    def name(self) -> str:
        return f"{self.provider.name}/{self.model}"
