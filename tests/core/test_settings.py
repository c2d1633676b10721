import re
from pathlib import Path

import pytest

from streamkeel.config import settings
from streamkeel.config.settings import SettingsError
from streamkeel.routing.config import Config

FILE = """
[upstreams.google]
kind = "gemini"
api_key_env = "KEY"

[upstreams.local]
kind = "openai"
base_url = "http://localhost:8080/v1/"

[[routes]]
match = "claude-haiku-*"
targets = ["local/vendor/small", "google/gemini-3.8-flash"]

[[routes]]
match = "gemini-*"
targets = ["google"]
"""


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def config(text, **env):
    return Config(settings.parse(text), {"KEY": "secret", **env})


def names(config, model):
    return [target.name for target in config.targets(model)]


def test_the_key_alone_is_enough():
    env = {"GEMINI_API_KEY": "secret"}
    loaded = Config(settings.load(None), env)
    assert names(loaded, "claude-opus-5-6") == ["google/gemini-3.8-flash"]
    assert names(loaded, "gemini-4-neon") == ["google/gemini-4-neon"]
    assert loaded.settings.listen == "127.0.0.1:8787"
    assert "secret" not in repr(loaded.providers)


def test_routes():
    assert names(config(FILE), "claude-haiku-5-5") == [
        "local/vendor/small",
        "google/gemini-3.8-flash",
    ]
    assert names(config(FILE), "gemini-x") == ["google/gemini-x"]
    assert names(config(FILE), "other") == []


def test_a_file_as_people_save_it(tmp_path):
    path = tmp_path / ".config" / "streamkeel" / "config.toml"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "  \r\n\r\n  ").encode())
    assert settings.load(None) == settings.parse(FILE)


def test_a_key_file_may_be_a_systemd_credential_with_a_line_end(tmp_path):
    (tmp_path / "google").write_bytes(b" secret\r\n\r\n")
    loaded = config(
        'upstreams.g = {kind = "gemini", api_key_file = "google"}',
        CREDENTIALS_DIRECTORY=str(tmp_path),
    )
    assert loaded.providers["g"].key == "secret"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", "GEMINI_API_KEY"),
        ("lisen = 1", "unknown key `lisen`"),
        ("[timeouts]\nidel = 1", "unknown key `idel` - at `timeouts`"),
        ("[timeouts]\nidle = 0", "timeouts.idle"),
        ("[timeouts]\nidle = nan", "timeouts.idle"),
        ("[timeouts", "not valid TOML"),
        ('listen = "8787"', "HOST:PORT"),
        ('[recovery]\nstop_reason = "x"', "recovery.stop_reason"),
        ('upstreams.g = {kind = "gemni"}', "upstreams.g: Invalid enum value 'gemni'"),
        (
            'upstreams.g = {kind = "gemni"}',
            "use one of gemini, vertex, anthropic, openai",
        ),
        (
            'models = [{match = "*", thinking_levels = ["lo"]}]',
            "use one of none, minimal, low",
        ),
        ("[recovery]\natempts = 1", "did you mean `attempts`?"),
        ("[recovery]\nidle = 1", "belongs in another table"),
        (
            '[upstreams.g]\nkind = "gemini"\nlisten = "localhost:1"',
            "goes above the first table",
        ),
        ('[routes]\nmatch = "*"', "write [[routes]]"),
        ('upstreams.g = {kind = "gemini"}', "set api_key_env"),
        (
            'upstreams.g = {kind = "gemini", api_key = "secret"}',
            "name a variable in api_key_env",
        ),
        (
            'upstreams.g = {kind = "gemini", api_key_env = "UNSET"}',
            "UNSET is empty or not set",
        ),
        (
            'upstreams.g = {kind = "gemini", api_key_env = "sk-secret"}',
            "empty or not set",
        ),
        ('upstreams.g = {kind = "gemini", api_key_file = "/no/such"}', "/no/such"),
        ('upstreams.g = {kind = "gemini", base_url = "localhost:1"}', "base_url"),
        (
            'upstreams.g = {kind = "gemini", base_url = "http://me:secret@host"}',
            "base_url",
        ),
        (
            'upstreams.g = {kind = "gemini", pass_client_credentials = true}',
            'kind = "anthropic"',
        ),
        (
            FILE.replace('["google"]', '["gogle"]'),
            "routes[1]: no upstream is named 'gogle'",
        ),
        (FILE.partition("[[")[0], "add [[routes]]"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause_and_no_key(text, named):
    with pytest.raises(SettingsError, match=re.escape(named)) as caught:
        config(text)
    assert "secret" not in str(caught.value)


def test_the_docs_name_every_key_and_their_example_loads():
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "settings.md").read_text()
    pages = page + (docs / "providers.md").read_text()
    pages += (docs / "models.md").read_text()
    for table in settings.Table.__subclasses__():
        assert [key for key in table.__struct_fields__ if key not in pages] == []
    assert config(
        re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1], GEMINI_API_KEY="k"
    ).targets("claude-opus")
