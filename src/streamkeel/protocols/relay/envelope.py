"""A client's request on its way from the near end to the far one.

It travels as the client wrote it, since only the far end knows what its upstream can
take. What the near end adds, for a reply that the far end forgot, travels beside it.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, structs

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import HttpError, Json
from streamkeel.core.frontend import Frontend, Request
from streamkeel.core.prompt import Addition, Message, Prompt, Role, Text, said_by
from streamkeel.protocols.frontends import FRONTENDS
from streamkeel.protocols.sse import UNREADABLE

_MOST_ADDITIONS = 100


class _Addition(Struct):
    place: Annotated[int, Meta(ge=0)]
    role: Literal["USER", "MODEL"]
    text: str


class _Envelope(Struct):
    protocol: str
    path: str
    query: str
    received: int
    request: msgspec.Raw
    added: Annotated[list[_Addition], Meta(max_length=_MOST_ADDITIONS)] = []


def wrap(ask: Ask) -> Json:
    prompt = ask.prompt
    additions = [*(prompt.additions or ()), *_additions(prompt.messages, ask.messages)]
    return {
        "protocol": prompt.protocol,
        "path": prompt.path,
        "query": prompt.query,
        "received": prompt.received,
        "request": prompt.extras,
        "added": [
            {"place": addition.place, "role": addition.role.name, "text": addition.text}
            for addition in additions
        ],
    }


def unwrap(request: Request, *, room: int, counting: bool) -> Prompt:
    try:
        envelope = msgspec.json.decode(request.body, type=_Envelope)
    except UNREADABLE as error:
        raise HttpError(400, f"streamkeel: not a relayed request: {error}") from None
    frontend = frontend_named(envelope.protocol)
    body, received = bytes(envelope.request), envelope.received
    inner = Request(envelope.path, envelope.query, request.headers, body, received)
    prompt = frontend.parse(inner, room=room, counting=counting)
    additions = [
        Addition(added.place, Role[added.role], added.text) for added in envelope.added
    ]
    return with_additions(prompt, additions)


def frontend_named(protocol: str) -> Frontend:
    for frontend in FRONTENDS:
        if frontend.name == protocol:
            return frontend
    problem = "the far end does not know the client's protocol; upgrade it"
    raise HttpError(400, f"streamkeel: {problem}")


def with_additions(prompt: Prompt, additions: list[Addition]) -> Prompt:
    messages = list(prompt.messages)
    for place, role, text in additions:
        if place < len(messages):
            parts = [*messages[place].parts, Text(text)]
            messages[place] = messages[place].with_parts(parts)
        else:
            messages.append(said_by(role, Text(text)))
    size = prompt.size + sum(len(addition.text) for addition in additions)
    return structs.replace(prompt, messages=messages, additions=additions, size=size)


def _additions(given: list[Message], asked: list[Message]) -> list[Addition]:
    """A resume only adds texts, to the client's messages or after them."""
    additions = []
    for place, message in enumerate(asked):
        own = set()
        if place < len(given):
            if message is given[place]:
                continue
            own = set(map(id, given[place].parts))
        for part in message.parts:
            if isinstance(part, Text) and id(part) not in own:
                additions.append(Addition(place, message.role, part.text))
    return additions
