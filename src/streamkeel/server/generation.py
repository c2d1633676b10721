"""The paths that take a prompt."""

import errno
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import trio

from streamkeel.core.failure import Cause, Failure, HttpError
from streamkeel.core.frontend import Frontend, NoRoom, Request
from streamkeel.core.prompt import Prompt
from streamkeel.core.struggle import NO_STRUGGLE
from streamkeel.core.turn import Turn
from streamkeel.net.connection import Connection
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.monitor import Monitor
from streamkeel.observe.trace import Trace
from streamkeel.protocols import headers
from streamkeel.routing.config import Config
from streamkeel.routing.health import Health, Plan
from streamkeel.routing.turns import planned_turn
from streamkeel.runtime.exchange import Exchange
from streamkeel.runtime.outbox import Outbox
from streamkeel.runtime.pace import Pace
from streamkeel.server.budget import Budget, Share
from streamkeel.server.counting import ESTIMATED, count_tokens

if TYPE_CHECKING:
    from streamkeel.observe.recorder import Recorder

NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class Resident(NamedTuple):
    """A request that is already in memory, and whose reply goes to no connection."""

    take_body: Callable[[], bytes]
    outbox: Outbox


class Generation:
    """Reads a prompt within the gateway's limits, routes it, and runs its exchange."""

    def __init__(self, upstreams: Upstreams, health: Health, monitor: Monitor) -> None:
        self.budget = budget = Budget()
        self.recorder: Recorder | None = None
        self.pace = Pace(lambda: budget.requests)
        self._upstreams = upstreams
        self._health = health
        self._monitor = monitor

    def start_recording(self) -> "Recorder":
        """It is made, and imported, only once the settings ask for it."""
        if self.recorder is None:
            from streamkeel.observe.recorder import Recorder

            self.recorder = Recorder()
        return self.recorder

    async def answer(
        self,
        frontend: Frontend,
        client: Connection,
        config: Config,
        request_id: str,
        resident: Resident | None = None,
    ) -> None:
        trace = Trace(request_id, trio.current_time())
        self._monitor.opened(trace)
        outbox: Outbox = resident.outbox if resident else client
        try:
            body = resident.take_body() if resident else None
            with self.budget.share(config.settings.limits) as share:
                if body is None:
                    body = await client.read_body(share.grow)
                await self.pace.prompts.pass_through()
                prompt = _parse(frontend, client, config, share, body, counting=False)
                del body
                trace.model, trace.session = prompt.model, prompt.session()
                await self._exchange(frontend, client, outbox, config, prompt, trace)
        except BaseException as error:
            if trace.outcome is None:  # no exchange got as far as its ending
                _note_interruption(trace, error)
            raise
        finally:
            self._monitor.closed(trace)

    async def count(
        self, frontend: Frontend, client: Connection, config: Config
    ) -> None:
        with self.budget.share(config.settings.limits) as share:
            body = await client.read_body(share.grow)
            prompt = _parse(frontend, client, config, share, body, counting=True)
            del body
            target = self._plan(config, prompt).targets[0]
            try:
                count = await count_tokens(prompt, target, self._upstreams)
            except Failure as failure:
                raise failure.as_http() from None
            marks = []
            if count is None:
                count = prompt.estimate_tokens()
                marks.append(ESTIMATED)
            client.respond(200, frontend.word_count(count), marks)

    async def _exchange(
        self,
        frontend: Frontend,
        client: Connection,
        outbox: Outbox,
        config: Config,
        prompt: Prompt,
        trace: Trace,
    ) -> None:
        settings, plan = config.settings, self._plan(config, prompt)
        turn = planned_turn(frontend, prompt, trace.id, plan, settings.recovery)
        self._monitor.began(trace, turn, config)
        tape = None
        if settings.recording:
            tape = self.start_recording().begin(client, config, prompt, plan, trace)
        upstreams, timeouts = self._upstreams, settings.timeouts
        await Exchange(
            outbox, frontend, turn, upstreams, timeouts, trace, tape, self.pace
        ).run()
        self._keep_count(plan, turn, trace)

    def _keep_count(self, plan: Plan, turn: Turn, trace: Trace) -> None:
        """After an answer or a final error, the same request is a person's new try."""
        struggles = self._health.struggles
        was_told = trace.outcome == "refused" and trace.cause is Cause.HOPELESS
        if trace.outcome in ("clean", "recovered") or was_told:
            struggles.forget(plan.conversation)
        elif turn.struggle != NO_STRUGGLE:
            now = trio.current_time()
            struggles.remember(plan.conversation, turn.prompt, turn.struggle, now)

    def _plan(self, config: Config, prompt: Prompt) -> Plan:
        targets = config.targets_for(prompt)
        if not targets:
            problem = f"no route matches the model {prompt.model!r}"
            raise HttpError(404, f"streamkeel: {problem}; add one to [[routes]]")
        return self._health.plan(prompt, targets, trio.current_time())


def _parse(
    frontend: Frontend,
    client: Connection,
    config: Config,
    share: Share,
    body: bytes,
    *,
    counting: bool,
) -> Prompt:
    passed_on = headers.for_upstream(client.headers, config.client_key)
    request = Request(client.path, client.query, passed_on, body, int(time.time()))
    try:
        prompt = frontend.parse(request, room=share.room, counting=counting)
    except NoRoom as needed:
        raise share.refusal(needed.size) from None
    share.resize(prompt.size)
    return prompt


def _note_interruption(trace: Trace, error: BaseException) -> None:
    trace.outcome = "refused"
    if isinstance(error, HttpError):
        trace.status = error.status
    elif not isinstance(error, OSError):
        trace.cause = Cause.BUG if isinstance(error, Exception) else Cause.SHUTDOWN
        trace.status = trace.cause.status
    elif error.errno in NO_DESCRIPTORS:
        trace.status = 503
    else:
        trace.outcome, trace.cause = "client_left", Cause.CLIENT_LEFT
