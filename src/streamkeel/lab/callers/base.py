"""What every caller asks, and what it makes of the answer."""

from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from streamkeel.core.failure import Json
from streamkeel.lab.client import Seen

# "cut" is the gateway's word that the reply is incomplete, and "refused" an HTTP error.
Ending = Literal["end", "call", "limit", "filtered", "cut", "refused"]


class Question(Struct, frozen=True):
    """One user message, with thinking on."""

    text: str = "Tell me about keels."
    model: str = "test-model"
    stream: bool = True
    tools: dict[str, Json] = {}  # each function's JSON schema, by its name


class Posted(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Json


class Gist(NamedTuple):
    """What a reply says, whatever its protocol."""

    text: str
    thinking: str
    calls: list[tuple[str, Json]]  # name and arguments
    ending: Ending
    input_tokens: int | None  # with those of the cache; None if it gives no usage
    output_tokens: int | None  # with those of thinking


class Caller(Protocol):
    """One protocol as a client speaks it, and as the stream contract binds it."""

    def ask(self, question: Question) -> Posted: ...

    def follow_up(self, asked: Posted, seen: Seen, words: str) -> Posted:
        """The next turn: the reply replayed, and `words` as each call's result.

        If there was no call, they are the person's.
        """

    def gist(self, seen: Seen) -> Gist: ...

    def violations(self, seen: Seen) -> list[str]:
        """Of the contract, by a stream, a document or an error response."""
