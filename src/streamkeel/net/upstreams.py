"""Sending a request to an upstream: credentials, proxies and the reuse of connections."""

import ipaddress
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from functools import cache, lru_cache

import httpx
import msgspec
import trio

from streamkeel.config import Provider, secret_path
from streamkeel.dialects.base import Outbound
from streamkeel.dialects.errors import classify
from streamkeel.failure import Cause, Failure, Headers
from streamkeel.net.google_login import GoogleLogin
from streamkeel.net.transport import CONNECT_TIMEOUT, SOCKET_OPTIONS, Body, Dial, DirectTransport, dial_tcp

IDLE_SECONDS = 60
MAX_IDLE_CONNECTIONS = 256  # to each upstream
MAX_ERROR_BYTES = 256 * 1024
_BODY_SECONDS = 10  # for a body that is not a stream
_KEY_HEADERS = {"gemini": b"x-goog-api-key", "anthropic": b"x-api-key"}
_EXTENSIONS = {"timeout": {"connect": CONNECT_TIMEOUT}}
_url = lru_cache(maxsize=256)(httpx.URL)

Idle = list[tuple[float, httpx.AsyncBaseTransport]]


class Response:
    """An upstream's response. Whoever gets one closes it."""

    __slots__ = ("_ended", "_idle", "_response", "_transport", "chunks", "headers", "secrets", "status")

    def __init__(
        self, response: httpx.Response, transport: httpx.AsyncBaseTransport, idle: Idle, secrets: list[str]
    ) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.headers: Headers = [(name.lower(), value) for name, value in response.headers.raw]
        self.chunks: AsyncIterator[bytes] = aiter(response.stream)  # raises httpx.TransportError
        self.secrets = secrets
        self._response = response.stream
        self._transport = transport
        self._idle = idle
        self._ended = False

    async def read(self, seconds: float = _BODY_SECONDS) -> bytes:
        """The rest of a short body, or as much of it as comes."""
        body = b""
        if self._ended:
            return body
        with trio.move_on_after(seconds):
            try:
                while len(body) < MAX_ERROR_BYTES and not self._ended:
                    data = await anext(self.chunks, None)
                    self._ended = data is None
                    body += data or b""
            except httpx.TransportError:
                pass
        return body

    def has_arrived(self) -> bool:
        """Whether the end of the body is known to be here, so that reading on will not wait."""
        return type(self.chunks) is Body and self.chunks.complete

    def ended(self) -> None:
        self._ended = True

    def failure(self, body: bytes) -> Failure:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.headers}
        return classify(self.status, self.redacted(body), headers)

    def redacted(self, data: bytes) -> bytes:
        for secret in self.secrets:
            data = data.replace(secret.encode(), b"[key]")
        return data

    async def aclose(self) -> None:
        reusable = self._ended and len(self._idle) < MAX_IDLE_CONNECTIONS
        if reusable:
            await self._response.aclose()
            self._idle.append((trio.current_time(), self._transport))
            return
        with trio.CancelScope(shield=True):
            if isinstance(self.chunks, AsyncGenerator):
                await self.chunks.aclose()
            await self._response.aclose()
            await self._transport.aclose()


