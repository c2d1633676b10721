"""One response over as many connections as it takes."""

from collections.abc import Awaitable, Callable
from typing import Protocol, Self

import httpx
import trio

from streamkeel.core.failure import Cause, Failure, Kind
from streamkeel.core.tether import Hold, Sequel, Tether
from streamkeel.net.farewells import Send
from streamkeel.net.pool import Pool
from streamkeel.net.response import Response

# A tunnel or a proxy takes connections for an upstream that is down, and another
# upstream may be waiting. A dead link takes none, and may hide a reply under way.
_MOST_REBUFFS = 9
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 1
_STEADY_SECONDS = 1  # a connection that lived so long was no failed try
_END_SECONDS = 1  # for the end of the last connection's body

# Sends a farewell, which is of use for so many seconds.
Leave = Callable[[Sequel, float], Awaitable[None]]


class Watcher(Protocol):
    def still_there(self) -> None:
        """The upstream has shown that it is at work, or is being sought."""

    def reattached(self) -> None: ...

    def read_begins(self, link: Response, seconds: float) -> None:
        """If it has not ended by then, the link is to be interrupted."""

    def read_ended(self) -> None: ...


async def follow(
    send: Send,
    leave: Leave,
    tether: Tether,
    watcher: Watcher,
    pool: Pool,
    secrets: list[str],
) -> Response:
    """Returns at the reply's own head. Raises `Failure` if none arrives."""
    body = _TetheredBody(send, leave, tether, watcher, pool)
    try:
        if refusal := await body.read_head():
            return refusal
    except BaseException:
        await body.aclose()
        raise
    assert tether.head
    status, headers = tether.head
    whole = httpx.Response(status, headers=headers, stream=body)
    return Response(whole, httpx.AsyncBaseTransport(), Pool(), secrets)


class _TetheredBody(httpx.AsyncByteStream):
    """Reads from one connection at a time, and gets another when that one dies."""

    def __init__(
        self, send: Send, leave: Leave, tether: Tether, watcher: Watcher, pool: Pool
    ) -> None:
        self._send = send
        self._leave = leave
        self._tether = tether
        self._watcher = watcher
        self._pool = pool  # from which `send` takes its connections
        self._link: Response | None = None
        self._early = b""  # of the body; it came with the head
        self._requests = 0
        self._failed_tries = 0  # in a row
        self._rebuffs = 0  # connections that brought nothing, before any did
        self._was_attached = False
        self._is_under_way = True  # for all we know, the upstream is working on it
        self._upload_seconds = tether.silence
        self._heard = self._attached_at = trio.current_time()

    async def read_head(self) -> Response | None:
        """Returns the response itself, if that is a refusal."""
        if refusal := await self._attach():
            return refusal
        while self._tether.head is None:
            self._early += await self._read()
        return None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        data, self._early = self._early, b""
        while not data:
            if self._tether.is_whole:
                await self._finish_link()
                raise StopAsyncIteration
            data = await self._read()
        return data

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._drop_link()
            if self._is_under_way and not self._tether.is_whole:
                await self._say_farewell()

    async def _read(self) -> bytes:
        while (data := await self._read_link()) is None:
            if trio.current_time() - self._attached_at >= _STEADY_SECONDS:
                self._failed_tries = 0
            await self._drop_link()
            await self._attach()
        self._heard = trio.current_time()
        self._watcher.still_there()
        data = self._tether.take(data)
        if data:
            self._failed_tries = 0
        return data

    async def _read_link(self) -> bytes | None:
        """None if the connection has died, or has ended before the reply did."""
        assert self._link
        self._watcher.read_begins(self._link, self._tether.silence)
        try:
            data = await anext(self._link.chunks, None)
            if data is None and self._tether.is_loose:
                self._tether.is_whole = True
                return b""
            return data
        except* httpx.TransportError:
            pass
        except* trio.ClosedResourceError:  # HTTP/2 may wait in two tasks
            await self._pool.note_cut()
        finally:
            self._watcher.read_ended()
        return None

    async def _attach(self) -> Response | None:
        """Returns a refusal, which only a reply that has not begun can get."""
        while True:
            outcome = await self._try()
            if isinstance(outcome, Failure):
                self._check_hope(outcome)
                continue
            self._link = outcome  # so that it is closed, whatever happens
            hold = self._tether.answered(outcome.status, outcome.headers)
            if hold is Hold.ATTACHED:
                self._note_attached()
                return None
            if hold is Hold.REFUSED and not self._was_attached:
                self._link, self._is_under_way = None, False
                return outcome
            await self._drop_link()
            if hold is Hold.NEARER:
                self._heard = trio.current_time()
                self._failed_tries = self._rebuffs = 0
            elif hold is not Hold.AGAIN:
                self._is_under_way = False
                raise Failure(Cause.RESET, "the upstream has forgotten the reply")
            problem = f"the last answer was HTTP {outcome.status}"
            self._check_hope(Failure(Cause.RESET, problem))

    async def _try(self) -> Response | Failure:
        sequel = None
        if self._requests:
            sequel = self._tether.rejoin()
            if sequel is None:
                raise Failure(Cause.RESET)
            await self._pause()
        self._requests += 1
        is_upload = sequel is None or sequel.body_from is not None
        seconds = self._upload_seconds if is_upload else self._tether.silence
        try:
            return await self._send(sequel, seconds)
        except Failure as failure:
            if is_upload and failure.cause is Cause.STALL:
                self._upload_seconds *= 2  # the request may be large, and the link slow
            return failure

    def _note_attached(self) -> None:
        self._attached_at = trio.current_time()
        self._was_attached = True
        if self._requests > 1:
            self._watcher.reattached()

    def _check_hope(self, failure: Failure) -> None:
        """Raises the failure, unless another try may find the reply."""
        was_sent = failure.cause in (Cause.RESET, Cause.STALL)
        if self._requests == 1 and not was_sent:
            self._is_under_way = False
            raise failure
        is_late = trio.current_time() - self._heard >= self._tether.patience
        if self._was_attached:
            # On a strange network, a login page may answer with its own certificate.
            if is_late:
                raise failure
        elif is_late or failure.kind is not Kind.PASSING:
            raise failure
        elif failure.cause is Cause.RESET:
            self._rebuffs += 1
            if self._rebuffs >= _MOST_REBUFFS:
                raise failure
        self._watcher.still_there()

    async def _pause(self) -> None:
        if self._failed_tries:
            doublings = min(self._failed_tries - 1, 10)
            await trio.sleep(min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE))
        self._failed_tries += 1

    async def _finish_link(self) -> None:
        """So that the connection can be used again, unless it brought an error."""
        assert self._tether.head
        status, _ = self._tether.head
        if self._link and status == 200:
            await self._link.read(_END_SECONDS)

    async def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link:
            await link.aclose()

    async def _say_farewell(self) -> None:
        self._is_under_way = False
        if farewell := self._tether.farewell():
            await self._leave(farewell, self._tether.patience)
