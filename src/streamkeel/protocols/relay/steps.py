"""The lines of a reply's log: its head, and then what the far end's writer was told.

The near end tells its own writer the same, so the client gets the frames that one
gateway would have made, in any protocol. A bare string is a piece of text. The two ends
may be of different releases, so a field may be added only with a default.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamkeel.core.events import Source, Usage
from streamkeel.core.failure import Json

ChannelName = Literal["TEXT", "THINKING"]


class ReplyHead(Struct):
    """The first line. After any status but 200, one `FailStep` follows."""

    status: Annotated[int, Meta(ge=200, le=599)]
    headers: list[tuple[str, str]]


class WriterStep(Struct, tag_field="step", omit_defaults=True):
    """Any later line. Its `step` field says which kind."""


class StartStep(WriterStep, tag="start"):
    usage: Usage
    extras: Json = {}


class OpenStep(WriterStep, tag="open"):
    channel: ChannelName
    extras: Json = {}


class ThinkStep(WriterStep, tag="think"):
    text: str


class SignStep(WriterStep, tag="sign"):
    signature: str


class DetailStep(WriterStep, tag="detail"):
    extras: Json


class AsideStep(WriterStep, tag="aside"):
    extras: Json


class HoldStep(WriterStep, tag="hold"):
    """The text is over, and a call is being held."""


class SeamStep(WriterStep, tag="seam"):
    """The text so far is abandoned, and the answer starts again."""


class CallStep(WriterStep, tag="call"):
    id: str
    name: str
    arguments: str
    extras: Json = {}


class SealedStep(WriterStep, tag="sealed"):
    extras: Json
    is_thinking: bool = False
    is_call: bool = False


class SearchStep(WriterStep, tag="search"):
    id: str
    query: str
    sources: list[Source]


class FinishStep(WriterStep, tag="finish"):
    stop: str
    usage: Usage
    extras: Json = {}
    sequence: str | None = None


class FailStep(WriterStep, tag="fail"):
    """The far end's last word on a reply, after all its own attempts."""

    status: Annotated[int, Meta(ge=400, le=599)]
    message: Annotated[str, Meta(min_length=1)]
    retry_after: Annotated[float, Meta(ge=0, le=10**9)] | None = None
    fields: Json = {}
    cause: str | None = None  # none, if the gateway itself turned the request away
    upstream: str = ""
    detail: str = ""
    usage: Usage = Usage()


Step = (
    StartStep
    | OpenStep
    | ThinkStep
    | SignStep
    | DetailStep
    | AsideStep
    | HoldStep
    | SeamStep
    | CallStep
    | SealedStep
    | SearchStep
    | FinishStep
    | FailStep
)
Line = str | Step
