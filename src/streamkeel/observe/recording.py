"""The recording format: one JSON object a line. docs/recording.md describes it.

Files of version 1 exist, so a field may be added here only with a default, and none
may go.
"""

import codecs
import sys
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from streamkeel.config.settings import Recovery, Timeouts, Upstream
from streamkeel.core.failure import Headers, HttpError, Json
from streamkeel.core.frontend import Frontend, Request
from streamkeel.core.outlook import Outlook
from streamkeel.core.prompt import Addition, Prompt, Role
from streamkeel.core.struggle import NO_STRUGGLE, Struggle
from streamkeel.core.target import Facts
from streamkeel.observe.trace import Outcome
from streamkeel.protocols.frontends import FRONTENDS
from streamkeel.protocols.relay.envelope import with_additions
from streamkeel.protocols.relay.frontend import RELAY

VERSION = 2
_KINDS_OF_VERSION_1 = ("anthropic", "gemini", "openai", "vertex")
_DIALECTS_OF_VERSION_1 = ("anthropic", "gemini", "openai")
_FRONTENDS = {frontend.name: frontend for frontend in FRONTENDS}
Time = Annotated[float, Meta(ge=0, le=10**8)]  # seconds since the exchange began
Label = Annotated[str, Meta(pattern=r"\A[0-9A-Za-z_-]{1,64}\Z")]
Latin1 = Annotated[str, Meta(pattern=r"\A[\x00-\xff]*\Z")]
TextHeaders = list[tuple[Latin1, Latin1]]
T = TypeVar("T")


class RecordingError(ValueError):
    """Not a recording that this release can read. The message says where and why."""


class Line(Struct, tag_field="type", omit_defaults=True):
    """One line of the file. Its `type` field says which kind."""


# The settings' own tables refuse an unknown key. A recording may come from a release
# that had others.
class RecordedUpstream(
    Upstream, frozen=True, forbid_unknown_fields=False, omit_defaults=True
):
    pass


class RecordedRecovery(Recovery, frozen=True, forbid_unknown_fields=False):
    pass


class RecordedTimeouts(Timeouts, frozen=True, forbid_unknown_fields=False):
    pass


class RecordedTarget(Struct):
    """Enough of a target to build its dialect again, without its credentials."""

    upstream: str
    model: str
    dialect: str
    origin: str
    base_url: str
    settings: RecordedUpstream
    facts: Facts


class Header(Line, tag="streamkeel-recording"):
    """The first line: the settings and the targets that the exchange ran with."""

    version: int
    id: Label
    started: str
    recovery: RecordedRecovery
    timeouts: RecordedTimeouts
    targets: Annotated[list[RecordedTarget], Meta(min_length=1)]
    one_try: bool
    struggle: Struggle = NO_STRUGGLE  # in the client's earlier requests


class RecordedAddition(Struct):
    """Words that a relay's near end added to its client's messages."""

    place: Annotated[int, Meta(ge=0)]
    role: Literal["USER", "MODEL"]
    text: str


class Asked(Line, tag="request"):
    """The second line: the client's request."""

    headers: TextHeaders
    query: str
    body: Json
    protocol: Label = "anthropic"  # as a body alone could be of several
    path: str = "/v1/messages"
    received: Annotated[int, Meta(ge=0, le=2**53)] = 0  # in seconds since 1970
    added: list[RecordedAddition] | None = None  # a list only at a relay's far end

    @property
    def is_relayed(self) -> bool:
        return self.added is not None

    @property
    def frontend(self) -> Frontend:
        """The one that wrote the reply."""
        if self.is_relayed:
            return RELAY
        return _FRONTENDS[self.protocol]

    def prompt(self) -> Prompt:
        body, headers = msgspec.json.encode(self.body), raw_headers(self.headers)
        request = Request(self.path, self.query, headers, body, self.received)
        frontend = _FRONTENDS[self.protocol]
        prompt = frontend.parse(request, room=sys.maxsize, counting=False)
        if self.added is None:
            return prompt
        additions = [Addition(a.place, Role[a.role], a.text) for a in self.added]
        return with_additions(prompt, additions)


class Entry(Line):
    """Any later line: something that happened, and when."""

    at: Time


class AttemptBegan(Entry, tag="attempt"):
    target: str
    # If its upstream has several keys:
    key: str = ""  # the label
    origin: str = ""


