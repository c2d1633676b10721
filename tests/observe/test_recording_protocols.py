"""Recordings of every client protocol, and of the settings that hold secrets."""

import json

import pytest
from observe.scenes import BUSY, answer
from observe.test_recording import CUT, Studio, long_silence
from plays import error, says

from streamkeel.config import settings
from streamkeel.lab import recording_replay
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.rig import MODELS, config_for
from streamkeel.lab.upstream import in_turn
from streamkeel.routing.config import Config

ALL = "keep = 'all'"
each_protocol = pytest.mark.parametrize("protocol", CALLERS)


@pytest.fixture
def studio(tmp_path, capsys):
    return Studio(tmp_path / "recordings", capsys)


def record(studio, protocol, config, *plays, **fields):
    path, headers, body = CALLERS[protocol].ask(Question(tools={"run": {}}, **fields))
    studio.record(config, in_turn(*plays), lambda r: r.send(body, headers, path=path))
    [file] = studio.files
    return file


def first_lines(file):
    return map(json.loads, file.read_bytes().splitlines()[:2])


@each_protocol
@pytest.mark.parametrize("dialect", MODELS)
@pytest.mark.parametrize(
    ("plays", "stream", "outcome", "cause"),
    [
        ([long_silence], True, "clean", None),
        ([CUT, answer()], True, "recovered", "reset"),
        ([CUT, answer()], False, "recovered", "reset"),
        ([CUT, BUSY], True, "cut", "busy"),
        ([error(401)], False, "refused", "auth"),
    ],
    ids=["silence", "resumed", "unstreamed", "outage", "refused"],
)
def test_it_replays(studio, protocol, dialect, plays, stream, outcome, cause):
    config = config_for(dialect, studio.settings(ALL))
    file = record(studio, protocol, config, *plays, stream=stream)
    assert studio.replays(outcome, cause).endswith("contract: kept\n")
    header, asked = first_lines(file)
    assert asked.get("protocol", "anthropic") == protocol
    is_old = protocol == "anthropic" and dialect != "responses"
    assert header["version"] == (1 if is_old else 2)


@each_protocol
def test_the_reply_is_shown_and_a_changed_one_is_noticed(studio, capsys, protocol):
    config = config_for("gemini", studio.settings(ALL))
    file = record(studio, protocol, config, says("Keel", "son", every=7))
    shown = studio.replays("clean").partition("client:")[2]
    assert "Keel" in shown and ": keepalive (" in shown
    file.write_bytes(file.read_bytes().replace(b'\\"son', b'\\"haul', 1))
    assert recording_replay.main(file, real_time=False) == 1
    assert "DIFFERENT, event" in capsys.readouterr().out


@each_protocol
def test_a_slower_keepalive_breaks_no_contract(studio, protocol):
    config = config_for("gemini", studio.settings(f"{ALL}\n[timeouts]\nkeepalive = 10"))
    record(studio, protocol, config, long_silence)
    studio.replays("clean")


def test_the_recorded_dialect_is_kept_whatever_its_kind_would_choose(studio):
    config = config_for("responses", studio.settings(ALL))
    file = record(studio, "anthropic", config, answer())
    file.write_text(file.read_text().replace('"openai-responses"', '"openai"'))
    studio.replays("clean")
    file.write_text(file.read_text().replace('"responses"', '"morse"'))
    with pytest.raises(
        settings.SettingsError, match="does not know the dialect 'morse'"
    ):
        recording_replay.main(file, real_time=False)


@each_protocol
def test_the_secrets_of_every_setting_are_masked(studio, protocol):
    names = ("FIRST", "SECOND", "HEADER", "QUERY", "PROXY")
    env = {name: f"secret-of-{name.lower()}" for name in names}
    text = """
        routes = [{ match = "*", targets = ["up"] }]
        [upstreams.up]
        kind = "openai"
        base_url = "http://localhost/v1?code=${QUERY}"
        api_key_env = ["FIRST", "SECOND"]
        headers = { x-team = "${HEADER}" }
        [upstreams.unused]
        kind = "openai"
        base_url = "http://localhost/v1"
        proxy = "http://me:${PROXY}@localhost:1"
    """
    config = Config(settings.parse(text + studio.settings(ALL)), env)
    said = " ".join(env.values())
    record(studio, protocol, config, says(said), text=said)
    assert not any(map(studio.holds, env.values()))
    studio.replays("clean")
