"""A recording through the real exchange.

The upstream is played above the socket, not by `ScriptedUpstream`: the bytes of one
read make one frame, so the reads must come apart exactly as they did. For the same
reason no credentials are needed.
"""

import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

import httpx
import trio
import trio.testing

from streamkeel.core.dialect import Dialect, Outbound
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.target import Access, Target
from streamkeel.lab import client
from streamkeel.lab.recording_keys import RecordedRing
from streamkeel.net.connection import Connection
from streamkeel.net.pool import Pool
from streamkeel.net.response import Response
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe import recording as lines
from streamkeel.observe.trace import Trace
from streamkeel.providers import PROVIDERS
from streamkeel.routing.health import Health
from streamkeel.routing.turns import planned_turn
from streamkeel.runtime.exchange import Exchange

_TICK = 2**-20  # times are multiples of this, so that sums of them are exact
_GRACE = 30  # seconds past the recorded end, for a replay that has gone another way
_PLAIN_KINDS = ("anthropic", "gemini", "openai", "openai-responses")  # one a dialect
_CAUSES = {cause.label: cause for cause in Cause}
# What a body that cannot be uncompressed fails with. Its bytes are not recorded.
_UNREADABLE = (Cause.MALFORMED.label, Cause.OVERSIZED.label, Cause.LASTING_ERROR.label)


@dataclass(frozen=True)
class Rerun:
    """What came of playing a recording, for comparison with what it holds."""

    seen: client.Seen
    trace: Trace
    targets: list[str]  # of each upstream request


async def rerun(recording: lines.Recording) -> Rerun:
    near, far = socket.socketpair()
    player, end = _Player(recording), recording.end
    trace, seen = Trace(recording.header.id, trio.current_time()), client.Seen()
    gateway_scope, client_scope = trio.CancelScope(), trio.CancelScope()

    async def be_client() -> None:
        with client_scope:
            await client.exchange(near, client.request_bytes(b""), seen)

    async def interrupt() -> None:
        """What ended the request from outside happens again."""
        await player.until(end.at)
        await trio.testing.wait_all_tasks_blocked()
        if end.outcome == "client_left" or end.truncated:
            seen.end_time = end.at
            return client_scope.cancel()
        if end.cause != Cause.SHUTDOWN.label:
            await trio.sleep(_GRACE)
        gateway_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(be_client)
        async with trio.open_nursery() as outside:
            outside.start_soon(interrupt)
            await _serve(Connection(far), recording, player, trace, gateway_scope)
            outside.cancel_scope.cancel()
    return Rerun(seen, trace, player.targets)


async def _serve(
    connection: Connection,
    recording: lines.Recording,
    player: "_Player",
    trace: Trace,
    scope: trio.CancelScope,
) -> None:
    header, prompt = recording.header, recording.asked.prompt()
    frontend = recording.asked.frontend
    plain = map(_target, header.targets)
    targets = [RecordedRing(each, recording, player.targets).first for each in plain]
    plan = Health().plan(prompt, targets, trio.current_time())
    plan = plan._replace(one_try=header.one_try, struggle=header.struggle)
    turn = planned_turn(frontend, prompt, header.id, plan, header.recovery)
    try:
        await connection.read_head()
        with scope:
            await Exchange(
                connection, frontend, turn, player, header.timeouts, trace, player
            ).run()
    finally:
        await connection.close()


@dataclass
class _RecordedProvider:
    """A `Lender` with nothing to lend: no request leaves the player."""

    name: str
    passes_credentials: bool

    async def lend(self, path: str) -> Access:
        return Access("", "", [], [])

    def heard(self, status: int) -> None:
        pass


def _target(recorded: lines.RecordedTarget) -> Target:
    passes_credentials = recorded.settings.pass_client_credentials
    provider = _RecordedProvider(recorded.upstream, passes_credentials)
    dialect = dialect_of(recorded)
    return Target(provider, recorded.model, recorded.facts, dialect, recorded.origin)


def dialect_of(recorded: lines.RecordedTarget) -> Dialect:
    """The one that it spoke then, though its kind may choose another today."""
    for kind in (recorded.settings.kind, *_PLAIN_KINDS):
        provider = PROVIDERS[kind](recorded.upstream, recorded.settings, None, {})
        dialect = provider.dialect(recorded.model)
        if dialect.name == recorded.dialect:
            return dialect
    problem = f"this release does not know the dialect {recorded.dialect[:64]!r}"
    raise lines.RecordingError(problem)


class _Player(Upstreams):
    """Answers each attempt as it was answered.

    As the exchange's tape, it learns when an attempt begins.
    """

    def __init__(self, recording: lines.Recording) -> None:
        super().__init__({})
        self.targets: list[str] = []
        self._start = trio.current_time()
        self._total = recording.header.timeouts.total
        succeeded = recording.end.outcome in ("clean", "recovered")
        self._whole = succeeded and not recording.end.truncated
        self._attempts: list[list[lines.TapeStep]] = []
        for step in recording.steps:
            if isinstance(step, lines.AttemptBegan):
                self._attempts.append([])
            elif not isinstance(step, lines.BytesSent):
                self._attempts[-1].append(step)

    async def until(self, at: float) -> None:
        await trio.sleep_until(self._start + round(at / _TICK) * _TICK)

    async def _before(self, step: lines.TapeStep) -> None:
        # Whatever is in the recording beat the deadline, if only by a hair.
        await self.until(min(step.at, self._total - 2 * _TICK))

    async def send(self, access: Access, outbound: Outbound) -> Response:
        if len(self.targets) > len(self._attempts):
            raise Failure(Cause.UNREACHABLE, "the recording holds no further attempt")
        steps = self._attempts[len(self.targets) - 1]
        match steps:
            case [lines.Head() as head, *_]:
                await self._before(head)
                body = _Body(self._reads(steps, paced=head.status == 200))
                response = httpx.Response(
                    head.status, headers=lines.raw_headers(head.headers), stream=body
                )
                no_socket = httpx.AsyncBaseTransport()
                return Response(response, no_socket, Pool(), head.masks)
            case [lines.Failed() as failed, *_] if failed.cause != Cause.STALL.label:
                await self._before(failed)
                raise Failure(
                    _CAUSES.get(failed.cause, Cause.UNREACHABLE),
                    failed.detail,
                    delay=failed.delay,
                )
        await trio.sleep_forever()

    async def _reads(
        self, steps: list[lines.TapeStep], *, paced: bool
    ) -> AsyncIterator[bytes]:
        """The body, read by read.

        An error's body is not paced: it is recorded whole, at the time when the wait
        for it ended.
        """
        for step in steps:
            if isinstance(step, lines.BytesReceived) and step.data:
                if paced:
                    await self._before(step)
                yield step.data
            elif isinstance(step, lines.BodyEnded):
                await self._before(step)
                if step.clean:
                    return
                raise httpx.ReadError("as recorded")
            elif isinstance(step, lines.Failed) and step.cause in _UNREADABLE:
                await self._before(step)
                raise Failure(_CAUSES[step.cause], step.detail)
        # A body's end is not recorded if the reply was already whole. Any other was
        # still open.
        completed_the_reply = self._whole and steps is self._attempts[-1]
        if not completed_the_reply:
            await trio.sleep_forever()

    def attempt(self, target: Target) -> None:
        self.targets.append(target.name)

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    head = received = body_ended = failed = sent = _ignore


class _Body(httpx.AsyncByteStream):
    """Recorded reads, in the form that httpx takes for a response's body."""

    def __init__(self, reads: AsyncIterator[bytes]) -> None:
        self._reads = reads

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reads
