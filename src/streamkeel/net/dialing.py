"""Making a connection to an upstream: TCP, then a proxy's tunnel, then TLS."""

import socket
import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import httpx
import trio

from streamkeel.core.failure import Cause, Failure
from streamkeel.net.proxies import ProxyServer, address_of, proxy_for
from streamkeel.net.trust import check_pin, pinning_context, tls_context
from streamkeel.net.tunnel import open_tunnel
from streamkeel.net.wire import Wire
from streamkeel.platforms import sockets

Dial = Callable[[str, int], Awaitable[socket.socket]]
CONNECT_TIMEOUT = 10
TUNNEL_TIMEOUT = 20  # the proxy makes a connection of its own, and TLS crosses both
HTTP1, HTTP2 = "http/1.1", "h2"
_LAST_TLS_ERRNO = 8  # up to this, an `errno` is OpenSSL's and not the system's


async def dial_tcp(host: str, port: int) -> socket.socket:
    stream = await trio.open_tcp_stream(host, port)
    sock = socket.socket(fileno=stream.socket.detach())
    sockets.keep_alive(sock)
    return sock


class Dialled(NamedTuple):
    """A connection that is ready for its first request."""

    wire: Wire
    protocol: str | None = None  # as agreed by ALPN
    forwarder: ProxyServer | None = None  # takes plain HTTP, with no tunnel


class Dialler:
    """Makes connections by the way that the environment's variables give.

    Every connection begins with `dial`, so its socket options hold for proxies too.
    """

    def __init__(self, env: Mapping[str, str], dial: Dial) -> None:
        self._env = env
        self._dial = dial
        self._tls = cache(partial(tls_context, env))

    async def connect(
        self,
        url: httpx.URL,
        protocols: list[str],
        own_proxy: str | None = None,
        pin: bytes | None = None,
    ) -> Dialled:
        """Raises a `Failure`. `protocols` are offered if the upstream has TLS."""
        if url.scheme == "https" and pin is None:
            self._tls()  # bad authorities are a lasting error, so they come first
        variable = own_proxy
        if variable is None:
            variable = proxy_for(url, self._env)
        if not variable:
            return await self._reach(url, protocols, pin)
        proxy = ProxyServer.parse(variable)
        wire = (await self._reach(proxy.url, [HTTP1], None)).wire
        if url.scheme == "http" and not proxy.is_socks:
            return Dialled(wire, forwarder=proxy)
        too_slow = f"the proxy made no tunnel within {TUNNEL_TIMEOUT} s"
        with _closed_on_error(wire), _step(TUNNEL_TIMEOUT, too_slow):
            await open_tunnel(wire, proxy, *address_of(url))
            return await self._secure(wire, url, protocols, pin)

    async def _reach(
        self, url: httpx.URL, protocols: list[str], pin: bytes | None
    ) -> Dialled:
        with _step(CONNECT_TIMEOUT, "timed out"):
            wire = Wire(await self._dial(*address_of(url)))
            with _closed_on_error(wire):
                return await self._secure(wire, url, protocols, pin)

    async def _secure(
        self, wire: Wire, url: httpx.URL, protocols: list[str], pin: bytes | None
    ) -> Dialled:
        if url.scheme != "https":
            return Dialled(wire)
        host, _ = address_of(url)
        if pin is None:
            return Dialled(wire, await wire.start_tls(self._tls(), host, protocols))
        protocol = await wire.start_tls(pinning_context(), host, protocols)
        check_pin(wire.peer_certificate(), pin)
        return Dialled(wire, protocol)


@contextmanager
def _closed_on_error(wire: Wire) -> Iterator[None]:
    try:
        yield
    except BaseException:
        wire.close()
        raise


@contextmanager
def _step(seconds: float, too_slow: str) -> Iterator[None]:
    """Gives a time limit, and turns the network's errors into a `Failure`."""
    try:
        with trio.fail_after(seconds):
            yield
    except trio.TooSlowError:
        raise Failure(Cause.UNREACHABLE, too_slow) from None
    except ssl.SSLCertVerificationError as error:
        advice = "SSL_CERT_FILE names a private CA"
        raise Failure(Cause.CERTIFICATE, f"{error.verify_message}; {advice}") from None
    except OSError as error:
        raise Failure(Cause.UNREACHABLE, _in_words(error)) from None


def _in_words(error: OSError) -> str:
    reason = error.__cause__ or error
    if isinstance(reason, BaseExceptionGroup):  # one for each of the host's addresses
        reason = reason.exceptions[0]
    if isinstance(reason, socket.gaierror):  # its numbers are the resolver's own
        return str(error)
    code = getattr(reason, "errno", None) or 0
    if code > _LAST_TLS_ERRNO:
        return sockets.words_for(code)
    return str(error)
