"""Vertex, with made-up credentials and a token service on loopback.

Threads need the real clock.
"""

import json
import socket
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from dialects.sdk_types import check_gemini
from dialects.talk import SEARCH, rejects, tool
from plays import says

from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.frames import Call
from streamkeel.lab.gemini_frames import finish_chunk, streamed_call
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play
from streamkeel.routing.config import Config

pytestmark = pytest.mark.filterwarnings(
    "ignore:The load_credentials_from:DeprecationWarning"
)
FINE = says("Fine.")
GEMINI, CLAUDE = "gemini-3.8-flash", "claude-opus-5-6@20261201"
PLACE = "projects/proj/locations/europe-west4/publishers"


class TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        service = self.server
        service.grants.append(self.rfile.read(int(self.headers["content-length"])))
        assert service.may_answer.wait(30)
        good = {
            "access_token": f"secret-token-{len(service.grants)}",
            "expires_in": service.lifetime,
        }
        self.send_response(service.status)
        self.end_headers()
        self.wfile.write(
            json.dumps(
                good if service.status == 200 else {"error": "secret-grant"}
            ).encode()
        )

    def log_message(self, *_):
        pass


@cache
def private_key():
    form = (
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption(),
    )
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


@pytest.fixture
def tokens(tmp_path, monkeypatch):
    service = ThreadingHTTPServer(("127.0.0.1", 0), TokenHandler)
    service.grants, service.status, service.lifetime, service.may_answer = (
        [],
        200,
        3600,
        threading.Event(),
    )
    service.may_answer.set()
    url = f"http://127.0.0.1:{service.server_port}/token"
    service.account = {
        "type": "service_account",
        "project_id": "proj",
        "token_uri": url,
    }
    service.account |= {
        "client_email": "me@example.invalid",
        "private_key": private_key(),
    }
    service.file = tmp_path / "credentials.json"
    service.file.write_text(json.dumps(service.account))

    # google-auth ignores a user file's own token address.
    # No other host may be looked up.
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", url)
    monkeypatch.setenv("no_proxy", "*")
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    threading.Thread(target=service.serve_forever, args=[0.01], daemon=True).start()
    yield service
    service.may_answer.set()
    service.shutdown()
    service.server_close()


def vertex(tokens, *plays, names_file=True):
    file = """
        routes = [{match = "*", targets = ["up"]}]
        recovery.attempts = 0
        [upstreams.up]
        kind = "vertex"
        base_url = "http://localhost"
        location = "europe-west4"
    """
    file += f"credentials_file = '{tokens.file}'" if names_file else ""
    return open_rig(Config(settings.parse(file), {}), in_turn(*plays or [FINE]))


def bearers(rig):
    return [request.headers["authorization"][-1] for request in rig.upstream.requests]


