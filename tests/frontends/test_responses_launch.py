"""How `run` starts Codex."""

import shlex
import tomllib

import pytest

from streamkeel.clients.launch import Doorway, Launch
from streamkeel.clients.launchers import for_other_agent
from streamkeel.config.settings import SettingsError

DOORWAY = Doorway("http://127.0.0.1:1234", "sk-private")


def prepared(line):
    return for_other_agent(Launch(shlex.split(line), {"HOME": "/home/me"}), DOORWAY)


def test_the_provider_is_named_and_its_key_is_only_in_the_environment():
    command, env = prepared("nice /opt/bin/codex exec resume --last")

    wrapper, options, theirs = command[:2], command[2:-3], command[-3:]
    assert [*wrapper, *theirs] == ["nice", "/opt/bin/codex", "exec", "resume", "--last"]
    given = tomllib.loads("\n".join(options[1::2]))
    provider = given["model_providers"]["streamkeel"]
    assert given["model_provider"] == "streamkeel"  # threads store this name
    assert provider["base_url"] == "http://127.0.0.1:1234/v1"
    assert env == {"HOME": "/home/me", provider["env_key"]: "sk-private"}
    assert "sk-private" not in str(command)


@pytest.mark.parametrize("line", ["claude -p hi", "claude -p codex"])
def test_another_command_is_left_alone(line):
    assert prepared(line) == (shlex.split(line), {"HOME": "/home/me"})


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--oss", "--oss"),
        ("exec --local-provider=ollama hi", "--local-provider"),
        ("--remote unix://", "--remote"),
        ("exec --cloud hi", "--cloud"),
        ("-m x cloud exec", "cloud"),
        ("agents", "agents"),
        ("exec -c model_provider=openai hi", "-c model_provider"),
        ("""--config ' model_provider = "azure"'""", "-c model_provider"),
        ("--config=model_provider=openai", "-c model_provider"),
        ("-cmodel_provider=openai", "-c model_provider"),
        ("-c model_providers.streamkeel.base_url=x", "-c model_providers.streamkeel"),
    ],
)
def test_a_way_past_the_gateway_is_refused(arguments, named):
    with pytest.raises(SettingsError, match=f"`{named}.* would keep Codex from"):
        prepared(f"codex {arguments}")


@pytest.mark.parametrize(
    "arguments",
    [
        "-p work -c model_reasoning_effort=high",
        "-c model_provider=streamkeel",
        "-c model_providers.streamkeel.stream_max_retries=1",
        "exec -- --oss",
        "exec cloud",
        "-C cloud",
        "'explain --oss and -c model_provider=x'",
    ],
)
def test_the_persons_other_arguments_stay(arguments):
    assert prepared(f"codex {arguments}").command[5:] == shlex.split(arguments)
