"""The seam toward upstreams: an `Ask` goes in, and events come out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from streamkeel.core.events import CutCall, Event, Usage
from streamkeel.core.failure import Failure, Headers, Json
from streamkeel.core.level import Level
from streamkeel.core.prompt import Message, Prompt
from streamkeel.core.repair import repair
from streamkeel.core.target import Target
from streamkeel.core.tether import Tether


class Ask(Struct):
    """One attempt's version of the client's prompt."""

    prompt: Prompt
    target: Target
    messages: list[Message]  # repaired, and extended for a resume
    max_tokens: int
    request_id: str = ""
    old_thinking: bool = True
    complaints: str = ""  # the upstream's rejections so far, in its own words
    plain: bool = False  # after a rejection that we do not know: as little as will do
    mid_text: bool = False  # the reply will begin inside a text
    checkpoint: str | None = None
    effort: Level | None = None  # in place of the client's, which was too high

    @property
    def is_native(self) -> bool:
        """Whether the client speaks the target's protocol, so that `extras` cross."""
        return self.target.dialect.speaks(self.prompt.protocol)

    def history(self) -> list[Message]:
        """The client's messages, repaired for this target."""
        if self.target.dialect.is_gateway:
            return list(self.prompt.messages)
        return repair(
            self.prompt,
            origin=self.target.origin if self.old_thinking else None,
            keep_unmarked=self.is_native,
        )


class Expected(Struct, frozen=True):
    """What a decoder must know of the request, as the upstream may not keep to it."""

    one_call: bool = False
    some_call: bool = False
    allowed_domains: Sequence[str] = ()
    blocked_domains: Sequence[str] = ()
    need_no_input: frozenset[str] = frozenset()  # tools, as the upstream knows them


class Outbound(Struct):
    """An upstream request, but for its provider's address and credentials."""

    path: str
    body: Json
    headers: Headers = []
    tool_names: dict[str, str] = {}  # as the upstream knows them, to the client's
    unlimited: bool = False  # the upstream was allowed more than max_tokens
    expected: Expected = Expected()
    simplified: list[str] = []  # what the plain form changed, in fixed phrases
    advice: str = ""  # for the person, should the upstream reject this request
    tether: Tether | None = None  # if the upstream goes on after a cut; see `begin`
    source: bytes = b""  # `body` as JSON text, where that is at hand


class Decoder(Protocol):
    """Reads one response body. Its last event is `Finished` or a `Failure`."""

    def feed(self, data: bytes) -> list[Event]: ...

    def close(self, *, clean: bool) -> list[Event]:
        """The body ended as HTTP says it should, or else the connection was lost."""

    def usage(self) -> Usage:
        """The counts so far. They are no event, as some upstreams put them in each."""

    def cut_call(self) -> CutCall | None:
        """The reply's first call as far as it came, if no other had begun."""


class Dialect(ABC):
    """A wire format, as we speak it to an upstream.

    The traits say how it differs from the others, so that no caller asks for its name.
    """

    name: str  # as recordings store it
    passes_through = True  # a native request goes on as the client wrote it
    is_gateway = False  # one like us: it repairs, judges, and knows when to begin
    names_stop_sequence = False  # it says which one ended the reply
    hides_calls = False  # it is silent while it writes a call
    may_end_empty_after_results = False
    content_fields: frozenset[str]  # of a request body; the rest are options
    option_header: bytes | None = None

    def speaks(self, protocol: str) -> bool:
        return protocol == self.name

    def begin(self, ask: Ask) -> tuple[Outbound, Decoder]:
        """Raises a `Failure` if the dialect has no words for the prompt.

        `encode` is also called to compare forms. So what belongs to one attempt alone,
        such as a tether, is added here.
        """
        outbound = self.encode(ask)
        return outbound, self.decoder(ask, outbound)

    @abstractmethod
    def encode(self, ask: Ask) -> Outbound: ...

    @abstractmethod
    def decoder(self, ask: Ask, outbound: Outbound) -> Decoder: ...

    @abstractmethod
    def judge(self, status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
        """What an error response means."""

    @abstractmethod
    def is_beyond_mending(self, failure: Failure, plain_form: Outbound) -> bool:
        """Whether the rejection names something that even this plain form keeps."""

    def encode_count(self, ask: Ask) -> Outbound | None:
        """A request to count the prompt's tokens, if the protocol has one."""
        return None

    def read_count(self, body: bytes) -> int | None:
        return None

    def is_adapted(self, ask: Ask) -> bool:
        """Whether we chose the request's form, so that a rejection is ours to mend."""
        return True

    def takes_prefill(self, ask: Ask) -> bool:
        """Whether it is known to go on from a reply that ends the request."""
        return ask.target.facts.prefill and not ask.plain

    def may_take_prefill(self, ask: Ask) -> bool:
        """Whether a client's own prefill is worth sending as it is."""
        return self.takes_prefill(ask)

    def headers_for_client(self, headers: Headers) -> Headers:
        return []
