"""Sending a request to an upstream, on a connection that works."""

import os
from collections import defaultdict
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import lru_cache

import httpx
import msgspec
import trio

from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.target import Access
from streamkeel.net.dialing import HTTP1, HTTP2, Dial, Dialler, dial_tcp
from streamkeel.net.habits import Habits
from streamkeel.net.http1 import Http1Transport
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
        self._pools: dict[Hashable, Pool] = defaultdict(Pool)

    async def send(self, access: Access, outbound: Outbound) -> Response:
        """Raises `Failure` if no response head arrives."""
        request = self._request(access, outbound)
        pool = self._pools[access.base_url, access.http2, access.proxy, access.pin]
        if transport := await pool.take():
            try:
                return await _send(request, transport, pool, access.secrets)
            except (_Stale, _Refused):
                await pool.close_idle()  # they have waited even longer
        with suppress(_Refused):
            return await self._send_on_new(request, access, pool)
        # A server that was restarting, or one that wants HTTP/1.1.
        return await self._send_on_new(request, access, pool)

    async def _send_on_new(
        self, request: httpx.Request, access: Access, pool: Pool
    ) -> Response:
        protocols = [HTTP1]
        if access.http2 and not pool.habits.lacks_http2(trio.current_time()):
            protocols = [HTTP2, HTTP1]
        transport = await self._connect(request.url, protocols, access, pool.habits)
        return await _send(request, transport, pool, access.secrets)

    async def _connect(
        self, url: httpx.URL, protocols: list[str], access: Access, habits: Habits
    ) -> Transport:
        dialled = await self._dialler.connect(url, protocols, access.proxy)
        if dialled.protocol != HTTP2:
            return Http1Transport(dialled.wire, dialled.forwarder)
        # Imported late, so that it takes no memory where nobody speaks it.
        from streamkeel.net.http2 import Http2Transport

        return Http2Transport(dialled.wire, habits)

    def _request(self, access: Access, outbound: Outbound) -> httpx.Request:
        url = _parsed_url(access.url)
        body = msgspec.json.encode(outbound.body)
        headers = [
            (b"host", url.netloc),
            *outbound.headers,
            *access.headers,
            (b"via", self.via),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"accept-encoding", b"identity"),
        ]
        if not any(name == b"user-agent" for name, _ in outbound.headers):
            headers.append((b"user-agent", b"streamkeel"))
        stream = httpx.ByteStream(body)
        return httpx.Request("POST", url, headers=headers, stream=stream)

    async def close_idle(self, older_than: float = 0) -> None:
        for pool in list(self._pools.values()):
            await pool.close_idle(older_than)

    async def tend(self) -> None:
        """Close connections that have long been idle, and all when cancelled."""
        try:
            while True:
                await trio.sleep(IDLE_SECONDS / 4)
                await self.close_idle(IDLE_SECONDS)
        finally:
            with trio.CancelScope(shield=True):
                await self.close_idle()


async def _send(
    request: httpx.Request, transport: Transport, pool: Pool, secrets: list[str]
) -> Response:
    began = trio.current_time()
    try:
        response = await transport.handle_async_request(request)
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
