"""One exchange, held in memory while it runs.

The work of making it a recording is left until after.
"""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime

import trio
from msgspec import structs

from streamkeel.core.failure import Failure, Headers
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.net.connection import Connection
from streamkeel.net.masking import Masks
from streamkeel.net.response import Response
from streamkeel.observe import recording as lines
from streamkeel.observe.trace import Trace
from streamkeel.protocols.headers import without_credentials
from streamkeel.protocols.relay.names import REPLIES
from streamkeel.routing.config import Config
from streamkeel.routing.health import Plan

_STEP_BYTES = 150  # what Python spends on a step, beside its data
# Clients insist on some key, so people give a word. One that goes nowhere is a secret
# only if it is long.
_SHORTEST_UNUSED_KEY = 16
# The keys in "Bearer KEY", or in a cookie's "name=KEY; name=KEY".
_CREDENTIAL_WORD = re.compile(r"(?:[\w-]+=(?=[^=\s;]))?([^\s;]+)")
# Those that shape a request, and can hold no secret.
_UPSTREAM_SETTINGS = (
    *("kind", "pass_client_credentials", "max_tokens_field"),
    *("location", "background"),
)


class MemoryTape:
    """An `exchange.Tape`. It stops for good when `has_room` refuses a size."""

    def __init__(
        self,
        config: Config,
        prompt: Prompt,
        client: Connection,
        plan: Plan,
        trace: Trace,
        has_room: Callable[["MemoryTape", int], bool],
    ) -> None:
        self.config = config
        self.trace = trace
        self.size = 0
        self.started = time.time()
        self._prompt = prompt
        self._client_headers = client.headers
        self._client_path = client.path
        self._plan = plan
        self._has_room = has_room
        self._began = trio.current_time()
        self._steps: list[lines.TapeStep] = []
        self._stopped_at: float | None = None

    def attempt(self, target: Target) -> None:
        origin = target.origin if target.key else ""
        self._add(lines.AttemptBegan(self._now(), target.name, target.key, origin), 0)

    def head(self, response: Response) -> None:
        headers = _as_text(response.headers)
        size = sum(len(name) + len(value) + _STEP_BYTES for name, value in headers)
        self._add(
            lines.Head(self._now(), response.status, headers, response.secrets), size
        )

    def received(self, data: bytes) -> None:
        self._add(lines.BytesReceived(self._now(), base64=data), len(data))

    def body_ended(self, *, clean: bool) -> None:
        self._add(lines.BodyEnded(self._now(), clean), 0)

    def failed(self, failure: Failure) -> None:
        step = lines.Failed(
            self._now(),
            failure.cause.label,
            failure.detail,
            failure.delay,
            failure.outlook,
        )
        self._add(step, len(failure.detail))

    def sent(self, data: bytes) -> None:
        self._add(lines.BytesSent(self._now(), base64=data), len(data))

    def _now(self) -> float:
        return trio.current_time() - self._began

    def _add(self, step: lines.TapeStep, size: int) -> None:
        if self._stopped_at is not None:
            return
        if self._has_room(self, size + _STEP_BYTES):
            self._steps.append(step)
        else:
            self._stopped_at = _last_time(self._steps)

    def recording(self) -> lines.Recording:
        """Without keys.

        This may take a while, and may run in any thread once the exchange has ended.
        """
        settings = self.config.settings
        started = datetime.fromtimestamp(self.started, UTC)
        masks = Masks(self._keys())
        targets = [_recorded(each, self.config, masks) for each in self._plan.targets]
        asked = _asked(self._prompt, masks)
        has_pool = any(target.key for target in self._plan.targets)
        header = lines.Header(
            lines.version_for(asked, targets, has_pool=has_pool),
            self.trace.id,
            started.isoformat(timespec="milliseconds"),
            lines.RecordedRecovery(**structs.asdict(settings.recovery)),
            lines.RecordedTimeouts(**structs.asdict(settings.timeouts)),
            targets,
            self._plan.one_try,
            self._plan.struggle,
        )
        steps = _without_keys(self._steps, masks)
        return lines.Recording(header, asked, steps, self._end(_last_time(steps)))

    def _end(self, not_before: float) -> lines.End:
        trace = self.trace
        assert trace.outcome
        assert trace.ended is not None
        end = lines.End(trace.ended - self._began, trace.outcome, trace.status)
        if self._stopped_at is not None:
            end.at = self._stopped_at
            end.truncated = True
        end.at = max(round(end.at, 6), not_before)
        if trace.cause:
            end.cause = trace.cause.label
        return end

    def _keys(self) -> list[str]:
        """Every secret that the exchange may have quoted."""
        keys = [self.config.client_key or "", self.config.relay_key or ""]
        for provider in self.config.providers.values():
            keys += provider.secrets
        for step in self._steps:
            if isinstance(step, lines.Head):
                keys += step.masks
        if self._prompt.is_relayed:  # a proxy may have copied the path into a header
            keys.append(self._client_path.removeprefix(REPLIES))
        return keys + self._keys_from_client()

    def _keys_from_client(self) -> list[str]:
        shortest = _SHORTEST_UNUSED_KEY
        if any(target.provider.passes_credentials for target in self._plan.targets):
            shortest = 0
        headers = self._client_headers
        credentials = set(headers) - set(without_credentials(headers))
        keys = []
        for _, value in credentials:
            for word in _CREDENTIAL_WORD.findall(value.decode("ascii", "ignore")):
                is_scheme = word.lower() == "bearer"
                if len(word) >= shortest and not is_scheme:
                    keys.append(word)
        return keys


