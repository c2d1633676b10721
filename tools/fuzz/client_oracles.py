"""What must hold for a client of any protocol, and at both ends of a relay."""

import base64
from collections.abc import Iterator
from functools import cache

import msgspec
from msgspec import structs

from rig.asks import target_for
from streamkeel.config import settings
from streamkeel.core.failure import HttpError
from streamkeel.core.frontend import Job
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.core.tether import Hold, Tether
from streamkeel.lab.callers.base import Gist, Posted, Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import Seen
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.rig import MODELS
from streamkeel.protocols.relay import names, steps
from streamkeel.protocols.relay.frontend import RELAY
from streamkeel.protocols.relay.tether import RelayTether
from streamkeel.protocols.responses.background import BackgroundTether
from streamkeel.routing.config import Config

from . import oracles
from .exchanges import (
    AGAIN,
    FRONTEND,
    RESET,
    Body,
    draw,
    exchange,
    parsed,
    pieces_of,
    prompt_for,
    read_size,
    reads,
    refusal,
)

_OUR_SIGNATURE = base64.b64encode(b"streamkeel:1:g:")
_NEAR_END = '[upstreams.up]\nkind = "streamkeel"\nbase_url = "http://localhost"'


def asked(protocol: str, *, stream: bool = True) -> Posted:
    tools = {"read": {"type": "object"}}
    return CALLERS[protocol].ask(Question(stream=stream, tools=tools))


@cache
def far_end() -> Target:
    return Config(settings.parse(_NEAR_END), {}).targets("any")[0]


def request(protocol: str, data: bytes) -> None:
    """A legal 4xx, or else every encoder takes it and its reply is legal.

    The input's first line is the path.
    """
    path, _, body = data.partition(b"\n")
    frontend, address = FRONTEND[protocol], path.decode("ascii", "ignore")
    try:
        if not _may_generate(protocol, address.partition("?")[0]):
            address = asked(protocol).path
        prompt = parsed(frontend, address, body)
    except HttpError as error:
        assert 400 <= error.status < 500, "the client's fault is taken for ours"
        return _check(protocol, refusal(frontend, error))
    oracles.check_prompt(prompt)
    for dialect in {protocol, _drawn_dialect(data)}:
        answer = _answer(dialect, prompt, data)
        _check(protocol, exchange(frontend, prompt, target_for(dialect), [answer]))


def native_stream(protocol: DialectName, data: bytes) -> None:
    """The reply is legal, whatever the reads, and can come back as history."""
    _stream(protocol, protocol, data)


def translated_stream(dialect: DialectName, data: bytes) -> None:
    """For a Messages client, and then for one of a third protocol."""
    oracles.stream(dialect, data)
    others = [name for name in CALLERS if name not in (dialect, "anthropic")]
    _read_at_once(others[draw(data[::-1], len(others))], dialect, data)


def background(data: bytes) -> None:
    """`AGAIN` separates the connections that bring one reply, to any client."""
    tether, taken = BackgroundTether(), []
    tether.answered(200, [])
    for body in data.split(AGAIN):
        taken += map(tether.take, pieces_of(body, read_size(data)))
        if tether.is_whole or tether.rejoin() is None:
            break
    _stream(list(CALLERS)[draw(data, len(CALLERS))], "responses", b"".join(taken))


def envelope(data: bytes) -> None:
    """A 4xx that a near end can read, or steps of which it makes a legal reply."""
    try:
        prompt = parsed(RELAY, names.REPLIES, data)
    except HttpError as error:
        step = msgspec.json.decode(refusal(RELAY, error).body, type=steps.FailStep)
        assert step.status < 500, "the near end's fault is taken for ours"
        return
    oracles.check_prompt(prompt)
    dialect = _drawn_dialect(data)
    answer = _answer(dialect, prompt, data)
    _check(prompt.protocol, _through_a_relay(prompt, dialect, [answer], data))


def relay_pair(data: bytes) -> None:
    """A relay changes nothing that a reply says, on a route of one protocol."""
    protocol, prompt, stream = _named_in(data)
    bodies = [list(reads(stream, read_size(data)))]
    relayed = _through_a_relay(prompt, protocol, bodies, data)
    _check(protocol, relayed)
    direct = exchange(FRONTEND[protocol], prompt, target_for(protocol), bodies)
    if direct.status == relayed.status:  # the far end may have sent its head
        assert _said(protocol, direct) == _said(protocol, relayed), "it was changed"


