"""The upstreams' part in a replay.

They are played above the socket, not by `ScriptedUpstream`: the bytes of one read make
one frame, so the reads must come apart exactly as they did. For the same reason no
credentials are needed.
"""

from collections.abc import AsyncIterator
from typing import NoReturn

import httpx
import trio
import trio.testing

from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.target import Access, Target
from streamkeel.net.pool import Pool
from streamkeel.net.response import Response
from streamkeel.net.tethered import Watcher
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe import recording as lines

_TICK = 2**-20  # times are multiples of this, so that sums of them are exact
_CAUSES = {cause.label: cause for cause in Cause}
# What a body that cannot be uncompressed fails with. Its bytes are not recorded.
_UNREADABLE = (Cause.MALFORMED.label, Cause.OVERSIZED.label, Cause.LASTING_ERROR.label)
# What the search for a reply that was cut off can end with, besides those.
_LOST = (
    Cause.RESET.label,
    Cause.STALL.label,
    Cause.UNREACHABLE.label,
    Cause.CERTIFICATE.label,
)


class Player(Upstreams):
    """Answers each attempt as it was answered.

    As the exchange's tape, it learns when an attempt begins.
    """

    def __init__(self, recording: lines.Recording) -> None:
        super().__init__({})
        self.targets: list[str] = []
        self._start = trio.current_time()
        self._total = recording.header.timeouts.total
        self._end = recording.end.at
        self._idle = recording.header.timeouts.idle
        self._watcher: Watcher | None = None  # of an attempt that has a tether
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
        await self._wait(min(step.at, self._total - 2 * _TICK))

    async def _wait(self, at: float) -> None:
        """A tether's heartbeats are not recorded, but a stall would have been."""
        while self._watcher:
            self._watcher.still_there()
            next_beat = trio.current_time() - self._start + self._idle / 2
            if next_beat >= at:
                break
            await self.until(next_beat)
        await self.until(at)

    async def _stay_open(self) -> NoReturn:
        """Until the exchange gives the attempt up, or is ended from outside."""
        await self._wait(self._end)
        await trio.sleep_forever()

    async def send(self, access: Access, outbound: Outbound) -> Response:
        self._watcher = None
        return await self._answer()

    async def follow(
        self, access: Access, outbound: Outbound, watcher: Watcher
    ) -> Response:
        """The recording holds the body that the tether made of its connections."""
        self._watcher = watcher
        return await self._answer()

    async def _answer(self) -> Response:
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
            case [lines.Failed() as failed, *_] if (
                self._watcher or failed.cause != Cause.STALL.label
            ):
                await self._before(failed)
                raise Failure(
                    _CAUSES.get(failed.cause, Cause.UNREACHABLE),
                    failed.detail,
                    delay=failed.delay,
                )
        await self._stay_open()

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
            elif isinstance(step, lines.Failed) and self._broke_the_body(step):
                await self._before(step)
                raise Failure(_CAUSES[step.cause], step.detail)
        # A body's end is not recorded if the reply was already whole. Any other was
        # still open.
        completed_the_reply = self._whole and steps is self._attempts[-1]
        if not completed_the_reply:
            await self._stay_open()

    def _broke_the_body(self, failed: lines.Failed) -> bool:
        """Any other failure is for the gateway to find again, in the bytes."""
        if self._watcher and failed.cause in _LOST:
            return True
        return failed.cause in _UNREADABLE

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