class Upstreams:
    """Each connection has a transport of its own, and idle ones wait on a stack.

    httpx's pool looks at every connection on each request, so its cost grows with the open streams.
    """

    def __init__(self, env: Mapping[str, str], dial: Dial = dial_tcp) -> None:
        # Marks our requests, so that we know one that comes back to us.
        self.via = b"1.1 streamkeel-" + os.urandom(6).hex().encode()
        self._env = env
        self._dial = dial
        self._idle: dict[str, Idle] = {}
        self._logins: dict[str | None, GoogleLogin] = {}
        self._tls = cache(httpx.create_ssl_context)

    async def send(self, provider: Provider, outbound: Outbound) -> Response:
        """Raises `Failure` if no response head arrives."""
        path, credentials, secrets = await self._authorize(provider, outbound.path)
        url = _url(provider.base_url + path)
        body = msgspec.json.encode(outbound.body)
        headers = [
            (b"host", url.netloc),
            *outbound.headers,
            *credentials,
            (b"via", self.via),
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            (b"accept-encoding", b"identity"),
        ]
        if not any(name == b"user-agent" for name, _ in outbound.headers):
            headers.append((b"user-agent", b"streamkeel"))
        request = httpx.Request(
            "POST", url, headers=headers, stream=httpx.ByteStream(body), extensions=_EXTENSIONS
        )

        idle = self._idle.setdefault(provider.base_url, [])
        transport = idle.pop()[1] if idle else self._transport(url)
        try:
            response = await transport.handle_async_request(request)
        except BaseException as error:
            with trio.CancelScope(shield=True):
                await transport.aclose()
            if isinstance(error, httpx.TransportError):
                raise _failure(error) from None
            if type(error).__module__.startswith("socksio"):  # httpx lets these through unwrapped
                raise Failure(Cause.UNREACHABLE, "the proxy does not speak SOCKS5") from None
            raise
        if response.status_code == 401 and provider.settings.kind == "vertex":
            self.forget_logins()  # the token was revoked before its time
        return Response(response, transport, idle, secrets)

    def forget_logins(self) -> None:
        self._logins.clear()

    async def close_idle(self, older_than: float = 0) -> None:
        for idle in list(self._idle.values()):
            while idle and trio.current_time() - idle[0][0] >= older_than:
                await idle.pop(0)[1].aclose()

    async def tend(self) -> None:
        """Close connections that have been idle for long, and all of them when cancelled."""
        try:
            while True:
                await trio.sleep(IDLE_SECONDS / 4)
                await self.close_idle(IDLE_SECONDS)
        finally:
            with trio.CancelScope(shield=True):
                await self.close_idle()

    async def _authorize(self, provider: Provider, path: str) -> tuple[str, Headers, list[str]]:
        settings, key = provider.settings, provider.key
        if settings.kind == "vertex":
            file = settings.credentials_file and str(secret_path(settings.credentials_file, self._env))
            if file not in self._logins:
                self._logins[file] = GoogleLogin(file)
            access = await self._logins[file].access()
            if not (project := settings.project or access.project):
                raise Failure(Cause.AUTH, "the credentials name no project; set `project` for this upstream")
            return path.replace("{project}", project), access.headers, [access.token]
        if key is None:
            return path, [], []
        name = _KEY_HEADERS.get(settings.kind)
        header = (name, key.encode()) if name else (b"authorization", f"Bearer {key}".encode())
        # A stand-in such as "k" for a local server is no secret, and would match all over a message.
        return path, [header], [key] if len(key) >= 6 else []

    def _transport(self, url: httpx.URL) -> httpx.AsyncBaseTransport:
        proxy = proxy_for(url, self._env)
        if proxy is None:
            return DirectTransport(self._dial, self._tls)
        try:
            return httpx.AsyncHTTPTransport(verify=self._tls(), proxy=proxy, socket_options=SOCKET_OPTIONS)
        except (ValueError, httpx.InvalidURL):
            raise Failure(Cause.LASTING_ERROR, "the proxy variable is not an http(s) or socks5 URL") from None


def proxy_for(url: httpx.URL, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY") or "").strip()

    proxy = variable(url.scheme) or variable("all")
    if not proxy or is_loopback(url.host):  # a proxy's own loopback is never what is meant
        return None
    if urllib.request.proxy_bypass_environment(url.netloc.decode(), {"no": variable("no")}):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _failure(error: httpx.TransportError) -> Failure:
    reason: BaseException = error
    while earlier := reason.__cause__ or reason.__context__:
        reason = earlier.exceptions[0] if isinstance(earlier, BaseExceptionGroup) else earlier
        if isinstance(reason, ssl.SSLCertVerificationError):
            return Failure(Cause.CERTIFICATE, f"{reason.verify_message}; SSL_CERT_FILE names a private CA")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        code = getattr(reason, "errno", None) or 0
        return Failure(Cause.UNREACHABLE, os.strerror(code) if code > 8 else str(error) or "timed out")
    return Failure(Cause.RESET)
