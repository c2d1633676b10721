"""The first inputs of the targets for other clients, and for the relay."""

import json
from pathlib import Path

from msgspec import structs

from rig.asks import ask_for, target_for
from streamkeel.core.prompt import Addition, Role
from streamkeel.lab import responses_frames
from streamkeel.lab.callers.base import Posted
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.frames import Call, Think, responses_events
from streamkeel.lab.rig import MODELS as DIALECTS
from streamkeel.protocols.relay.envelope import with_additions, wrap
from streamkeel.protocols.relay.frontend import RELAY

from .client_oracles import asked, far_end, log_of
from .exchanges import AGAIN, FRONTEND, exchange, prompt_for
from .seeds import fixtures, json_lines

_WITH_EVERY_OPTION = Path(__file__).with_name("requests")


def requests(protocol: str) -> list[bytes]:
    return [
        posted.path.encode() + b"\n" + json.dumps(posted.body).encode()
        for posted in [*_questions(protocol), *_follow_ups(protocol)]
    ]


def envelopes() -> list[bytes]:
    resume = [Addition(1, Role.MODEL, "A keel"), Addition(2, Role.USER, "Go on.")]
    prompts = [
        with_additions(prompt_for(protocol, posted), additions)
        for protocol in CALLERS
        for posted in _questions(protocol)
        for additions in ([], resume)
    ]
    return json_lines(*(wrap(ask_for(far_end(), prompt)) for prompt in prompts))


def logs() -> list[bytes]:
    """What a far end makes of each fixture, for a client of the same protocol."""
    found = []
    for protocol in CALLERS:
        prompt = structs.replace(prompt_for(protocol, asked(protocol)), additions=[])
        for body in fixtures(protocol):
            seen = exchange(RELAY, prompt, target_for(protocol), [[body]])
            found.append(protocol.encode() + b"\n" + log_of(seen))
    return found


def named_streams() -> list[bytes]:
    return [
        protocol.encode() + b"\n" + body
        for protocol in CALLERS
        for body in fixtures(protocol)
    ]


def jobs() -> list[bytes]:
    _, *rest = responses_events([Think("Hm."), "A keel", Call("read", {"path": "a"})])
    created = responses_frames.lifecycle("created", "queued", background=True)
    frames = responses_frames.numbered([created, *rest])
    cut = b"".join(frames[:6])[:-9] + AGAIN + b"".join(frames[4:])
    return [b"".join(frames), cut, *fixtures("responses")]


def _questions(protocol: str) -> list[Posted]:
    questions = [asked(protocol), asked(protocol, stream=False)]
    for file in _WITH_EVERY_OPTION.glob(f"{protocol}.json"):
        questions.append(asked(protocol)._replace(body=json.loads(file.read_bytes())))
    return questions


def _follow_ups(protocol: str) -> list[Posted]:
    """Our replies to the fixtures, as histories."""
    posted = asked(protocol)
    frontend, prompt = FRONTEND[protocol], prompt_for(protocol, posted)
    replies = [
        exchange(frontend, prompt, target_for(dialect), [[body]], is_late=True)
        for dialect in DIALECTS
        for body in fixtures(dialect)
    ]
    return [CALLERS[protocol].follow_up(posted, seen, "Done.") for seen in replies]
