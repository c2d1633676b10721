"""Sending a request to an upstream, on a connection that works."""

import math
import os
from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache, partial

import httpx
import msgspec
import trio

from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause, Failure, Headers
from streamkeel.core.target import Access
from streamkeel.core.tether import Sequel
from streamkeel.net import tethered
from streamkeel.net.dialing import HTTP1, HTTP2, Dial, Dialler, dial_tcp
from streamkeel.net.farewells import Farewells
from streamkeel.net.habits import Habits
from streamkeel.net.http1 import Http1Transport
from streamkeel.net.merging import merged_body, merged_headers
from streamkeel.net.pool import IDLE_SECONDS, Pool
from streamkeel.net.response import Response
from streamkeel.net.transport import NotProcessed, Transport

# A peer that has forgotten a connection says so within a round trip or two. A later
# loss may be of a request that the upstream was working on.
STALE_SECONDS = 3
# httpx takes a tenth of a small request's time to parse one.
_parsed_url = lru_cache(maxsize=256)(httpx.URL)


class _Stale(Failure):
    """The connection was lost at once, before any byte of a response."""


class _Refused(Failure):
    """The upstream said that it did nothing with the request."""


class Upstreams:
    """The way to every upstream: it keeps their idle connections."""

    def __init__(self, env: Mapping[str, str], dial: Dial = dial_tcp) -> None:
        # Marks our requests, so that we know one that comes back to us.
        self.via = b"1.1 streamkeel-" + os.urandom(6).hex().encode()
        self._dialler = Dialler(env, dial)
        self._pools: dict[Hashable, Pool] = {}
        self.farewells = Farewells()

    async def send(self, access: Access, outbound: Outbound) -> Response:
        """Raises `Failure` if no response head arrives."""
        url, body = _parsed_url(access.url), self._body(access, outbound)
        request = self._request(
            "POST", url, merged_headers(outbound.headers, access.headers), body
        )
        return await self._open(request, access, self._pool(access), math.inf)

    async def follow(
        self, access: Access, outbound: Outbound, watcher: tethered.Watcher
    ) -> Response:
        """As `send`, for a request with a tether: its response outlives any cut."""
        tether = outbound.tether
        assert tether
        first_url = httpx.URL(access.url)
        headers = merged_headers(outbound.headers, access.headers)
        pool = self._pool(access, tether.idle_seconds)
        resends = not tether.asks_before_resending

        async def send(
            whole_body: bytes, sequel: Sequel | None, head_seconds: float
        ) -> Response:
            if sequel is None:
                request = self._request("POST", first_url, headers, whole_body)
            else:
                url, body = _url_of(sequel, first_url), b""
                if sequel.body_from is not None:
                    body = whole_body[sequel.body_from :]
                request = self._request(sequel.method, url, headers, body)
            return await self._open(
                request, access, pool, head_seconds, resends=resends
            )

        ask = partial(send, self._body(access, outbound))
        leave = partial(self.farewells.say, partial(send, b""))  # it may be kept long
        return await tethered.follow(ask, leave, tether, watcher, pool, access.secrets)

    async def fetch(self, access: Access, head_seconds: float) -> Response:
        """A GET. Raises `Failure` if no response head arrives."""
        request = self._request("GET", _parsed_url(access.url), access.headers, b"")
        return await self._open(request, access, self._pool(access), head_seconds)

    def _pool(self, access: Access, trusted_seconds: float | None = None) -> Pool:
        way = access.base_url, access.http2, access.proxy, access.pin, trusted_seconds
        if way not in self._pools:
            self._pools[way] = Pool(trusted_seconds)
        return self._pools[way]

    async def _open(
        self,
        request: httpx.Request,
        access: Access,
        pool: Pool,
        head_seconds: float,
        *,
        resends: bool = True,
    ) -> Response:
        """If it `resends`, a new connection stands in for a kept one that is gone."""
        send = partial(_send, request, pool, access.secrets, head_seconds)
        if transport := await pool.take():
            try:
                return await send(transport)
            except (_Stale, _Refused):
                await pool.close_idle()  # they have waited even longer
                if not resends:
                    raise
        with suppress(_Refused):
            return await send(await self._connect(request.url, access, pool.habits))
        # A server that was restarting, or one that wants HTTP/1.1.
        return await send(await self._connect(request.url, access, pool.habits))

    async def _connect(
        self, url: httpx.URL, access: Access, habits: Habits
    ) -> Transport:
        protocols = [HTTP1]
        if access.http2 and not habits.lacks_http2(trio.current_time()):
            protocols = [HTTP2, HTTP1]
        dialled = await self._dialler.connect(url, protocols, access.proxy, access.pin)
        if dialled.protocol != HTTP2:
            return Http1Transport(dialled.wire, dialled.forwarder)
        try:
            # Imported late, so that it takes no memory where nobody speaks it.
            from streamkeel.net.http2 import Http2Transport
        except OSError as error:  # no descriptor was left to read it with
            dialled.wire.close()
            raise Failure(Cause.UNREACHABLE, error.strerror or "") from None
        return Http2Transport(dialled.wire, habits)

    def _body(self, access: Access, outbound: Outbound) -> bytes:
        if outbound.source and not access.body:
            return outbound.source
        return msgspec.json.encode(merged_body(outbound.body, access.body))

    def _request(
        self, method: str, url: httpx.URL, given: Headers, body: bytes
    ) -> httpx.Request:
        headers = [
            (b"host", url.netloc),
            *given,
            (b"via", self.via),
            (b"accept-encoding", b"identity"),
        ]
        if method == "POST":
            headers.append((b"content-type", b"application/json"))
            headers.append((b"content-length", b"%d" % len(body)))
        if not any(name == b"user-agent" for name, _ in given):
            headers.append((b"user-agent", b"streamkeel"))
        stream = httpx.ByteStream(body)
        return httpx.Request(method, url, headers=headers, stream=stream)

    async def close_idle(self, older_than: float = 0) -> None:
        for pool in list(self._pools.values()):
            await pool.close_idle(older_than)

    async def tend(self) -> None:
        """Does what no request waits for, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.farewells.settle_forever)
            await self._close_idle_forever()

    async def _close_idle_forever(self) -> None:
        """Those that have long been idle, and all when cancelled."""
        try:
            while True:
                await trio.sleep(IDLE_SECONDS / 4)
                await self.close_idle(IDLE_SECONDS)
        finally:
            with trio.CancelScope(shield=True):
                await self.close_idle()


def _url_of(sequel: Sequel, first: httpx.URL) -> httpx.URL:
    url = first.copy_with(path=first.path + sequel.subpath)
    return url.copy_merge_params(sequel.query)


async def _send(
    request: httpx.Request,
    pool: Pool,
    secrets: list[str],
    head_seconds: float,
    transport: Transport,
) -> Response:
    began = trio.current_time()
    try:
        with _limit(head_seconds):
            response = await transport.handle_async_request(request)
    except trio.TooSlowError:
        await pool.discard(transport)
        await pool.note_cut()
        raise Failure(Cause.STALL) from None
    except httpx.TransportError as error:
        await pool.discard(transport)
        if isinstance(error, NotProcessed):
            raise _Refused(Cause.RESET, str(error)) from None
        if trio.current_time() - began > STALE_SECONDS:
            await pool.note_cut()
        elif isinstance(error, httpx.NetworkError):
            raise _Stale(Cause.RESET) from None
        if isinstance(error, httpx.TimeoutException):
            raise Failure(Cause.RESET, str(error)) from None
        raise Failure(Cause.RESET) from None
    except BaseException:
        await pool.discard(transport)
        raise
    return Response(response, transport, pool, secrets)


def _limit(seconds: float) -> AbstractContextManager[object]:
    if seconds == math.inf:
        return nullcontext()
    return trio.fail_after(seconds)
