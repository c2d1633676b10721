"""`streamkeel statusline`, and what the gateway tells it."""

import json
import socket
import subprocess

import pytest
import trio
from core.helpers import cut_after
from ledger.helpers import CLAUDE, CLAUDE_THEN_GPT, SESSION, booked, entry, write
from plays import NO_RECOVERY, error, says

from rig.processes import STREAMKEEL, environment, serve, upstream
from streamkeel.lab.client import question
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, json_play
from streamkeel.observe import status_line

STATUS = json.dumps(
    {"session_id": "s1", "model": {"id": "claude-test[1m]", "display_name": "Opus"}}
).encode()
TURN = question(tools=[{"name": "Read", "input_schema": {"type": "object"}}])
SUBAGENT = {**SESSION, "x-claude-code-agent-id": "a1"}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """The mock clock leaps ahead while a thread reads the ledger."""
    monkeypatch.setattr(status_line, "_LEDGER_SECONDS", float("inf"))


async def words(rig, session="s1"):
    path = f"/conversation?id={session}&model=claude-test"
    seen = await rig.send(b"", None, "GET", path)
    return json.loads(seen.body)["streamkeel"]


def line(home, stdin=STATUS, command=(), **env):
    done = subprocess.run(
        [*command, *STREAMKEEL, "statusline"],
        input=stdin,
        env=environment(home, **env),
        cwd=home,
        capture_output=True,
        timeout=60,
    )
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode().removesuffix("\n")


async def test_it_names_the_target_that_answered(path):
    async with booked(path, CLAUDE_THEN_GPT, error(401), says("Hi")) as rig:
        assert (await words(rig))["target"] == "claude/claude-sonnet-4-5"
        await rig.send(TURN, SESSION)
        assert (await words(rig))["target"] == "gpt/gpt-4o"


async def test_a_subagents_target_is_not_the_conversations(path):
    plays = says("Hi"), error(401), says("Hi")
    async with booked(path, CLAUDE_THEN_GPT, *plays) as rig:
        await rig.send(TURN, SESSION)
        await rig.send(TURN, SUBAGENT)
        assert rig.trace.target == "gpt/gpt-4o"
        assert (await words(rig))["target"] == "claude/claude-sonnet-4-5"


async def test_the_spend_is_that_conversations_from_every_run(path):
    write(
        path,
        entry(billed=10**9),
        entry(billed=10**8, waste="all"),
        entry(billed=10**9, conversation="s2"),
        entry(billed=10**9, conversation=""),  # as trimming leaves the older ones
    )
    async with booked(path, CLAUDE, says("Hi")) as rig:
        assert (await words(rig))["spend"] == "$1.10 (recovery $0.10)"
        assert (await words(rig, session=""))["spend"] == ""


async def test_it_tells_of_a_recovery_while_that_lasts(path):
    async with booked(path, CLAUDE, cut_after("Hi"), Play([], "stall")) as rig:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(rig.send, TURN, SESSION)
            while len(rig.upstream.requests) < 2:
                await trio.sleep(0.01)
            trouble = (await words(rig))["trouble"]
            nursery.cancel_scope.cancel()
        assert trouble == "recovering, attempt 2: the upstream connection was lost"
        await trio.testing.wait_all_tasks_blocked()
        assert (await words(rig))["trouble"] == ""


async def test_it_tells_why_the_client_is_retrying(path):
    async with booked(path, CLAUDE + NO_RECOVERY, error(503), says("Hi")) as rig:
        await rig.send(TURN, SESSION)
        assert (await words(rig))["trouble"] == "failed: the upstream is at capacity"
        await rig.send(TURN, SESSION)
        assert (await words(rig))["trouble"] == ""


def test_under_serve_it_uses_the_clients_own_key(tmp_path):
    key, shown = "the-gateways-key-123", "up/gemini-3.8-flash · cost unknown"
    with upstream(says("Hi")) as up:
        settings = settings_for(up.url, top='client_key_env = "OURS"')
        with serve(tmp_path, settings, {"OURS": key}) as gateway:
            gateway.send(TURN, {**SESSION, "x-api-key": key})
            url = {"ANTHROPIC_BASE_URL": gateway.url + "/"}
            header = f"a: b\nX-Streamkeel-Key: {key}"
            assert line(tmp_path, ANTHROPIC_AUTH_TOKEN=key, **url) == shown
            assert line(tmp_path, ANTHROPIC_CUSTOM_HEADERS=header, **url) == shown
            assert line(tmp_path, **url) == "Opus · the gateway refuses the key"


def test_under_run(tmp_path):
    (tmp_path / "c.toml").write_text(settings_for("http://127.0.0.1:9"))
    run = (*STREAMKEEL, "run", "--quiet", "--config", "c.toml", "--")
    assert line(tmp_path, command=run) == "up/gemini-3.8-flash · $0.00"


def test_it_says_when_there_is_no_gateway(tmp_path):
    assert line(tmp_path) == "Opus · not through streamkeel"
    with upstream(lambda request: json_play(200, [])) as other:
        shown = line(tmp_path, ANTHROPIC_BASE_URL=other.url)
    assert shown == "Opus · not through streamkeel"


def test_a_gateway_that_never_answers_does_not_hang_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        shown = line(tmp_path, ANTHROPIC_BASE_URL=url)
    assert shown == "Opus · streamkeel does not answer"


def test_nor_does_an_input_that_never_ends(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*STREAMKEEL, "statusline"]
    with subprocess.Popen(command, env=environment(tmp_path), **pipes) as process:
        assert process.wait(60) == 0
        assert b"no status JSON" in process.stdout.read()


@pytest.mark.parametrize(
    "stdin",
    [
        b"",
        b"\xff{",
        b"[" * 10**5,
        b'{"model": 3}',
        rb'{"model": {"id": "\ud800\n\u001b"}}',
    ],
    ids=["empty", "not JSON", "deep", "odd shape", "controls"],
)
def test_any_input_gives_one_plain_line(stdin, tmp_path):
    shown = line(tmp_path, stdin, ANTHROPIC_BASE_URL="http://127.0.0.1:port")
    assert shown and shown.isprintable()


def test_it_imports_none_of_the_gateway(tmp_path):
    command = [STREAMKEEL[0], "-X", "importtime", *STREAMKEEL[1:], "statusline"]
    done = subprocess.run(
        command, input=STATUS, env=environment(tmp_path), capture_output=True
    )
    assert b"http.client" in done.stderr
    assert b"msgspec" not in done.stderr and b"trio" not in done.stderr
