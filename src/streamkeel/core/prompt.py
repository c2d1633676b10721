"""A client's request, in terms that every protocol shares.

Each piece keeps the client's own JSON for it as `extras`. The core never looks inside.
A dialect of the client's own protocol builds on it, so that fields which we do not know
pass through untouched.
"""

from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple, Self

from msgspec import Struct, structs

from streamkeel.core.client import Client
from streamkeel.core.failure import Failure, Headers, Json

BYTES_PER_TOKEN = 4  # where no upstream has counted
EVENT_STREAM = b"text/event-stream"


class ToolKind(Enum):
    FUNCTION = auto()  # the client runs it
    WEB_SEARCH = auto()
    TOOL_SEARCH = auto()  # the upstream finds deferred tools by itself
    FOREIGN = auto()  # one provider's own, with no equal elsewhere


class Tool(Struct):
    name: str
    kind: ToolKind
    type_name: str  # as the client's protocol calls its kind
    description: str
    schema: Json | None
    examples: object
    deferred: bool  # the model is shown it only once the history loads it
    allowed_domains: Sequence[str]
    blocked_domains: Sequence[str]
    extras: Json


class ToolMode(Enum):
    AUTO = auto()
    ANY = auto()
    NAMED = auto()
    NONE = auto()


class ToolChoice(Struct, frozen=True):
    mode: ToolMode = ToolMode.AUTO
    name: str | None = None
    one_call: bool = False


class Text(Struct):
    text: str
    extras: Json = {}
    cache_mark: object = None  # the client wants the prompt cached up to here

    @property
    def is_blank(self) -> bool:
        return not self.text or self.text.isspace()


class Thought(Struct):
    text: str
    signature: str
    extras: Json = {}


class ToolCall(Struct):
    id: str
    name: str
    arguments: Json
    extras: Json = {}


class Media(Struct):
    """An image or a file, as its base64 `data` or at a `url`."""

    mime: str
    data: str = ""
    url: str = ""
    labels: Sequence[str] = ()
    untranslatable: str = ""  # why only the client's own protocol can carry it
    extras: Json = {}


class ToolChange(Struct):
    """From here on the tool is on offer, or no longer."""

    name: str
    offered: bool
    announced: bool  # the model should be told so in words
    definition: Tool | None
    extras: Json


class Foreign(Struct):
    """A part that only the client's own protocol has, such as a server tool's call."""

    type_name: str
    words: str  # what it says, for a model that cannot take it as it is
    known: bool  # else it could be anything, and words may not do it justice
    extras: Json
    awaits: str | None = None  # the id of the server call that it makes
    answers: str | None = None  # or that it gives the result of


class Holder(Struct):
    """Something that is made of parts."""

    parts: "list[Part]"
    extras: Json = {}
    edited: bool = False  # so `extras` no longer holds its parts

    def with_parts(self, parts: "list[Part]") -> Self:
        if parts == self.parts:
            return self
        return structs.replace(self, parts=parts, edited=True)


class ToolResult(Holder):
    call_id: str = ""
    failed: bool = False


class Document(Holder):
    """An attachment that is given as its text."""

    labels: Sequence[str] = ()


Part = Text | Thought | ToolCall | ToolResult | Media | Document | ToolChange | Foreign


class Role(Enum):
    USER = auto()
    MODEL = auto()
    SYSTEM = auto()


USER, MODEL, SYSTEM = Role  # for loops over a history: a member is slow to look up


class Message(Holder):
    role: Role = Role.USER
    cache_mark: object = None  # taken over from a message that was dropped

    def with_cache_mark(self, mark: object) -> Self:
        return structs.replace(self, cache_mark=mark, edited=True)


def said_by(role: Role, *parts: Part) -> Message:
    """A message of our own making."""
    return Message(list(parts), edited=True, role=role)


def walk(parts: Sequence[Part]) -> Iterator[Part]:
    """Each part, and after it those that it holds."""
    for part in parts:
        yield part
        if isinstance(part, Holder):
            yield from walk(part.parts)


def last_spoken(messages: Sequence[Message]) -> Message | None:
    for message in reversed(messages):
        if message.role is not Role.SYSTEM:
            return message
    return None


class Addition(NamedTuple):
    """Words that a gateway before us added to the client's messages."""

    place: int  # of the message that they join, or else they make a new one
    role: Role
    text: str


class Prompt(Struct, kw_only=True):
    """All that a client asks in one request."""

    protocol: str  # its frontend's name, and so the shape of every `extras`
    client: Client
    model: str
    stream: bool
    system: list[Part]
    messages: list[Message]
    tools: list[Tool]
    choice: ToolChoice

    max_tokens: int
    stop_sequences: Sequence[str]
    schema: Json | None  # that the answer must fit
    thinks: bool | None  # None if it did not say
    thinking_budget: int | None
    effort: str | None
    temperature: float | None
    top_p: float | None
    top_k: int | None

    wants_cache: bool
    may_be_shortened: bool  # it lets the upstream leave out old content
    untranslatable: Failure | None  # why only the client's own protocol can serve it

    extras: Json
    source: bytes = b""  # `extras` as JSON text, kept only for the first attempt
    headers: Headers  # those that may go to an upstream
    path: str
    query: str
    received: int  # in seconds since 1970
    length: int  # of its body, in bytes
    size: int  # of the memory that it takes
    estimate_tokens: Callable[[], int]
    stream_type: bytes = EVENT_STREAM
    # Gives a stream's last bytes as pieces that the client must read one by one.
    split_ending: Callable[[bytes], list[bytes]] | None = None
    additions: list[Addition] | None = None  # None unless it came through a relay

    @property
    def is_relayed(self) -> bool:
        """Whether a near end stands between us and the client, and speaks to it."""
        return self.additions is not None

    def session(self) -> str:
        """The client's own name for its conversation, if it gives one."""
        given = dict(self.headers)
        named = (given[name] for name in self.client.session_headers if name in given)
        return next(named, b"").decode("latin-1")

    def opening_words(self) -> list[str]:
        """They are the same in each turn of a conversation."""
        parts = self.messages[0].parts
        return [part.text for part in parts if isinstance(part, Text)]
