"""What a decoder makes of an upstream's bytes.

A plain `str` is a piece of the answer's text. `extras` is the upstream's own JSON for
an event. The core never looks inside, and a writer of the same protocol passes it on.
"""

from enum import Enum, auto

from msgspec import Struct

from streamkeel.core.failure import Failure, Json


class Channel(Enum):
    """The two kinds of block that are passed on piece by piece."""

    TEXT = auto()
    THINKING = auto()


class Started(Struct):
    extras: Json
    usage: "Usage | None" = None  # a gateway has begun the reply with it; so must we


class Restarted(Struct):
    """A gateway has abandoned the text so far, and starts the answer again."""


class Opening(Struct):
    """What follows belongs in a new block."""

    channel: Channel
    extras: Json = {}


class Thinking(Struct):
    text: str


class Signed(Struct):
    """Ends the thinking so far, which may be none."""

    signature: str


class Detail(Struct):
    """Something about the open block that we only pass on."""

    channel: Channel
    extras: Json
    cites: bool = False  # it names a source of the block's text


class CallBegan(Struct):
    """A tool call is being held, and may be for long."""


class CallPiece(Struct):
    """More of a tool call's arguments. The call is held until it is whole."""

    text: str


class CutCall(Struct):
    """The start of a call, as a decoder held it when its stream broke off."""

    name: str  # the client's for the tool
    arguments: str  # the start of a JSON object


class Checkpoint(Struct):
    """With this token, the same request goes on after the events so far."""

    token: str


class WholeCall(Struct):
    """A tool call for the client to run."""

    id: str
    name: str
    arguments: str  # a JSON object
    extras: Json = {}


class Sealed(Struct):
    """A whole block that we only pass on, such as a server tool's call or result."""

    extras: Json
    is_thinking: bool = False
    is_call: bool = False


class Source(Struct):
    url: str
    title: str


class Searched(Struct):
    """The upstream searched the web for its answer."""

    id: str
    query: str
    sources: list[Source]


class Aside(Struct):
    """An event of a kind that we do not know."""

    extras: Json


class Usage(Struct, frozen=True):
    """An attempt's counts."""

    input: int = 0  # apart from what the cache gave or took
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    searches: int = 0
    extras: Json = {}
    estimated: bool = False  # the input is our estimate
    reasoning: int = 0  # of the output
    dollars: float | None = None  # as the upstream itself has priced it

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Place(Enum):
    """How far the upstream has got, which is where a cut now would fall."""

    IN_TEXT = auto()
    AFTER_TEXT = auto()  # it has said that the text so far is whole
    IN_CALL = auto()
    IN_SILENCE = auto()  # perhaps in a call, on an upstream that hides those
    AFTER_STOP = auto()  # it gave a stop reason, which only a clean end confirms


class Stop(Enum):
    END = auto()
    CALL = auto()
    LIMIT = auto()
    SEQUENCE = auto()
    REFUSAL = auto()
    CONTEXT_FULL = auto()
    OTHER = auto()  # `extras` names it


class Finished(Struct):
    """The upstream's reply is complete."""

    stop: Stop
    extras: Json = {}
    sequence: str | None = None  # the stop sequence, if it was we who found it
    checkpoint: str | None = None  # with this, a further request goes on from here


Whole = WholeCall | Sealed | Searched
Content = str | Opening | Thinking | Signed | Detail | Whole
News = Started | Restarted | Aside | CallBegan | Checkpoint
Outward = Content | News | Finished | Failure
Event = Outward | CallPiece | Place


def is_thinking(event: Content) -> bool:
    if isinstance(event, Opening | Detail):
        return event.channel is Channel.THINKING
    if isinstance(event, Sealed):
        return event.is_thinking
    return isinstance(event, Thinking | Signed)


def is_action(event: Content) -> bool:
    """Whether it is something done, which a second attempt could do again."""
    return isinstance(event, Whole) and not is_thinking(event)
