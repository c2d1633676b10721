"""TLS, proxies and odd HTTP, on real loopback sockets."""

import json
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
import pytest
import trio
import trio.testing
import trustme
from core.helpers import cut_after
from core.tls_peer import pipe
from plays import NO_RECOVERY, says

from streamkeel.config import settings
from streamkeel.core.failure import Cause, Failure
from streamkeel.lab import client
from streamkeel.lab.client import question
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import Play, ScriptedUpstream, in_turn, json_play
from streamkeel.net.dialing import dial_tcp
from streamkeel.net.proxies import proxy_for
from streamkeel.net.upstreams import Upstreams
from streamkeel.providers.google_login import GoogleLogin
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway

ELSEWHERE = "upstream.invalid"  # only the test's own proxy knows this name


async def listen(nursery, handler):
    async def quietly(stream):
        with suppress(trio.BrokenResourceError):
            await handler(stream)

    [listener] = await nursery.start(
        partial(trio.serve_tcp, quietly, 0, host="127.0.0.1")
    )
    return listener.socket.getsockname()[1]


async def tls_upstream(nursery, ca, name, *plays):
    upstream, context = (
        ScriptedUpstream(in_turn(*plays)),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    ca.issue_cert(name).configure_cert(context)

    async def unwrap(stream):
        near, far = socket.socketpair()
        nursery.start_soon(upstream.handle, far)
        plain = trio.SocketStream(trio.socket.from_stdlib_socket(near))
        await pipe(
            trio.SSLStream(stream, context, server_side=True, https_compatible=True),
            plain,
        )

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
    upstream, port = await tls_upstream(
        nursery, authority, "127.0.0.1", says(big), says("b"), cut_after("c")
    )
    async with asking(nursery, f"https://127.0.0.1:{port}") as ask:
        assert (await ask(system=big)).text == big
        assert (await ask()).text == "b"
        assert (await ask()).text.startswith(
            "c\n\n[streamkeel: the upstream connection was lost"
        )
    assert upstream.connections == 1
    assert big.encode() in upstream.requests[0].data


@pytest.mark.parametrize("flaw", ["signer", "name"])
async def test_a_bad_certificate_is_refused_before_the_key_is_sent(
    nursery, authority, flaw
):
    ca, name = (
        (trustme.CA(), "127.0.0.1")
        if flaw == "signer"
        else (authority, "other.invalid")
    )
    upstream, port = await tls_upstream(nursery, ca, name, says("a"))
    async with asking(nursery, f"https://127.0.0.1:{port}") as ask:
        seen = await ask()
    assert "certificate is not trusted" in seen.json["error"]["message"]
    assert not upstream.requests
    assert seen.headers["x-should-retry"] == "false"


async def connect_proxy(stream):
    assert (await stream.receive_some()).startswith(
        f"CONNECT {ELSEWHERE}:443 ".encode()
    )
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
    upstream, port = await tls_upstream(
        nursery, authority, ELSEWHERE, says("a"), says("b"), cut_after("c")
    )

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
    env = {
        "HTTPS_PROXY": "proxy.example:3128",
        "NO_PROXY": "localhost, .inside.example",
    }
    assert proxy_for(httpx.URL(url), env) == (
        "http://proxy.example:3128" if proxied else None
    )


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*.corp.example", "a.b.corp.example", True),
        ("*.corp.example", "notcorp.example", False),
        ("other.example CORP.example.", "corp.example", True),
        ("other.example,*", "a.example", True),
        ("corp.example:443", "corp.example", True),
        ("corp.example:8443", "corp.example", False),
        ("fd00:0::1", "[fd00::1]:8443", True),
        ("[fd00::1]:8443", "[fd00::1]:8443", True),
        ("[fd00::1]", "[fd00::2]", False),
        ("10.0.0.0/8, fd00::/8", "10.1.2.3", True),
        ("2.3", "10.1.2.3", False),
        (",.,:,[", "a.example", False),
    ],
)
def test_what_no_proxy_exempts(no_proxy, host, direct):
    env = {"HTTPS_PROXY": "proxy.example:3128", "no_proxy": no_proxy}
    assert (proxy_for(httpx.URL(f"https://{host}"), env) is None) is direct


