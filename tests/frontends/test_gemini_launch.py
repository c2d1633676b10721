"""How `run` sets Gemini CLI up, and when it refuses to."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from streamkeel.clients.launch import Doorway, Launch
from streamkeel.clients.launchers import for_other_agent
from streamkeel.config.settings import SettingsError

DOORWAY = Doorway("http://127.0.0.1:1", "our-key")
USER, PROJECT = "home/.gemini/settings.json", "project/.gemini/settings.json"
SYSTEM, DEFAULTS = "etc/settings.json", "etc/system-defaults.json"


def login(kind, name="selectedType"):
    return {"security": {"auth": {name: kind}}}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Writes settings files, and gives the environment in which the command starts."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(sys, "platform", "linux")

    def prepared(files, command="gemini", **env):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(
                content if isinstance(content, str) else json.dumps(content)
            )
        env["HOME"] = str(tmp_path / "home")
        env["GEMINI_CLI_SYSTEM_SETTINGS_PATH"] = str(tmp_path / SYSTEM)
        return for_other_agent(Launch(command.split(), env), DOORWAY).env

    return prepared


@pytest.mark.parametrize(
    ("kind", "variable"),
    [("gemini-api-key", "GEMINI_API_KEY"), ("vertex-ai", "GOOGLE_API_KEY")],
)
@pytest.mark.parametrize(
    "command", ["gemini", "npx @google/gemini-cli@latest -p claude"]
)
def test_a_saved_key_login_needs_only_variables(launch, kind, variable, command):
    env = launch({USER: login(kind)}, command, **{variable: "theirs"})

    assert env["GOOGLE_GEMINI_BASE_URL"] == env["GOOGLE_VERTEX_BASE_URL"] == DOORWAY.url
    assert env[variable] == DOORWAY.key and "GEMINI_CLI_HOME" not in env


@pytest.mark.parametrize("command", ["claude --model gemini", "python script.py"])
def test_other_commands_are_left_alone(launch, command):
    assert "GEMINI_API_KEY" not in launch({USER: "broken"}, command)


def test_a_google_login_is_replaced_in_a_home_of_links(launch, tmp_path):
    saved = (
        '\ufeff{ // mine\r\n "url": "http://a/*b*/", /* "x": 1, */\r\n'
        ' "security": {"auth": {"selectedType": "oauth-personal", "more": 1}} }\r\n'
    )
    env = launch({USER: saved, "home/.gemini/commands/mine.toml": "mine"})

    folder = Path(env["GEMINI_CLI_HOME"], ".gemini")
    assert json.loads((folder / "settings.json").read_text()) == {
        "url": "http://a/*b*/",
        "security": {"auth": {"selectedType": "gemini-api-key", "more": 1}},
    }
    assert (folder / "commands/mine.toml").read_text() == "mine"
    assert folder.parent.stat().st_mode & 0o077 == 0  # the settings may hold secrets
    assert (tmp_path / USER).read_bytes() == saved.encode()


def test_no_link_is_left_where_the_cli_will_make_a_folder(launch, tmp_path):
    files = {"home/.gemini/projects.json.lock/x": "", "home/.gemini/bin": ""}
    folder = Path(launch(files)["GEMINI_CLI_HOME"], ".gemini")
    (tmp_path / "home/.gemini/bin").unlink()

    launch({})

    for name in ("projects.json.lock", "bin", "../.agents"):
        (folder / name).mkdir()


def test_what_the_cli_saves_in_that_home_is_not_lost(launch, tmp_path):
    folder = Path(launch({})["GEMINI_CLI_HOME"], ".gemini")
    (folder / "GEMINI.md").write_text("memory")
    (folder / "tmp/session").write_text("session")
    (folder / "keybindings.json").write_text("made there")

    launch({"home/.gemini/keybindings.json": "their own"})

    assert (tmp_path / "home/.gemini/GEMINI.md").read_text() == "memory"
    assert (tmp_path / "home/.gemini/tmp/session").read_text() == "session"
    assert (folder / "keybindings.json").read_text() == "their own"
    assert (folder / "keybindings.json.old").read_text() == "made there"


def test_a_path_under_the_tilde_still_leads_to_the_persons_file(launch, tmp_path):
    """As in `policyPaths` and `context.includeDirectories`."""
    home = Path(launch({"home/rules/deny.toml": "deny"})["GEMINI_CLI_HOME"])
    assert (home / "rules/deny.toml").read_text() == "deny"

    shutil.rmtree(home)

    assert (tmp_path / "home/rules/deny.toml").read_text() == "deny"


@pytest.mark.parametrize("name", ["extensions", "policies", "skills", "commands"])
def test_the_first_thing_installed_goes_to_the_persons_folder(launch, tmp_path, name):
    folder = Path(launch({})["GEMINI_CLI_HOME"], ".gemini")

    (folder / name / "first").mkdir(parents=True)

    assert (tmp_path / "home/.gemini" / name / "first").exists()


def test_settings_changed_on_either_side_outlast_the_run(launch, tmp_path):
    before = {"ui": {"theme": "a", "font": "a"}, "gone": 1, "dropped": 1, "clash": 1}
    copy = Path(launch({USER: before})["GEMINI_CLI_HOME"], ".gemini/settings.json")
    in_run = {"ui": {"theme": "b", "font": "a"}, "gone": 1, "clash": 2, "mcp": {"x": 1}}
    copy.write_text(json.dumps(in_run | login("oauth-personal")))
    own = {"ui": {"theme": "a", "font": "c"}, "dropped": 1, "clash": 3, "mcp": {"y": 1}}

    for _ in range(2):
        launch({USER: own})
        assert json.loads(copy.read_text()) == {
            "ui": {"theme": "b", "font": "c"},
            "clash": 3,
            "mcp": {"x": 1, "y": 1},
            **login("gemini-api-key"),
        }
    assert json.loads((tmp_path / USER).read_text()) == own


def test_a_deleted_copy_is_made_anew(launch):
    saved = {"tools": {"exclude": ["run_shell_command"]}}
    copy = Path(launch({USER: saved})["GEMINI_CLI_HOME"], ".gemini/settings.json")
    copy.unlink()

    launch({})

    assert json.loads(copy.read_text()) == saved | login("gemini-api-key")


@pytest.mark.parametrize(
    ("files", "command", "env", "words"),
    [
        ({PROJECT: login("oauth-personal")}, "gemini", {}, f"{PROJECT} sets"),
        ({SYSTEM: login("compute-default-credentials")}, "gemini", {}, SYSTEM),
        ({DEFAULTS: login("oauth-personal", "enforcedType")}, "gemini", {}, "enforced"),
        ({USER: "{,}"}, "gemini", {}, f"{USER} is not a JSON object"),
        ({USER: {"tools": {"sandbox": "docker"}}}, "gemini", {}, "tools.sandbox in"),
        (
            {PROJECT: {"tools": {"sandbox": {"enabled": True}}}},
            "gemini",
            {},
            "container",
        ),
        ({}, "gemini -ys", {}, "`-ys`"),
        ({}, "gemini --no-sandbox", {"GEMINI_SANDBOX": " Podman"}, "GEMINI_SANDBOX"),
    ],
)
def test_it_refuses_what_would_miss_the_gateway(launch, files, command, env, words):
    with pytest.raises(SettingsError, match=words):
        launch(files, command, **env)


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ("gemini --no-sandbox -- -s", {}),
        ("gemini", {"GEMINI_SANDBOX": "false"}),
        ("gemini", {"SANDBOX": "inside-already"}),
    ],
)
def test_a_sandbox_that_is_off_is_no_obstacle(launch, command, env):
    assert "GEMINI_API_KEY" in launch(
        {USER: {"tools": {"sandbox": True}}}, command, **env
    )