def relay_log(data: bytes) -> None:
    """Whatever a far end's log holds, the near end's reply is legal."""
    protocol, prompt, log = _named_in(data)
    _check(protocol, near_end(prompt, log, read_size(data)))


def _named_in(data: bytes) -> tuple[str, Prompt, bytes]:
    """A question in the protocol that the first line names, and the other lines."""
    name, _, rest = data.partition(b"\n")
    protocol = name.decode("latin-1")
    if protocol not in CALLERS:
        protocol = "anthropic"
    posted = asked(protocol, stream=bool(draw(data, 3)))
    return protocol, prompt_for(protocol, posted), rest


def _through_a_relay(
    prompt: Prompt, dialect: DialectName, bodies: list[Body], data: bytes
) -> Seen:
    at_far_end = structs.replace(prompt, additions=prompt.additions or [])
    log = log_of(exchange(RELAY, at_far_end, target_for(dialect), bodies))
    return near_end(structs.replace(prompt, additions=None), log, read_size(data))


def _said(protocol: str, seen: Seen) -> Gist:
    """Usage is left out: after a cut it is an estimate."""
    return CALLERS[protocol].gist(seen)._replace(input_tokens=0, output_tokens=0)


def log_of(seen: Seen) -> bytes:
    head = msgspec.json.encode(steps.ReplyHead(seen.status, [*seen.headers.items()]))
    return head + b"\n" + seen.body + names.END


def near_end(prompt: Prompt, log: bytes, size: int) -> Seen:
    tether = RelayTether()
    assert tether.answered(200, [names.MARK, (names.TAG, b"0")]) is Hold.ATTACHED
    body = _followed(tether, pieces_of(log, size))
    return exchange(FRONTEND[prompt.protocol], prompt, far_end(), [body])


def _followed(tether: Tether, pieces: list[bytes]) -> Iterator[bytes]:
    taken = map(tether.take, pieces)
    for data in taken:
        if tether.head and tether.head[0] != 200:
            raise far_end().dialect.judge(tether.head[0], data + b"".join(taken), {})
        if data:
            yield data
        if tether.is_whole:
            return
    yield RESET


def _stream(protocol: str, dialect: DialectName, data: bytes) -> None:
    whole = _read_at_once(protocol, dialect, data)
    _, in_pieces = _legal_reply(protocol, dialect, data, read_size(data))
    same_reply = _said(protocol, whole) == _said(protocol, in_pieces)
    assert same_reply, "the reply depends on where the reads end"


def _read_at_once(protocol: str, dialect: DialectName, data: bytes) -> Seen:
    """The reply is legal, and can come back as history."""
    posted, seen = _legal_reply(protocol, dialect, data, len(data) + 1)
    if seen.status == 200:
        follow_up = CALLERS[protocol].follow_up(posted, seen, "Go on.")
        oracles.check_prompt(prompt_for(protocol, follow_up))
    return seen


def _legal_reply(
    protocol: str, dialect: DialectName, data: bytes, size: int
) -> tuple[Posted, Seen]:
    posted = asked(protocol, stream=bool(draw(data, 3)))
    frontend, prompt = FRONTEND[protocol], prompt_for(protocol, posted)
    bodies = [reads(body, size) for body in data.split(AGAIN)]
    seen = exchange(
        frontend, prompt, target_for(dialect), bodies, is_late=prompt.stream
    )
    _check(protocol, seen)
    return posted, seen


def _may_generate(protocol: str, path: str) -> bool:
    frontend = FRONTEND[protocol]
    return frontend.owns(path, []) and frontend.job(path) is Job.GENERATE


def _drawn_dialect(data: bytes) -> DialectName:
    return list(MODELS)[draw(data, len(MODELS))]


def _answer(dialect: DialectName, prompt: Prompt, data: bytes) -> list[bytes]:
    """It calls one of the prompt's tools. One in five is cut before its end."""
    calls = [Call(tool.name, {"input": "a"}) for tool in prompt.tools[-1:]]
    whole = frames(dialect, [Think("Hm."), "A keel ", "keeps it upright.", *calls])
    if draw(data, 5):
        return whole
    return [*whole[: len(whole) // 2], RESET]


def _check(protocol: str, seen: Seen) -> None:
    found = CALLERS[protocol].violations(seen)
    if _OUR_SIGNATURE not in seen.body:
        # Gemini's own goes on as it is, since only its upstream can judge it.
        found = [fault for fault in found if fault != "a signature is not base64"]
    assert not found, f"{protocol}: {found[0]}"