@pytest.mark.parametrize(
    ("scheme", "greet"),
    [("http", connect_proxy), ("socks5", socks_proxy)],
)
async def test_a_stale_tunnel_is_replaced(nursery, authority, scheme, greet):
    plays = says("a"), Play(status=None, ending="reset"), says("b")
    upstream, port = await tls_upstream(nursery, authority, ELSEWHERE, *plays)

    async def proxy(stream):
        await greet(stream)
        await pipe(stream, await trio.open_tcp_stream("127.0.0.1", port))

    env = {"HTTPS_PROXY": f"{scheme}://127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        assert (await ask()).text == "a"
        await trio.testing.wait_all_tasks_blocked(0.05)  # the first body ends
        assert (await ask()).text == "b"
    assert upstream.connections == 2


LOGIN_WANTED = b"HTTP/1.1 407 Not hunter2\r\ncontent-length: 0\r\n\r\n"


@pytest.mark.parametrize(
    ("upstream", "proxy_login", "replies"),
    [
        ("https", "http://me:hunter2@", [LOGIN_WANTED]),
        ("http", "http://", [LOGIN_WANTED]),
        ("https", "socks5://", [b"\x05\xff"]),
        ("https", "socks5://me:hunter2@", [b"\x05\x02", b"\x01\x01"]),
    ],
)
async def test_a_proxy_that_wants_a_login(nursery, upstream, proxy_login, replies):
    async def proxy(stream):
        for reply in replies:
            await stream.receive_some()
            await stream.send_all(reply)
        async for _ in stream:
            pass

    address = f"{proxy_login}127.0.0.1:{await listen(nursery, proxy)}"
    env = {"ALL_PROXY": address}
    async with asking(nursery, f"{upstream}://{ELSEWHERE}", env) as ask:
        seen = await ask()
    assert "the proxy wants a login" in seen.json["error"]["message"]
    assert seen.headers["x-should-retry"] == "false"
    assert b"hunter2" not in seen.body


@pytest.mark.parametrize("proxy", ["", "http://127.0.0.1:9"])
@pytest.mark.parametrize(
    ("variable", "name", "problem"),
    [
        ("SSL_CERT_FILE", "missing", "cannot be read: No such file"),
        ("SSL_CERT_FILE", "notes", "holds no certificate"),
        ("SSL_CERT_DIR", "missing", "cannot be read: No such file"),
        ("SSL_CERT_DIR", "notes", "cannot be read: Not a directory"),
    ],
)
async def test_bad_authorities(nursery, tmp_path, proxy, variable, name, problem):
    (tmp_path / "notes").write_text("No certificate.")
    env = {"SSL_CERT_FILE": "", variable: str(tmp_path / name), "HTTPS_PROXY": proxy}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        seen = await ask()
    assert f"{variable} ({tmp_path / name}) {problem}" in seen.json["error"]["message"]
    assert seen.headers["x-should-retry"] == "false"


@pytest.mark.filterwarnings("ignore:The load_credentials_from_dict")
async def test_googles_login_takes_our_proxy_and_authorities(nursery, tmp_path):
    ca, token = trustme.CA(), json_play(200, {"access_token": "t", "expires_in": 3600})
    _, port = await tls_upstream(nursery, ca, ELSEWHERE, token)

    async def proxy(stream):
        await connect_proxy(stream)
        await pipe(stream, await trio.open_tcp_stream("127.0.0.1", port))

    signer = trustme.CA(key_type=trustme.KeyType.RSA)
    account = {
        "type": "service_account",
        "client_email": "test@upstream.invalid",
        "private_key": signer.private_key_pem.bytes().decode(),
        "token_uri": f"https://{ELSEWHERE}/token",
    }
    file = tmp_path / "account.json"
    file.write_text(json.dumps(account))
    env = {
        "HTTPS_PROXY": f"127.0.0.1:{await listen(nursery, proxy)}",
        "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
    }
    ca.cert_pem.write_to_path(env["SSL_CERT_FILE"])
    assert (await GoogleLogin(str(file), env).access()).token == "t"

    vertex = f"""
        [upstreams.up]
        kind = "vertex"
        project = "p"
        credentials_file = "{file}"
        proxy = "{env["HTTPS_PROXY"]}"
    """
    overruled = {"SSL_CERT_FILE": env["SSL_CERT_FILE"], "no_proxy": "*"}
    provider = Config(settings.parse(vertex), overruled).providers["up"]
    assert (b"authorization", b"Bearer t") in (await provider.lend("")).headers

    trustme.CA().cert_pem.write_to_path(env["SSL_CERT_FILE"])
    with pytest.raises(Failure) as refused:
        await GoogleLogin(str(file), env).access()
    assert refused.value.cause is Cause.CERTIFICATE


async def test_a_closed_port_names_the_cause(nursery):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with asking(
            nursery, f"http://127.0.0.1:{unused.getsockname()[1]}"
        ) as ask:
            seen = await ask()
            message = seen.json["error"]["message"]
            assert "could not be reached: Connection refused" in message


async def test_tcp_keepalive_is_on(nursery):
    with await dial_tcp(
        "127.0.0.1", await listen(nursery, lambda _: trio.sleep_forever())
    ) as sock:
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

    async with asking(
        nursery, f"http://127.0.0.1:{await listen(nursery, upstream)}"
    ) as ask:
        for _ in range(2):
            seen = await ask()
            assert seen.stop_reason == stop_reason
            assert seen.text.partition("\n")[0] == "a" * bool(stop_reason)
            await closed.acquire()


async def test_an_https_proxy_with_a_login(nursery, authority):
    big = "x" * 3_000_000
    upstream, port = await tls_upstream(
        nursery, authority, ELSEWHERE, says(big), says("b"), cut_after("c")
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)

    async def proxy(plain):
        stream = trio.SSLStream(plain, context, server_side=True, https_compatible=True)
        assert b"Authorization: Basic bWU6aEB0\r\n" in await stream.receive_some()
        await stream.send_all(b"HTTP/1.0 200 OK\r\ncontent-length: 0\r\n\r\n")
        await pipe(stream, await trio.open_tcp_stream("127.0.0.1", port))

    env = {"HTTPS_PROXY": f"https://me:h%40t@127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        assert (await ask(system=big)).text == big
        assert (await ask()).text == "b"
        assert "connection was lost" in (await ask()).text
    assert upstream.connections == 1
    assert big.encode() in upstream.requests[0].data
    assert "proxy-authorization" not in upstream.requests[0].headers


async def test_plain_http_is_handed_to_the_proxy(nursery):
    proxy = ScriptedUpstream(says("a"))

    async def handle(stream):
        await proxy.handle(socket.socket(fileno=stream.socket.detach()))

    env = {"HTTP_PROXY": f"me:h%40t@127.0.0.1:{await listen(nursery, handle)}"}
    async with asking(nursery, f"http://{ELSEWHERE}:81", env) as ask:
        assert (await ask()).text == "a"
    [request] = proxy.requests
    assert request.path.startswith(f"http://{ELSEWHERE}:81/v1beta/")
    assert request.headers["proxy-authorization"] == "Basic bWU6aEB0"


async def test_plain_http_through_a_socks_proxy_that_answers_in_pieces(nursery):
    upstream = ScriptedUpstream(says("a"))
    asked = []

    async def proxy(stream):
        for reply in (b"\x05\x02", b"\x01\x00", b"\x05\x00\x00\x03\x02me\x00\x01"):
            asked.append(await stream.receive_some())
            for byte in reply:
                await stream.send_all(bytes([byte]))
                await trio.sleep(0.001)
        await upstream.handle(socket.socket(fileno=stream.socket.detach()))

    env = {"ALL_PROXY": f"socks5h://me:pw@127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"http://{ELSEWHERE}", env) as ask:
        assert (await ask()).text == "a"
    assert asked[1:] == [b"\1\2me\2pw", b"\5\1\0\3\x10upstream.invalid\0\x50"]
    assert upstream.requests[0].path.startswith("/v1beta/")


@pytest.mark.parametrize(
    ("scheme", "reply", "words", "retry"),
    [
        ("http", b"HTTP/1.1 403 No\r\n\r\n", "connection with HTTP 403", "false"),
        ("http", b"HTTP/1.1 503 No\r\n\r\n", "connection with HTTP 503", None),
        ("socks5", b"\5\0\5\2", "rules forbid this host", "false"),
        ("socks5", b"\5\0\5\4", "Host unreachable", None),
        ("ftp", b"", "not an http(s) or socks5 URL", "false"),
    ],
)
async def test_a_proxy_that_refuses(nursery, scheme, reply, words, retry):
    async def proxy(stream):
        await stream.send_all(reply)
        async for _ in stream:
            pass

    env = {"HTTPS_PROXY": f"{scheme}://127.0.0.1:{await listen(nursery, proxy)}"}
    async with asking(nursery, f"https://{ELSEWHERE}", env) as ask:
        seen = await ask()
    assert words in seen.json["error"]["message"]
    assert seen.headers.get("x-should-retry") == retry
