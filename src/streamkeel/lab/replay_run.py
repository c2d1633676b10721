"""One recorded stream through the real gateway, with a fault, and the verdict."""

import json
from dataclasses import dataclass
from functools import cache

from streamkeel.config.settings import Recovery, Timeouts
from streamkeel.lab import contract
from streamkeel.lab.client import Seen, question
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.faults import Fault, broken
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn
from streamkeel.observe.trace import Trace
from streamkeel.routing.config import Config

_ANTHROPIC_EVENTS = (
    "message_start",
    "content_block_start",
    "content_block_delta",
    "message_delta",
    "error",
)
_GEMINI_FIELDS = {"candidates", "promptFeedback", "usageMetadata"}


def detect_dialect(body: bytes) -> DialectName | None:
    """By the first frame that only one dialect could have sent."""
    for line in body.splitlines():
        try:
            frame = json.loads(line.partition(b"data:")[2])
        except (ValueError, RecursionError):
            continue
        if not isinstance(frame, dict):
            continue
        if str(frame.get("type")).startswith("response."):
            return "responses"
        if frame.get("type") in _ANTHROPIC_EVENTS:
            return "anthropic"
        if _GEMINI_FIELDS & frame.keys():
            return "gemini"
        if "choices" in frame:
            return "openai"
    return None


@dataclass(frozen=True)
class ReplayResult:
    """One run, as the client, the gateway and the checker each saw it."""

    seen: Seen
    trace: Trace
    violations: list[contract.Violation]


@dataclass(frozen=True)
class Replay:
    """A response body, and the settings of the gateway that it is played through."""

    dialect: DialectName
    body: bytes
    recover: bool = False  # if so, each attempt after the first gets the whole body
    stop_reason: str = Recovery().stop_reason
    idle: float = Timeouts().idle

    def play(self, fault: Fault | None, at: int) -> Play:
        if fault is None:
            return Play([self.body])
        return broken(self.dialect, [self.body], fault, at)

    async def run(self, fault: Fault | None = None, at: int = 0) -> ReplayResult:
        return await self.judge(self.play(fault, at))

    async def judge(self, first: Play, *, stream: bool = True) -> ReplayResult:
        whole = Play([self.body])
        request = question(stream=stream)
        config = _config(self.dialect, self.recover, self.stop_reason, self.idle)
        async with open_rig(config, in_turn(first, whole)) as rig:
            seen = await rig.send(request)
        # A second attempt begins again, so the whole reply answers to the last one.
        last = whole
        if len(rig.upstream.requests) == 1:
            last = first
        sent = b"".join(step for step in last.steps if isinstance(step, bytes))
        found = contract.violations(seen, model=request["model"], upstream="up")
        found += contract.misreports(seen, self.dialect, sent, last.ending)
        return ReplayResult(seen, rig.trace, found)


@cache
def _config(
    dialect: DialectName, recover: bool, stop_reason: str, idle: float
) -> Config:
    attempts = 0
    if recover:
        attempts = Recovery().attempts
    recovery = f'[recovery]\nattempts = {attempts}\nstop_reason = "{stop_reason}"'
    return config_for(dialect, f"{recovery}\n[timeouts]\nidle = {idle}")
