"""A recording through the real exchange."""

from dataclasses import dataclass

import trio
import trio.testing

from streamkeel.core.dialect import Dialect
from streamkeel.core.failure import Cause
from streamkeel.core.target import Access, Target
from streamkeel.lab import client
from streamkeel.lab.recording_keys import RecordedRing
from streamkeel.lab.recording_player import Player
from streamkeel.net.connection import Connection
from streamkeel.observe import recording as lines
from streamkeel.observe.trace import Trace
from streamkeel.platforms import sockets
from streamkeel.protocols.relay.dialect import Relayed
from streamkeel.providers import PROVIDERS
from streamkeel.routing.health import Health
from streamkeel.routing.turns import planned_turn
from streamkeel.runtime.exchange import Exchange

_GRACE = 30  # seconds past the recorded end, for a replay that has gone another way
_PLAIN_KINDS = ("anthropic", "gemini", "openai", "openai-responses")  # one a dialect


@dataclass(frozen=True)
class Rerun:
    """What came of playing a recording, for comparison with what it holds."""

    seen: client.Seen
    trace: Trace
    targets: list[str]  # of each upstream request


async def rerun(recording: lines.Recording) -> Rerun:
    near, far = sockets.local_pair()
    player, end = Player(recording), recording.end
    trace, seen = Trace(recording.header.id, trio.current_time()), client.Seen()
    gateway_scope, client_scope = trio.CancelScope(), trio.CancelScope()

    async def be_client() -> None:
        with client_scope:
            await client.exchange(near, client.request_bytes(b""), seen)

    async def interrupt() -> None:
        """What ended the request from outside happens again."""
        await player.until(end.at)
        await trio.testing.wait_all_tasks_blocked(sockets.PAIR_SECONDS)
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
    player: Player,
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
    if recorded.dialect == Relayed.name:
        return Relayed()
    for kind in (recorded.settings.kind, *_PLAIN_KINDS):
        provider = PROVIDERS[kind](recorded.upstream, recorded.settings, None, {})
        dialect = provider.dialect(recorded.model)
        if dialect.name == recorded.dialect:
            return dialect
    problem = f"this release does not know the dialect {recorded.dialect[:64]!r}"
    raise lines.RecordingError(problem)
