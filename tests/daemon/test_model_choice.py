"""`run`, `check` and `serve` with no settings file, as a new user starts them."""

import json
import shlex
import subprocess
import sys

import pytest
from plays import error, says

from rig.processes import PATIENCE, STREAMKEEL, environment
from streamkeel.cli.own_login import with_own_login
from streamkeel.clients import claude_code_launch
from streamkeel.config.settings import Settings, SettingsError
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, json_play

# It prints its environment, and the status of one request with its own login.
AGENT = f"""#!{sys.executable}
import json, os, urllib.request
headers = {{"authorization": "Bearer " + os.environ.get("ANTHROPIC_AUTH_TOKEN", "x")}}
for line in os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
    headers.update([line.split(": ")])
if os.environ.get("ASK"):
    question = {{"role": "user", "content": "Hi."}}
    body = {{"model": "claude-opus-5-6", "max_tokens": 9, "messages": [question]}}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    headers["content-type"] = "application/json"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    urllib.request.urlopen(request).read()
print(json.dumps(dict(os.environ)))
"""


@pytest.fixture
def start(tmp_path):
    for name in ("claude", "agent"):
        (tmp_path / name).write_text(AGENT)
        (tmp_path / name).chmod(0o755)

    def run(line, **env):
        return subprocess.run(
            [*STREAMKEEL, *shlex.split(line)],
            env=environment(tmp_path, PATH=str(tmp_path), **env),
            cwd=tmp_path,
            input="",
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


def test_a_provider_is_named_and_its_key_withheld(start, up):
    env = {"OPENAI_BASE_URL": up.url, "OPENAI_API_KEY": "a-made-up-key", "ASK": "1"}
    done = start("run --model openai/gpt-4.1 -- claude", **env)
    assert f"using gpt-4.1 at {up.url}, with OPENAI_API_KEY" in done.stderr
    assert "a-made-up-key" not in done.stdout + done.stderr
    [request] = up.requests
    assert request.headers["authorization"] == "Bearer a-made-up-key"
    assert request.body["model"] == "gpt-4.1"


def test_with_no_key_claude_keeps_its_own_login_and_is_told_so(start):
    done = start("run -- claude", OPENROUTER_API_KEY="k", GOOGLE_API_KEY="k")
    assert "at https://api.anthropic.com, with the agent's own login" in done.stderr
    assert "ANTHROPIC_AUTH_TOKEN" not in json.loads(done.stdout)


@pytest.mark.parametrize(
    ("option", "model"), [("", "claude-opus-5-6"), ("--model anthropic/m", "m")]
)
def test_a_login_for_another_address_goes_only_there(start, up, option, model):
    env = {"ANTHROPIC_BASE_URL": up.url, "ANTHROPIC_AUTH_TOKEN": "theirs", "ASK": "1"}
    start(f"run {option} -- claude", **env)
    [request] = up.requests
    assert request.headers["authorization"] == "Bearer theirs"
    assert request.body["model"] == model


@pytest.mark.parametrize(
    ("line", "env", "example"),
    [
        (
            "run -- agent -p 'a b'",
            {},
            "GEMINI_API_KEY=... streamkeel run -- agent -p 'a b'",
        ),
        (
            "run -- agent",
            {"GOOGLE_API_KEY": "k"},
            "streamkeel run --model gemini -- agent",
        ),
        (
            "run -- agent",
            {"GROQ_API_KEY": "k"},
            "streamkeel run --model groq/MODEL -- agent",
        ),
        (
            "run --model xai -- claude",
            {},
            "XAI_API_KEY=... streamkeel run --model xai -- claude",
        ),
        ("run -- claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, None),
        (
            "check --offline --model zai",
            {},
            "ZAI_API_KEY=... streamkeel check --offline --model zai",
        ),
    ],
)
def test_a_missing_key_gets_a_command_that_works(start, line, env, example):
    done = start(line, **env)
    assert (done.returncode, done.stdout) == (2, "")
    given = done.stderr.strip().partition("Try: ")[2]
    if example is None:
        assert given == "streamkeel run --model bedrock/MODEL -- claude"
        return
    assert given == example
    setting, _, arguments = given.partition("streamkeel ")
    if setting:
        env = {setting.partition("=")[0]: "a-key"}
    assert start(arguments, **env).returncode == 0


@pytest.mark.parametrize("variable", sorted(claude_code_launch._OTHER_WAYS))
def test_a_claude_that_goes_elsewhere_is_not_sent_to_anthropic(variable):
    with pytest.raises(SettingsError, match=f"{variable} is set"):
        with_own_login(Settings(), {variable: "1"})


def test_serve_takes_the_same_choice(start):
    done = start("serve --model groq/m")
    assert "Try: GROQ_API_KEY=... streamkeel serve --model groq/m" in done.stderr


@pytest.mark.parametrize("option", ["", "--model ollama/m"])
def test_no_secret_of_the_file_reaches_the_command(start, tmp_path, option):
    (tmp_path / "config.toml").write_text("""
        [upstreams.up]
        kind = "openai"
        base_url = "http://localhost?sig=${QUERY}"
        api_key_env = ["ONE", "TWO"]
        headers = { x-token = "Bearer ${HEADER}" }
        proxy = "http://me:${LOGIN}@localhost"
        [upstreams.usual]
        kind = "groq"
        [[routes]]
        match = "*"
        targets = ["up"]
    """)
    names = "QUERY", "ONE", "TWO", "HEADER", "LOGIN", "GROQ_API_KEY"
    env = {name: f"secret-{name}" for name in names}
    done = start(f"run --config config.toml {option} -- agent", **env, KEPT="yes")
    assert json.loads(done.stdout)["KEPT"] == "yes"
    assert "secret-" not in done.stdout + done.stderr


def test_check_tries_each_key(command, up):
    def script(request):
        is_good = request.headers["x-goog-api-key"] == "good-key"
        return says("OK")(request) if is_good else error(401)

    up.script = script
    text = settings_for(up.url).replace('"UPSTREAM_KEY"', '["BAD", "GOOD"]')
    done = command("check", text, env={"BAD": "bad-key", "GOOD": "good-key"})
    assert done.returncode == 1
    assert "FAIL up/gemini-3.8-flash (BAD): the upstream rejected" in done.stdout
    assert "put a valid key in BAD" in done.stdout
    assert "ok   up/gemini-3.8-flash (GOOD)" in done.stdout
    assert len(up.requests) == 2


NAMES = [*(f"vendor/filler-{n}" for n in range(20_000)), "qwen3-coder:30b", "qwen3:8b"]


@pytest.mark.parametrize(
    ("dialect", "path", "listing"),
    [
        ("openai", "/models", {"data": [{"id": name, "name": "N"} for name in NAMES]}),
        ("anthropic", "/v1/models", {"data": [{"id": name} for name in NAMES]}),
        (
            "gemini",
            "/v1beta/models",
            {"models": [{"name": f"models/{n}"} for n in NAMES]},
        ),
    ],
)
def test_check_gives_the_nearest_models(command, up, dialect, path, listing):
    up.script = lambda request: error(404) if request.data else json_play(200, listing)
    text = settings_for(f"{up.url}?sig=secret-query", dialect)
    done = command("check", text, "--model", "up/qwen3-coder")
    assert "that it lists: qwen3-coder:30b, qwen3:8b\n" in done.stdout
    assert f"tried {up.url}/" in done.stdout
    assert "secret" not in done.stdout
    assert up.requests[-1].path.partition("?")[0] == path


@pytest.mark.parametrize(
    "play", [Play([b"<html>"]), json_play(200, {"data": 1}), Play([b"{"], "reset")]
)
def test_a_list_that_cannot_be_read_is_left_out(command, up, play):
    up.script = lambda request: error(404) if request.data else play
    done = command("check", settings_for(up.url))
    assert (done.returncode, done.stderr) == (1, "")
    assert "nearest" not in done.stdout


@pytest.mark.parametrize("model", ["openai/gpt-oss-20b", "mistral"])
def test_a_models_own_name_may_look_like_a_providers(command, up, model):
    text = f'upstreams.up = {{ kind = "openai", base_url = "{up.url}" }}'
    done = command("check", text, "--model", model)
    assert f"ok   up/{model}" in done.stdout


def test_check_notes_the_endpoint_of_another_kind(command, up):
    text = settings_for(f"{up.url}/v1/chat/completions", "anthropic")
    assert "ends in /chat/completions" in command("check", text, "--offline").stdout


def test_check_notes_a_route_for_a_name_that_is_never_asked_for(command, up):
    text = settings_for(up.url).replace('"*"', '"claude-opus-5-6[1m]"')
    assert "takes [1m] off" in command("check", text, "--offline").stdout


def test_the_one_key_that_chooses_a_provider_is_named(start):
    done = start("run -- claude", GEMINI_API_KEY="a-made-up-key")
    assert "googleapis.com, with GEMINI_API_KEY" in done.stderr
