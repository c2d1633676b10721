"""Claude Code under `run`: with no file, on its own login, and over pools and roles."""

import subprocess

import pytest
from plays import error, says

from rig.claude import VERSIONS, Claude, Outcome
from rig.processes import STREAMKEEL, upstream
from streamkeel.lab.frames import Call
from streamkeel.lab.upstream import in_turn

pytestmark = pytest.mark.real_client


@pytest.fixture
def claude(tmp_path):
    return Claude(VERSIONS[-1], tmp_path)


def ask(claude, *options, **env):
    done = subprocess.run(
        [*STREAMKEEL, "run", *options, "--", *claude.command("Go.")],
        env={**claude.environment(), **env},
        cwd=claude.folder,
        input=b"",
        capture_output=True,
        timeout=180,
    )
    return Outcome.of(done)


def test_a_preset_needs_no_file(claude):
    with upstream(says("Done.")) as up:
        host = up.url.removeprefix("http://")
        outcome = ask(claude, "--model", "ollama/qwen3-coder:30b", OLLAMA_HOST=host)
    assert (outcome.status, outcome.answer) == (0, "Done.")
    [request] = up.requests
    assert request.path == "/v1/chat/completions"
    assert request.body["model"] == "qwen3-coder:30b"


def test_with_no_key_its_own_login_reaches_the_upstream(claude):
    with upstream(says("Done.")) as up:
        login = {"CLAUDE_CODE_OAUTH_TOKEN": "made-up", "ANTHROPIC_BASE_URL": up.url}
        outcome = ask(claude, **login)
    assert (outcome.status, outcome.answer) == (0, "Done.")
    assert "with the agent's own login" in outcome.stderr
    [request] = up.requests
    assert request.headers["authorization"] == "Bearer made-up"
    assert "x-streamkeel-key" not in request.headers


def test_a_subagent_has_its_own_model_and_a_spent_key_goes_unnoticed(claude):
    task = {"description": "Look", "prompt": "Look.", "run_in_background": False}
    script = in_turn(
        says(Call("Agent", task)),
        says("A report."),
        error(429, "Rate limit exceeded: free-models-per-day"),
        says("Done."),
    )
    (claude.folder / "keys.txt").write_text("first-key\nsecond-key\n")
    with upstream(script) as up:
        (claude.folder / "config.toml").write_text(f"""
            [upstreams.router]
            kind = "openrouter"
            base_url = "{up.url}"
            api_key_file = "keys.txt"
            [[routes]]
            match = "*"
            targets = ["router/large"]
            [[routes]]
            match = "*"
            role = "subagent"
            targets = ["router/small"]
        """)
        outcome = ask(claude, "--config", "config.toml")
    assert (outcome.status, outcome.answer) == (0, "Done.")
    assert [(r.body["model"], r.headers["authorization"]) for r in up.requests] == [
        ("large", "Bearer first-key"),
        ("small", "Bearer first-key"),
        ("large", "Bearer first-key"),
        ("large", "Bearer second-key"),
    ]
