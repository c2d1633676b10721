"""`streamkeel demo --serve`: endless scripted traffic, to watch on the status page."""

import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import trio

from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.demo_scenes import (
    ANSWER,
    CALL,
    THOUGHT,
    ScriptedAttempt,
    cut,
    refusal,
)
from streamkeel.lab.demo_stage import ask, gateway_at, listening
from streamkeel.lab.faults import Fault
from streamkeel.lab.model import turns
from streamkeel.lab.replay_view import show
from streamkeel.lab.rig import KEY, MODELS
from streamkeel.lab.upstream import Play, Received, Script, ScriptedUpstream, in_turn
from streamkeel.routing.config import Config

_SETTINGS = """
    [upstreams]
    google.kind = "gemini"
    google.base_url = "{url}"
    google.api_key_env = ["GEMINI_KEY_1", "GEMINI_KEY_2"]
    anthropic.kind = "anthropic"
    anthropic.base_url = "{url}"
    anthropic.api_key_env = "ANTHROPIC_KEY"
    deepseek.kind = "openai"
    deepseek.base_url = "{url}/v1"
    deepseek.api_key_env = "DEEPSEEK_KEY"
    [[routes]]
    match = "claude-opus-*"
    targets = ["anthropic"]
    [[routes]]
    match = "claude-haiku-*"
    targets = ["deepseek/deepseek-chat"]
    [[routes]]
    match = "*"
    targets = ["google/{gemini}", "deepseek/{openai}"]
    [timeouts]
    idle = 8
"""
_LABELS = ("GEMINI_KEY_1", "GEMINI_KEY_2", "ANTHROPIC_KEY", "DEEPSEEK_KEY")
_KEYS = {label: f"{KEY}-{label}" for label in _LABELS}
_OPUS, _SONNET, _HAIKU = "claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5"
_LONG = (
    f"{ANSWER} Long keels hold a course and take the ground kindly. Fins turn faster "
    "and point higher, but put great loads on a few bolts. Twin keels let a yacht "
    "stand upright when the tide has gone, and a lifting one opens creeks that would "
    "otherwise stay closed to her."
)
_TALK = ScriptedAttempt(_LONG, THOUGHT, pace=0.11)
_WRITE = ScriptedAttempt(
    "I will put that in a file.", THOUGHT, CALL, pace=0.15, silence=5
)
_PLAIN = replace(_TALK, thought="")
_BRIEF = ScriptedAttempt(pace=0.06)


@dataclass(frozen=True)
class _Story:
    """One request of the traffic, and what the upstream does with each attempt."""

    model: str
    attempts: Sequence[Play | Script]
    patience: float = 120  # seconds until the client leaves


def _rate_limited_at_google(request: Received) -> Play:
    if request.dialect == "gemini":
        return refusal(429, "Too many requests.", {"retry-after": "20"})
    return _TALK(request)


_STORIES = [
    _Story(_SONNET, [cut(_TALK, 36), cut(_PLAIN, 30), cut(_PLAIN, 30), _PLAIN]),
    _Story(_OPUS, [_WRITE]),
    _Story(_HAIKU, [_BRIEF]),
    _Story(_OPUS, [cut(_TALK, 45, Fault.STALL), _PLAIN]),
    _Story(_SONNET, [_TALK]),
    _Story(_HAIKU, [cut(_PLAIN, 25), refusal(503, "The service is unavailable.")]),
    _Story(_SONNET, [_rate_limited_at_google]),
    _Story(_OPUS, [cut(_TALK, 12, Fault.ERROR), _TALK]),
    _Story(_SONNET, [_WRITE]),
    _Story(
        _OPUS,
        [cut(replace(_WRITE, silence=1), -4, Fault.EOF), replace(_WRITE, thought="")],
    ),
    _Story(_OPUS, [_TALK], patience=4),
    _Story(_OPUS, [refusal(400, "prompt is too long: 212000 tokens > 200000 maximum")]),
    _Story(_HAIKU, [_BRIEF]),
    _Story(_OPUS, [_TALK]),
    _Story(_SONNET, [_TALK]),
    _Story(_OPUS, [_WRITE]),
]


class _Storyteller:
    """Plays both ends of each story. The upstream knows a story by its prompt."""

    def __init__(self) -> None:
        self._running: dict[str, Script] = {}

    def answer(self, request: Received) -> Play:
        try:
            _, prompt = turns(request)[0]
            script = self._running.get(prompt, _BRIEF)
            return script(request)
        except (LookupError, ValueError):
            # A visitor's own request, such as one to count tokens.
            return refusal(404, "The demo's upstream only answers messages.")

    async def tell(self, url: str, number: int, story: _Story) -> None:
        prompt = f"Question {number} about keels."
        self._running[prompt] = in_turn(*story.attempts)
        messages = [{"role": "user", "content": prompt}]
        await ask(url, question(model=story.model, messages=messages), story.patience)
        del self._running[prompt]


async def serve(port: int) -> None:
    teller = _Storyteller()
    upstream = ScriptedUpstream(teller.answer, remember=False)
    async with listening(upstream.handle) as upstream_url:
        text = _SETTINGS.format(url=upstream_url, **MODELS)
        config = Config(settings.parse(text), _KEYS)
        async with gateway_at(config, port) as url, trio.open_nursery() as nursery:
            show(f"Status page: {url}/")
            show("The traffic is scripted and stays on this machine. Ctrl-C stops it.")
            for number, story in enumerate(itertools.cycle(_STORIES)):
                nursery.start_soon(teller.tell, url, number, story)
                await trio.sleep(random.uniform(1, 3))
