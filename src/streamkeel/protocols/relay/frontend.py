"""The far end: a near end is its client."""

from collections.abc import Mapping

import msgspec

from streamkeel.core import marks
from streamkeel.core.events import (
    Channel,
    Finished,
    Searched,
    Usage,
    Whole,
    WholeCall,
)
from streamkeel.core.failure import Failure, Headers, HttpError, Json
from streamkeel.core.frontend import Frontend, Job, ReplyRules, Writer
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.relay import names, steps
from streamkeel.protocols.relay.envelope import unwrap

_JOBS = {names.COUNT: Job.COUNT, names.MODELS: Job.LIST_MODELS}
_SEAM_LINES = (f"{marks.SEAM}\n\n", f"\n\n{marks.SEAM}\n\n")
_encode_lines = msgspec.json.Encoder().encode_lines


class RelayFrontend:
    """Any client protocol's request in an envelope, and its reply as steps."""

    name = "streamkeel"
    parse = staticmethod(unwrap)

    def owns(self, path: str, headers: Headers) -> bool:
        return path.startswith(names.ROOT)

    def job(self, path: str) -> Job | None:
        return _JOBS.get(path)

    def writer(self, prompt: Prompt, request_id: str) -> Writer:
        return StepWriter()

    def reply_rules(self) -> ReplyRules:
        raise AssertionError("a relayed prompt has its own client's protocol")

    def word(self, error: HttpError) -> tuple[bytes, Headers]:
        return _encode_lines([_fail_step(error, Usage())]), [names.MARK, *error.headers]

    def word_count(self, tokens: int) -> bytes:
        return msgspec.json.encode({"input_tokens": tokens})

    def word_models(self, path: str, models: Mapping[str, str]) -> bytes:
        return msgspec.json.encode(models)


class StepWriter:
    """A `Writer` that notes what it is told, for the near end's writer to spell.

    The near end closes a text block when the next begins, as we do. So a close is a
    step only where nothing follows it at once.
    """

    keepalive = b""  # the link has its heartbeat, and the client the near end's

    def __init__(self) -> None:
        self._lines: list[steps.Line] = []
        self._closed_at: int | None = None  # a place in `_lines`

    def take(self) -> bytes:
        if self._closed_at == len(self._lines):
            self._lines.append(steps.HoldStep())
        lines, self._lines, self._closed_at = self._lines, [], None
        return _encode_lines(lines)

    def start(self, extras: Json, usage: Usage) -> None:
        self._lines.append(steps.StartStep(usage, extras))

    def open(self, channel: Channel, extras: Json) -> None:
        name: steps.ChannelName = "TEXT" if channel is Channel.TEXT else "THINKING"
        self._lines.append(steps.OpenStep(name, extras))

    def text(self, text: str) -> None:
        self._lines.append(text)

    def thinking(self, text: str) -> None:
        self._lines.append(steps.ThinkStep(text))

    def detail(self, extras: Json) -> None:
        self._lines.append(steps.DetailStep(extras))

    def close(self, signature: str | None) -> None:
        if signature is not None:
            self._lines.append(steps.SignStep(signature))
        elif self._lines and self._lines[-1] in _SEAM_LINES:
            self._lines[-1] = steps.SeamStep()
        else:
            self._closed_at = len(self._lines)

    def whole(self, block: Whole) -> None:
        step: steps.Line
        if isinstance(block, WholeCall):
            step = steps.CallStep(block.id, block.name, block.arguments, block.extras)
        elif isinstance(block, Searched):
            step = steps.SearchStep(block.id, block.query, block.sources)
        else:
            step = steps.SealedStep(block.extras, block.is_thinking, block.is_call)
        self._lines.append(step)

    def aside(self, extras: Json) -> None:
        self._lines.append(steps.AsideStep(extras))

    def finish(self, finished: Finished, usage: Usage) -> None:
        stop, extras = finished.stop.name, finished.extras
        self._lines.append(steps.FinishStep(stop, usage, extras, finished.sequence))

    def fail(self, failure: Failure, usage: Usage) -> None:
        self._lines.append(_fail_step(failure.as_http(), usage))


def _fail_step(error: HttpError, usage: Usage) -> steps.FailStep:
    step = steps.FailStep(error.status, str(error), error.retry_after, error.fields)
    step.usage = usage
    if failure := error.failure:
        step.cause = failure.cause.label
        step.upstream = failure.culprit
        step.detail = failure.detail
    return step


RELAY: Frontend = RelayFrontend()
