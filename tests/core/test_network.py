"""TLS, proxies and odd HTTP, on real loopback sockets."""

import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
import pytest
import trio
import trustme
from core.helpers import cut_after
from plays import NO_RECOVERY, says

from streamkeel.lab import client
from streamkeel.lab.client import question
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn
from streamkeel.net.transport import dial_tcp
from streamkeel.net.upstreams import Upstreams, proxy_for
from streamkeel.server.gateway import Gateway

ELSEWHERE = "upstream.invalid"  # only the test's own proxy knows this name


@pytest.fixture
def authority(tmp_path, monkeypatch):
    ca = trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return ca


async def listen(nursery, handler):
    async def quietly(stream):
        with suppress(trio.BrokenResourceError):
            await handler(stream)

    [listener] = await nursery.start(partial(trio.serve_tcp, quietly, 0, host="127.0.0.1"))
    return listener.socket.getsockname()[1]


async def pipe(a, b):
    async def one_way(source, sink):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in source:
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    async with a, b, trio.open_nursery() as nursery:
        nursery.start_soon(one_way, a, b)
        nursery.start_soon(one_way, b, a)


async def tls_upstream(nursery, ca, name, *plays):
    upstream, context = ScriptedUpstream(in_turn(*plays)), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert(name).configure_cert(context)

    async def unwrap(stream):
        near, far = socket.socketpair()
        nursery.start_soon(upstream.handle, far)
        plain = trio.SocketStream(trio.socket.from_stdlib_socket(near))
        await pipe(trio.SSLStream(stream, context, server_side=True, https_compatible=True), plain)

    return upstream, await listen(nursery, unwrap)


@asynccontextmanager
async def asking(nursery, url, env=None):
    gateway = Gateway(config_for("gemini", NO_RECOVERY, url=url), Upstreams(env or {}))

    async def ask(**fields):
        near, far = socket.socketpair()
        nursery.start_soon(gateway.handle, far)
        return await client.exchange(near, client.request_bytes(question(**fields)))

    yield ask
    await gateway.upstreams.close_idle()


async def test_tls_with_large_bodies_and_reuse(nursery, authority):
    big = "x" * 3_000_000
    upstream, port = await tls_upstream(nursery, authority, "127.0.0.1", says(big), says("b"), cut_after("c"))
    async with asking(nursery, f"https://127.0.0.1:{port}") as ask:
        assert (await ask(system=big)).text == big
        assert (await ask()).text == "b"
        assert (await ask()).text.startswith("c\n\n[streamkeel: the upstream connection was lost")
    assert upstream.connections == 1 and big.encode() in upstream.requests[0].data


@pytest.mark.parametrize("flaw", ["signer", "name"])
async def test_a_bad_certificate_is_refused_before_the_key_is_sent(nursery, authority, flaw):
    ca, name = (trustme.CA(), "127.0.0.1") if flaw == "signer" else (authority, "other.invalid")
    upstream, port = await tls_upstream(nursery, ca, name, says("a"))
    async with asking(nursery, f"https://127.0.0.1:{port}") as ask:
        seen = await ask()
    assert "certificate is not trusted" in seen.json["error"]["message"] and not upstream.requests
    assert seen.headers["x-should-retry"] == "false"


async def connect_proxy(stream):
    assert (await stream.receive_some()).startswith(f"CONNECT {ELSEWHERE}:443 ".encode())
    await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")


async def socks_proxy(stream):
    await stream.receive_some()
    await stream.send_all(b"\x05\x00")
    assert ELSEWHERE.encode() in await stream.receive_some()
    await stream.send_all(b"\x05\x00\x00\x01" + bytes(6))


@pytest.mark.parametrize(
    ("variable", "scheme", "greet"),
    [("HTTPS_PROXY", "http", connect_proxy), ("all_proxy", "socks5", socks_proxy)],
)
async def test_proxies(nursery, authority, variable, scheme, greet):
    upstream, port = await tls_upstream(nursery, authority, ELSEWHERE, says("a"), says("b"), cut_after("c"))

    async def proxy(stream):
        await greet(stream)
        await pipe(stream, await trio.open_tcp_stream("127.0.0.1", port))

    env = {variable: f"{scheme}://127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        assert [(await ask()).text for _ in "ab"] == ["a", "b"]
        assert "connection was lost" in (await ask()).text
    assert upstream.connections == 1


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_talks_nonsense_is_an_upstream_failure(nursery, scheme):
    async def proxy(stream):
        await stream.receive_some()
        await stream.send_all(b"nonsense\r\n\r\n")

    env = {"HTTPS_PROXY": f"{scheme}://127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        assert (await ask()).status == 502


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://a.example", True),
        ("https://x.inside.example", False),
        ("http://a.example", False),
        ("https://[::1]", False),
    ],
)
def test_which_requests_take_the_proxy(url, proxied):
    env = {"HTTPS_PROXY": "proxy.example:3128", "NO_PROXY": "localhost, .inside.example"}
    assert proxy_for(httpx.URL(url), env) == ("http://proxy.example:3128" if proxied else None)


async def test_a_closed_port_names_the_cause(nursery):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with asking(nursery, f"http://127.0.0.1:{unused.getsockname()[1]}") as ask:
            assert "could not be reached: Connection refused" in (await ask()).json["error"]["message"]


async def test_tcp_keepalive_is_on(nursery):
    with await dial_tcp("127.0.0.1", await listen(nursery, lambda _: trio.sleep_forever())) as sock:
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


STREAM = b"".join(frames("gemini", ["a"]))
SIZED = b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(STREAM), STREAM)


@pytest.mark.parametrize(
    ("response", "stop_reason"),
    [
        (SIZED, "end_turn"),  # and then closed while idle
        (b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + SIZED, "end_turn"),
        (b"HTTP/1.0 200 OK\r\n\r\n" + STREAM, "end_turn"),
        (SIZED + SIZED, "end_turn"),
        (SIZED[:-1], "max_tokens"),
        (
            b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n%x\r\n%b\r\nzz\r\n"
            % (len(STREAM), STREAM),
            "max_tokens",
        ),
        (b"SSH-2.0\r\n", None),
    ],
    ids=range(7),
)
async def test_each_way_to_frame_a_response(nursery, response, stop_reason):
    closed = trio.Semaphore(0)

    async def upstream(stream):
        await stream.receive_some()
        await stream.send_all(response)
        await stream.aclose()
        closed.release()

    async with asking(nursery, f"http://127.0.0.1:{await listen(nursery, upstream)}") as ask:
        for _ in range(2):
            seen = await ask()
            assert seen.stop_reason == stop_reason and seen.text.partition("\n")[0] == "a" * bool(stop_reason)
            await closed.acquire()
