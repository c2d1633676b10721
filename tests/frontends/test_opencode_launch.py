"""What `run` tells OpenCode, and when it does not start it."""

import json

import pytest

from streamkeel.clients.launch import Doorway, UpstreamKeys
from streamkeel.clients.launchers import prepare
from streamkeel.config.settings import SettingsError

DOORWAY = Doorway("http://127.0.0.1:1", "the-key")
CONTENT = "OPENCODE_CONFIG_CONTENT"


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Gives the settings that OpenCode would be started with."""
    (tmp_path / "project/.git").mkdir(parents=True)
    (tmp_path / "project/inner").mkdir()
    monkeypatch.chdir(tmp_path / "project/inner")

    def start(*arguments, files=None, passes=False, **env):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        env["HOME"] = str(tmp_path)
        env["OPENCODE_TEST_MANAGED_CONFIG_DIR"] = str(tmp_path / "managed")
        command = ["/bin/opencode", *arguments]
        launch = prepare(command, env, UpstreamKeys([], [], passes), DOORWAY)
        assert launch.command == command
        return json.loads(launch.env[CONTENT])

    return start


def test_only_providers_that_lead_to_the_gateway_are_on(started):
    settings = started()

    assert settings["enabled_providers"] == list(settings["provider"])
    for provider in settings["provider"].values():
        assert provider["options"]["baseURL"].startswith(DOORWAY.url)
        assert provider["options"]["apiKey"] == DOORWAY.key


def test_another_command_is_left_alone():
    assert CONTENT not in prepare(["ls"], {}, UpstreamKeys([], [], False), DOORWAY).env


def test_the_persons_own_variable_is_kept(started):
    own = """\ufeff{ /* "a" */ "username": "a // b, }", "share": "{env:SHARE}",\r
        "provider": {"google": {"options": {"timeout": 5, "baseURL": "mine"}}}, // c
    }"""
    settings = started(SHARE="manual", **{CONTENT: own})

    options = settings["provider"]["google"]["options"]
    assert (settings["username"], settings["share"]) == ("a // b, }", "manual")
    assert (options["timeout"], options["baseURL"]) == (5, f"{DOORWAY.url}/v1beta")


def test_a_provider_that_the_person_pointed_at_the_gateway_stays_on(started):
    providers = {
        "mine": {"options": {"baseURL": "{env:ANTHROPIC_BASE_URL}/v1"}},
        "other": {"options": {"baseURL": f"{DOORWAY.url}0/v1"}},
    }
    own = {"provider": providers, "enabled_providers": ["mine", "other", "openai"]}
    settings = started("-m", "mine/a", files={"project/opencode.json": json.dumps(own)})

    assert settings["enabled_providers"] == ["openai", "streamkeel", "mine"]


def test_any_model_can_be_asked_of_the_gateway(started):
    settings = started("run", "--model=streamkeel/up/a:8b", "--", "-m", "other/b")

    assert list(settings["provider"]["streamkeel"]["models"]) == ["up/a:8b"]


def test_its_own_key_for_anthropic_stays_where_the_gateway_passes_that_on(started):
    options = started(passes=True)["provider"]["anthropic"]["options"]

    assert "apiKey" not in options
    assert options["headers"] == {"x-streamkeel-key": DOORWAY.key}


@pytest.mark.parametrize(
    "place",
    [
        ".config/opencode/opencode.jsonc",
        "project/opencode.json",
        "project/.opencode/opencode.json",
    ],
)
def test_a_model_of_another_provider_is_refused_unless_overridden(started, place):
    files = {place: '\ufeff{\r\n"model": "ollama/a", // mine\r\n}'}

    with pytest.raises(SettingsError, match="'ollama/a' would go past"):
        started(files=files)
    assert started("-m", "google/gemini-3.8-flash", files=files)


@pytest.mark.parametrize(
    ("arguments", "more", "cause"),
    [
        (["run", "-m", "groq/a"], {}, "'groq/a'"),
        (["attach", "http://127.0.0.1:2"], {}, "another OpenCode"),
        (["run", "--attach=http://127.0.0.1:2"], {}, "another OpenCode"),
        ([], {CONTENT: "{"}, CONTENT),
        (
            [],
            {"files": {"managed/opencode.json": '{"enabled_providers": ["a"]}'}},
            "managed",
        ),
    ],
)
def test_it_is_not_started_to_go_past_the_gateway(started, arguments, more, cause):
    with pytest.raises(SettingsError, match=cause):
        started(*arguments, **more)


@pytest.mark.parametrize("text", ["", "[]", "{", '{"provider": 1, "model": []}'])
def test_a_file_that_is_no_settings_is_left_to_opencode(started, text):
    assert started(files={"project/opencode.json": text, "managed/opencode.json": text})


def test_each_of_our_models_that_the_settings_name_is_offered(started):
    own = {
        "model": "streamkeel/usual",
        "agent": {"plan": {"model": "streamkeel/wise"}, "build": {}},
        "command": {"fix": {"model": "streamkeel/quick"}},
    }
    settings = started("-m", "streamkeel/now", **{CONTENT: json.dumps(own)})

    offered = settings["provider"]["streamkeel"]["models"]
    assert offered.keys() == {"now", "usual", "wise", "quick"}
