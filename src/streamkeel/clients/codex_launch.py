"""How `run` sets Codex up: a provider of its own, named on the command line.

That wins over every settings file and profile, and changes none. Only a later option
of the person's own wins over it.
"""

from collections.abc import Iterator
from itertools import takewhile

from streamkeel.clients.launch import Doorway, Launch
from streamkeel.config.settings import SettingsError

PROGRAMS = ("codex", "codex.js")
PROVIDER = "streamkeel"  # Codex stores it in each thread, so it must never change
KEY_VARIABLE = "STREAMKEEL_CODEX_KEY"
_OTHER_PROVIDERS = ("--oss", "--local-provider")
_OTHER_SERVERS = ("--remote", "--cloud")
# These hand the work to a server that has settings of its own.
_SERVER_COMMANDS = ("agents", "cloud", "remote-control")
_CONFIG = ("-c", "--config")


def prepare(launch: Launch, position: int, doorway: Doorway) -> Launch:
    program, arguments = launch.command[: position + 1], launch.command[position + 1 :]
    if bypass := _bypass(arguments):
        raise SettingsError(
            f"`{bypass}` would keep Codex from this gateway; leave it out, and choose "
            "the upstream in streamkeel's settings"
        )
    command = [*program, *_options(doorway.url), *arguments]
    return Launch(command, {**launch.env, KEY_VARIABLE: doorway.key})


def _options(url: str) -> list[str]:
    """They are merged into the person's own provider of this name, if there is one."""
    fields = (
        f'name="{PROVIDER}"',
        f'base_url="{url}/v1"',
        f'env_key="{KEY_VARIABLE}"',
        "supports_websockets=false",
        "request_max_retries=0",  # it multiplies these by its retries of a stream
    )
    provider = f"model_providers.{PROVIDER}={{{','.join(fields)}}}"
    return ["-c", f'model_provider="{PROVIDER}"', "-c", provider]


def _bypass(arguments: list[str]) -> str | None:
    """The first argument that would lead past the gateway, without its value."""
    words = list(takewhile(lambda word: word != "--", arguments))
    for word in words:
        option = word.partition("=")[0]
        if option in _OTHER_PROVIDERS or option in _OTHER_SERVERS:
            return option
    for setting in _settings(words):
        key, _, value = (side.strip() for side in setting.partition("="))
        if _changes_provider(key, value):
            return f"-c {key}"
    command = _command(words)
    return command if command in _SERVER_COMMANDS else None


def _settings(words: list[str]) -> Iterator[str]:
    """The values of `-c`, in each of its spellings."""
    for before, word in zip(["", *words], words, strict=False):
        if before in _CONFIG:
            yield word
        elif word.startswith("--config="):
            yield word.removeprefix("--config=")
        elif word.startswith("-c"):
            yield word.removeprefix("-c").removeprefix("=")


def _changes_provider(key: str, value: str) -> bool:
    if key == "model_provider":
        return value.strip("\"'") != PROVIDER
    ours = f"model_providers.{PROVIDER}"
    return key in ("model_providers", ours, f"{ours}.base_url", f"{ours}.env_key")


def _command(words: list[str]) -> str | None:
    """The first word that cannot be an option's value."""
    for before, word in zip(["", *words], words, strict=False):
        may_be_value = before.startswith("-") and "=" not in before
        if word in ("exec", "e") or not (may_be_value or word.startswith("-")):
            return word
    return None