def _last_time(steps: list[lines.TapeStep]) -> float:
    if not steps:
        return 0
    return steps[-1].at


def _asked(prompt: Prompt, masks: Masks) -> lines.Asked:
    asked = lines.Asked(
        _masked(_as_text(prompt.headers), masks),
        masks.text(prompt.query),
        masks.json(prompt.extras),
        prompt.protocol,
        masks.text(prompt.path),
        prompt.received,
    )
    if prompt.additions is not None:
        asked.added = [
            lines.RecordedAddition(place, role.name, masks.text(text))  # type: ignore[arg-type]
            for place, role, text in prompt.additions
        ]
    return asked


def _recorded(target: Target, config: Config, masks: Masks) -> lines.RecordedTarget:
    provider = config.providers[target.provider.name]
    given = structs.asdict(provider.settings)
    settings = lines.RecordedUpstream(
        **{name: given[name] for name in _UPSTREAM_SETTINGS}
    )
    name, model, url = map(masks.text, (provider.name, target.model, provider.base_url))
    return lines.RecordedTarget(
        name, model, target.dialect.name, target.origin, url, settings, target.facts
    )


def _without_keys(steps: list[lines.TapeStep], masks: Masks) -> list[lines.TapeStep]:
    bodies: list[list[bytes]] = []
    for step in steps:
        if isinstance(step, lines.Head):
            bodies.append([])
        elif isinstance(step, lines.BytesReceived):
            bodies[-1].append(step.base64)
    reads = (read for body in bodies for read in masks.reads(body))

    def masked(step: lines.TapeStep) -> lines.TapeStep:
        at = round(step.at, 6)
        match step:
            case lines.AttemptBegan():
                return structs.replace(step, at=at, target=masks.text(step.target))
            case lines.Head():
                own = [masks.of[key] for key in step.masks if key in masks.of]
                return lines.Head(at, step.status, _masked(step.headers, masks), own)
            case lines.Failed():
                return structs.replace(step, at=at, detail=masks.text(step.detail))
            case lines.BodyEnded():
                return lines.BodyEnded(at, step.clean)
            case lines.BytesReceived():
                data = next(reads)
            case lines.BytesSent():
                data = masks.data(step.base64)
        try:
            return type(step)(at, data.decode())
        except UnicodeDecodeError:
            return type(step)(at, base64=data)

    return [masked(step) for step in steps]


def _as_text(headers: Headers) -> lines.TextHeaders:
    return [
        (name.decode("latin-1"), value.decode("latin-1"))
        for name, value in without_credentials(headers)
    ]


def _masked(headers: lines.TextHeaders, masks: Masks) -> lines.TextHeaders:
    return [(masks.text(name), masks.text(value)) for name, value in headers]
