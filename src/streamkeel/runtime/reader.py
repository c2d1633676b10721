"""The upstream's side of an exchange."""

import math

import httpx
import trio

from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.target import Access
from streamkeel.core.turn import Turn, TurnState
from streamkeel.net.response import Response
from streamkeel.net.tethered import Watcher
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.trace import Trace
from streamkeel.runtime.outbox import Tape
from streamkeel.runtime.pace import Pace
from streamkeel.runtime.sender import Flow, Sender
from streamkeel.runtime.turnstile import Turnstile

PATIENCE_SECONDS = 60  # the longest wait that an upstream may ask for
_REUSE_SECONDS = 1  # for the end of an upstream's body, after the end of its reply


class Reader:
    """Sends each attempt that the turn asks for, and feeds it the response."""

    def __init__(
        self,
        turn: Turn,
        upstreams: Upstreams,
        sender: Sender,
        trace: Trace,
        tape: Tape | None,
        pace: Pace,
        watcher: Watcher,
    ) -> None:
        self.waits_for_client = False
        self._turn = turn
        self._upstreams = upstreams
        self._sender = sender
        self._trace = trace
        self._tape = tape
        self._pace = pace
        self._beat = pace.far_beat if turn.prompt.is_relayed else pace.beat
        self._watcher = watcher
        self._response: Response | None = None
        self._attempt_scope = trio.CancelScope()

    async def run(self, deadline: float) -> Failure | None:
        """Returns once the reply is whole, or with the failure that nothing mended."""
        if verdict := self._turn.verdict:  # on the client's earlier requests
            return verdict
        while True:
            failure = await self._attempt()
            if self._turn.state is TurnState.WHOLE:
                return None
            now = trio.current_time()
            self._sender.pass_on(now)
            await self.close()
            if failure is None:
                continue  # the upstream asked for a further request
            wait = self._recover(failure, now, deadline)
            if wait is None:
                return self._turn.failure or failure
            self._sender.pass_on(now)
            await trio.sleep(wait)

    def give_up_attempt(self) -> None:
        """The upstream has been silent for too long."""
        self._attempt_scope.cancel()

    @property
    def may_wait_to_close(self) -> bool:
        """An upstream that is still at work may have to be told to stop."""
        return self._response is not None and not self._response.has_arrived()

    async def read_to_the_end(self) -> None:
        """So that the connection can be used again."""
        if self._response:
            await self._response.read(_REUSE_SECONDS)

    async def close(self) -> None:
        response, self._response = self._response, None
        if response:
            await response.aclose()

    async def _attempt(self) -> Failure | None:
        try:
            with trio.CancelScope() as self._attempt_scope:
                await self._relay(await self._open())
                return None
        except Failure as failure:
            self._tell_the_keys(failure)
            return self._without_keys(failure.to_keep())
        return Failure(Cause.STALL)

    async def _open(self) -> Response:
        self._trace.heard = now = trio.current_time()
        self._turn.schedule.take_key(now)
        turn, tape, target = self._turn, self._tape, self._turn.schedule.target
        self._sender.relayed = []
        if tape:
            tape.attempt(target)
        outbound = turn.begin_attempt(now)
        self._trace.attempt_began(now, turn.answer.way.value, turn.lowered_effort)
        await self._turnstile().pass_through()  # here, a replay sees it as a slow dial
        access = await target.provider.lend(outbound.path)
        turn.records[-1].key = access.key_label
        response = self._response = await self._send(access, outbound)
        turn.records[-1].status = response.status
        target.provider.heard(response.status)
        if tape:
            tape.head(response)
        if target.dialect.speaks(turn.prompt.protocol):
            self._sender.relayed = target.dialect.headers_for_client(response.headers)
        if response.status == 200:
            if target.ring:
                target.ring.accepted(target, now)
            return response
        body = await response.read()
        if tape:
            tape.received(body)
            tape.body_ended(clean=True)
        raise response.failure(body, target.dialect.judge)

    def _turnstile(self) -> Turnstile:
        """Two kinds of attempt must not wait behind a flood of new requests."""
        if len(self._turn.records) > 1:  # its failure would be too late for a status
            return self._pace.urgent_attempts
        if self._turn.schedule.target.dialect.is_gateway:  # the head is timed there
            return self._pace.urgent_attempts
        return self._pace.attempts

    async def _send(self, access: Access, outbound: Outbound) -> Response:
        if outbound.tether:
            return await self._upstreams.follow(access, outbound, self._watcher)
        return await self._upstreams.send(access, outbound)

    async def _relay(self, response: Response) -> None:
        turn, trace, sender = self._turn, self._trace, self._sender
        in_one_read = response.has_arrived()
        last_read = -math.inf
        while turn.state is TurnState.READING:
            try:
                data = await anext(response.chunks)
            except StopAsyncIteration:
                response.ended()
                return await self._body_ended(clean=True)
            except httpx.TransportError:
                return await self._body_ended(clean=False)
            if sender.flow is not Flow.HOLDING_HEAD:  # a first word never queues
                await self._pace.reads.pass_through()
            now = trio.current_time()
            if self._tape:
                self._tape.received(data)
            try:
                turn.feed(data)
            finally:
                trace.heard_from(now, turn.phase)
            if not in_one_read:  # which goes out in one write, with its ending
                sender.pass_on(now)
            while sender.outbox.is_behind:
                await self._wait_for_client()
            is_quick = self._beat.suits(now - last_read, len(data))
            if is_quick and await self._gather(response):
                now = trio.current_time()  # so it stays on the beat
            last_read = now

    async def _gather(self, response: Response) -> bool:
        """Waits for the beat. True if more of the body came meanwhile."""
        body = response.body_under_way()
        if body is None or self._turn.state is not TurnState.READING:
            return False
        await self._beat.wait()
        return body.take_ready()

    async def _body_ended(self, *, clean: bool) -> None:
        await self._pace.reads.pass_through()  # one fault can cut every stream
        if self._tape:
            self._tape.body_ended(clean=clean)
        self._turn.end_of_body(clean=clean)

    async def _wait_for_client(self) -> None:
        """A slow client slows the reader. That time is not the upstream's silence."""
        self.waits_for_client = True
        try:
            await self._sender.outbox.send_more()
        except OSError:
            self._sender.outbox.abort()  # so the watchdog sees a hang-up
        self.waits_for_client = False
        self._trace.heard = trio.current_time()

    def _tell_the_keys(self, failure: Failure) -> None:
        schedule = self._turn.schedule
        headers = self._response.headers if self._response else []
        schedule.keys.failed(schedule.target, failure, headers, trio.current_time())

    def _without_keys(self, failure: Failure) -> Failure:
        if response := self._response:
            failure.detail = response.redacted(failure.detail.encode()).decode()
            if response.status == 200:
                failure.fields = None  # those of an error in a stream were not masked
        return failure

    def _recover(self, failure: Failure, now: float, deadline: float) -> float | None:
        silence = now - self._trace.heard
        self._trace.attempt_failed(now, failure.cause)
        if self._tape:
            self._tape.failed(failure)
        # While a true HTTP status can still be given, a long wait is the client's.
        # A time that has passed is left to the watchdog, which can be late.
        limits = (self._sender.head_due - now, deadline - now, PATIENCE_SECONDS)
        patience = min(seconds for seconds in limits if seconds > 0)
        wait = self._turn.recover(failure, now, patience, silence)
        self._trace.cause = (self._turn.failure or failure).cause
        return wait