class Head(Entry, tag="head"):
    status: Annotated[int, Meta(ge=200, le=999)]
    headers: TextHeaders
    # Of the credentials that the attempt was sent with.
    masks: list[Annotated[str, Meta(min_length=1)]] = []


class Data(Entry):
    """Bytes, as text where they are UTF-8. A read can end inside a character."""

    text: str = ""
    base64: bytes = b""

    @property
    def data(self) -> bytes:
        return self.text.encode() + self.base64


class BytesReceived(Data, tag="received"):
    pass


class BytesSent(Data, tag="sent"):
    pass


class BodyEnded(Entry, tag="body_ended"):
    clean: bool


class Failed(Entry, tag="failed"):
    cause: Label
    detail: str = ""
    delay: Time | None = None
    outlook: Outlook | None = None


class End(Entry, tag="end"):
    outcome: Outcome
    status: int
    cause: Label | None = None
    truncated: bool = False


TapeStep = AttemptBegan | Head | BytesReceived | BodyEnded | Failed | BytesSent


class Recording(Struct):
    """A whole file: one request, what both sides sent, and how it ended."""

    header: Header
    asked: Asked
    steps: list[TapeStep]
    end: End

    def encode(self) -> bytes:
        return msgspec.json.Encoder().encode_lines(
            [self.header, self.asked, *self.steps, self.end]
        )


class _Version(Struct):
    """The part of the first line that every version of the format shares."""

    type: str = ""
    version: int = 0


def version_for(asked: Asked, targets: list[RecordedTarget], *, has_pool: bool) -> int:
    """The oldest that will do. A reader of version 1 would misread anything newer."""
    if has_pool or asked.is_relayed or asked.protocol != "anthropic":
        return VERSION
    for target in targets:
        if target.settings.kind not in _KINDS_OF_VERSION_1:
            return VERSION
        if target.dialect not in _DIALECTS_OF_VERSION_1:
            return VERSION
    return 1


def parse(data: bytes) -> Recording:
    """Raises `RecordingError`, and nothing else."""
    numbered = enumerate(data.removeprefix(codecs.BOM_UTF8).splitlines(), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    if not lines:
        raise RecordingError("the file is empty")
    first = _decode(*lines[0], _Version)
    if first.type != Header.__struct_config__.tag:
        raise RecordingError(f"line {lines[0][0]}: this is not a streamkeel recording")
    if not 1 <= first.version <= VERSION:
        raise RecordingError(
            f"it has format version {first.version}; "
            f"this release reads versions 1 to {VERSION}"
        )

    header = _decode(*lines[0], Header)
    if len(lines) < 3:
        raise RecordingError("the file stops before the request has ended")
    asked = _decode(*lines[1], Asked)
    if asked.protocol not in _FRONTENDS:
        problem = f"this release does not know the protocol `{asked.protocol}`"
        raise RecordingError(f"line {lines[1][0]}: {problem}")
    try:
        asked.prompt()
    except (HttpError, RecursionError) as error:
        raise RecordingError(
            f"line {lines[1][0]}: the request is not valid: {error}"
        ) from None

    steps, end = _parse_entries(lines[2:])
    return Recording(header, asked, steps, end)


def _parse_entries(lines: list[tuple[int, bytes]]) -> tuple[list[TapeStep], End]:
    steps: list[TapeStep] = []
    entry: TapeStep | End
    for number, line in lines:
        entry = _decode(number, line, TapeStep | End)  # type: ignore[arg-type]
        if steps and entry.at < steps[-1].at:
            raise RecordingError(
                f"line {number}: its time is before that of the line above"
            )
        if isinstance(entry, End):
            if number != lines[-1][0]:
                raise RecordingError(
                    f"line {number}: more follows the end; a file holds one request"
                )
            return steps, entry
        needs_attempt = not isinstance(entry, AttemptBegan | BytesSent)
        if needs_attempt and not steps:
            raise RecordingError(f"line {number}: it comes before any attempt")
        steps.append(entry)
    raise RecordingError("the file stops before the request has ended")


def raw_headers(headers: TextHeaders) -> Headers:
    return [
        (name.encode("latin-1"), value.encode("latin-1")) for name, value in headers
    ]


def _decode(number: int, line: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(line.decode(), type=shape)
    except UnicodeError:
        raise RecordingError(f"line {number}: it is not UTF-8 text") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordingError(f"line {number}: {error}") from None