async def test_an_own_proxy_is_not_asked_for_the_machines_own_token_service(
    tokens, monkeypatch
):
    """It is a stand-in for a metadata server, which is asked by name in plain HTTP."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest)
    )
    by_name = tokens.account["token_uri"].replace("127.0.0.1", "machine.invalid")
    tokens.file.write_text(json.dumps({**tokens.account, "token_uri": by_name}))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        file = f"""
            [upstreams.up]
            kind = "vertex"
            credentials_file = '{tokens.file}'
            proxy = "127.0.0.1:{deaf.getsockname()[1]}"
        """
        access = await Config(settings.parse(file), {}).providers["up"].lend("")
    assert dict(access.headers)[b"authorization"].endswith(b"1")


async def test_gemini(tokens):
    async with vertex(
        tokens, says(Call("read", {})), json_play(200, {"totalTokens": 42})
    ) as rig:
        search = {**SEARCH, "blocked_domains": ["a.org"]}
        seen = await rig.send(
            question(model=GEMINI, tools=[tool(), search]),
            {"authorization": "Bearer mine"},
        )
        count = await rig.send(
            question(model=GEMINI, system="S"), path="/v1/messages/count_tokens"
        )
    asked, counted = rig.upstream.requests
    assert (seen.stop_reason, count.json) == ("tool_use", {"input_tokens": 42})
    model_path = f"/v1beta1/{PLACE}/google/models/{GEMINI}"
    assert asked.path == f"{model_path}:streamGenerateContent?alt=sse"
    assert asked.headers["authorization"] == "Bearer secret-token-1"
    assert len(tokens.grants) == 1
    assert asked.body["tools"][1] == {"googleSearch": {"excludeDomains": ["a.org"]}}
    assert set(counted.body) == {"contents", "systemInstruction"}
    check_gemini(asked.body)


WRITE = Call("read", {"path": "a"})
IN_PIECES = [*streamed_call(WRITE), finish_chunk()]


def asked_for_pieces(rig):
    return ["toolConfig" in request.body for request in rig.upstream.requests]


async def test_gemini_sends_a_call_in_pieces(tokens):
    async with vertex(tokens, Play(IN_PIECES)) as rig:
        seen = await rig.send(question(model=GEMINI, tools=[tool()]))
    assert (seen.stop_reason, seen.blocks[-1]["input"]) == ("tool_use", {"path": "a"})
    assert asked_for_pieces(rig) == [True]
    check_gemini(rig.upstream.requests[0].body)


@pytest.mark.parametrize(
    ("trouble", "asks_again"),
    [
        (rejects('Unknown name "streamFunctionCallArguments"'), False),
        (rejects("stream_function_call_arguments is not supported"), False),
        (Play(IN_PIECES[1:]), False),
        (rejects("Request contains an invalid argument."), True),
    ],
)
async def test_whole_calls_where_pieces_fail(tokens, trouble, asks_again):
    async with vertex(tokens, trouble, says(WRITE), says(WRITE)) as rig:
        for _ in range(2):
            seen = await rig.send(question(model=GEMINI, tools=[tool()]))
            assert seen.blocks[-1]["input"] == {"path": "a"}
    assert asked_for_pieces(rig) == [True, False, asks_again]


async def test_googles_default_credentials(tokens, monkeypatch):
    # This variable is the first place that google-auth looks, so it goes no further.
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tokens.file))
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    async with vertex(tokens, names_file=False) as rig:
        assert (await rig.send(question(model=GEMINI))).text == "Fine."
    assert PLACE in rig.upstream.requests[0].path
    assert bearers(rig) == ["1"]


async def test_claude(tokens):
    async with vertex(tokens, FINE, json_play(200, {"input_tokens": 42})) as rig:
        seen = await rig.send(
            question(model=CLAUDE), {"anthropic-beta": "a", "x-api-key": "mine"}
        )
        count = await rig.send(question(model=CLAUDE), path="/v1/messages/count_tokens")
    asked, counted = rig.upstream.requests
    assert (seen.text, count.json) == ("Fine.", {"input_tokens": 42})
    assert asked.path == f"/v1/{PLACE}/anthropic/models/{CLAUDE}:streamRawPredict"
    assert asked.body["anthropic_version"] == "vertex-2023-10-16"
    assert "model" not in asked.body
    assert asked.headers["anthropic-beta"] == "a"
    assert "x-api-key" not in asked.headers
    assert counted.path.endswith("/count-tokens:rawPredict")
    assert counted.body["model"] == CLAUDE


@pytest.mark.parametrize(
    ("asked", "sent"),
    [("2023-06-01", "vertex-2023-10-16"), ("2026-10-21",) * 2, ("2027-03-01",) * 2],
)
async def test_claude_gets_the_clients_version(tokens, asked, sent):
    async with vertex(tokens) as rig:
        await rig.send(question(model=CLAUDE), {"anthropic-version": asked})
    assert rig.upstream.requests[0].body["anthropic_version"] == sent


async def test_what_vertex_rejects_adds_up(tokens):
    betas = rejects(
        "Unexpected value(s) `new-1`, `new-2` for the `anthropic-beta` header. "
        "Please consult us."
    )
    field = rejects("context_management: Extra inputs are not permitted")
    async with vertex(tokens, betas, field, FINE) as rig:
        request = question(model=CLAUDE, context_management={"edits": []})
        seen = await rig.send(request, {"anthropic-beta": "new-1, new,new-2"})
        assert seen.text == "Fine."
    last = rig.upstream.requests[-1]
    assert last.headers["anthropic-beta"] == "new"
    assert "context_management" not in last.body


async def test_a_persons_login_saved_with_a_byte_order_mark(tokens):
    login = {
        "type": "authorized_user",
        "client_id": "i",
        "client_secret": "s",
        "refresh_token": "again",
    }
    tokens.file.write_text(
        json.dumps({**login, "quota_project_id": "proj"}) + "\r\n", encoding="utf-8-sig"
    )
    async with vertex(tokens) as rig:
        assert (await rig.send(question(model=GEMINI))).text == "Fine."
    [asked] = rig.upstream.requests
    assert b"refresh_token=again" in tokens.grants[0]
    assert PLACE in asked.path
    assert asked.headers["x-goog-user-project"] == "proj"


async def test_a_token_near_its_end_is_replaced(tokens):
    async with vertex(tokens) as rig:
        for tokens.lifetime in (60, 3600, 3600):
            await rig.send(question(model=GEMINI))
    assert bearers(rig) == ["1", "2", "2"]


async def test_a_revoked_token_is_replaced(tokens):
    async with vertex(tokens, rejects("Bad secret-token-1.", 401), FINE) as rig:
        first, second = [await rig.send(question(model=GEMINI)) for _ in range(2)]
    assert b"secret" not in first.body
    assert second.text == "Fine."
    assert bearers(rig) == ["1", "2"]


@pytest.mark.parametrize(("status", "wanted"), [(200, 200), (400, 401)])
async def test_one_refresh_serves_many_requests_and_blocks_nothing(
    tokens, status, wanted
):
    tokens.status, statuses = status, []
    tokens.may_answer.clear()
    async with vertex(tokens) as rig, trio.open_nursery() as nursery:

        async def ask():
            statuses.append(
                (await rig.send(question(model=GEMINI, stream=False))).status
            )

        for _ in range(20):
            nursery.start_soon(ask)
        while not tokens.grants:
            await trio.sleep(0.01)
        await trio.testing.wait_all_tasks_blocked()
        assert (await rig.send(b"", method="GET", path="/healthz")).status == 200
        assert not statuses
        tokens.may_answer.set()
    assert (statuses, len(tokens.grants)) == ([wanted] * 20, 1)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (None, "No such file"),
        ("secret", "not valid JSON"),
        ("[]", "missing or incomplete"),
        ({"type": "secret"}, "missing or incomplete"),
        ({"private_key": "secret"}, "missing or incomplete"),
        ({"project_id": None}, "set `project`"),
    ],
)
async def test_bad_credentials_are_named_and_a_mended_file_counts(
    tokens, change, named, caplog
):
    tokens.file.unlink()
    if change:
        tokens.file.write_text(
            change if isinstance(change, str) else json.dumps(tokens.account | change)
        )
    tokens.lifetime = 60
    async with vertex(tokens) as rig:
        seen = await rig.send(question(model=GEMINI))
        assert (seen.status, seen.headers["x-should-retry"]) == (401, "false")
        assert named in seen.json["error"]["message"]
        assert "secret" not in f"{seen.body}{caplog.text}"
        tokens.file.write_text(json.dumps(tokens.account))
        assert (await rig.send(question(model=GEMINI))).text == "Fine."


async def test_a_token_service_that_is_down_is_a_passing_fault(tokens):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/token"
        tokens.file.write_text(json.dumps({**tokens.account, "token_uri": url}))
        async with vertex(tokens) as rig:
            seen = await rig.send(question(model=GEMINI))
    assert seen.status == 502
    assert "retry-after" in seen.headers
    assert b"token service" in seen.body
