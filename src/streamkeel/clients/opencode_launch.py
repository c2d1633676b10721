"""How `run` sets OpenCode up: by the variable that wins over its settings files.

The providers whose protocols we speak are pointed at the gateway, and all others are
turned off. So no model that is chosen later in the session can lead past it.
"""

from collections.abc import Iterator, Mapping
from itertools import pairwise, takewhile
from pathlib import Path

import msgspec

from streamkeel.clients import opencode_settings
from streamkeel.clients.launch import Doorway, Launch
from streamkeel.clients.opencode_settings import merged
from streamkeel.config.keys import GATEWAY_KEY_HEADER
from streamkeel.config.settings import SettingsError
from streamkeel.core.failure import Json

PROVIDER = "streamkeel"  # OpenCode stores it in each session, so it must never change
_CONTENT = "OPENCODE_CONFIG_CONTENT"
PROGRAMS = ("opencode", "opencode.exe", "opencode-ai")
# With no model chosen, OpenCode takes one of the first.
_PATHS = {"anthropic": "/v1", "google": "/v1beta", "openai": "/v1", PROVIDER: "/v1"}
_ANY_MODEL = {
    "attachment": True,
    "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
}


def prepare(launch: Launch, position: int, doorway: Doorway) -> Launch:
    env = launch.env
    arguments = list(
        takewhile(lambda word: word != "--", launch.command[position + 1 :])
    )
    _refuse_another_server(arguments)
    content = _content(env)
    folder = Path(_option(arguments, "--dir") or ".").absolute()
    theirs = merged(opencode_settings.stored(env, folder), content)
    enabled = _enabled(theirs, doorway)
    _refuse_managed_providers(env, enabled)
    chosen = _option(arguments, "-m", "--model") or str(theirs.get("model") or "")
    _refuse_another_provider(chosen, enabled)

    providers = {name: _pointed(name, launch, doorway) for name in _PATHS}
    providers[PROVIDER].update(_our_provider(theirs, chosen, doorway))
    ours = {"provider": providers, "enabled_providers": enabled}
    settings = msgspec.json.encode(merged(content, ours)).decode()
    return Launch(launch.command, {**env, _CONTENT: settings})


def _content(env: Mapping[str, str]) -> Json:
    content = opencode_settings.parsed(env.get(_CONTENT, "").strip() or "{}", env)
    if content is None:
        raise SettingsError(f"{_CONTENT} is not a JSON object; correct or unset it")
    return content


def _option(arguments: list[str], *names: str) -> str | None:
    found = None
    for word, following in pairwise([*arguments, ""]):
        name, has_value, value = word.partition("=")
        if name in names:
            found = value if has_value else following
    return found


def _enabled(theirs: Json, doorway: Doorway) -> list[str]:
    """Ours, and any that the person has pointed at the gateway."""
    names = dict.fromkeys(_PATHS)
    for name in _object(theirs, "provider"):
        address = _object(theirs, "provider", name, "options").get("baseURL")
        if f"{address}/".startswith(f"{doorway.url}/"):
            names[name] = None
    allowed = theirs.get("enabled_providers")
    if not isinstance(allowed, list):
        return list(names)
    return [name for name in names if name in allowed or name == PROVIDER]


def _pointed(provider: str, launch: Launch, doorway: Doorway) -> Json:
    options: Json = {
        "baseURL": doorway.url + _PATHS[provider],
        "headers": {GATEWAY_KEY_HEADER.decode(): doorway.key},
        "fetch": None,  # a stored login brings its own, which ignores the address
    }
    passes_credentials = launch.env.get("ANTHROPIC_AUTH_TOKEN") != doorway.key
    if not (provider == "anthropic" and passes_credentials):
        options["apiKey"] = doorway.key
    return {"options": options}


def _our_provider(theirs: Json, chosen: str, doorway: Doorway) -> Json:
    """It has the gateway's own models, and any that the person asks it for."""
    names = list(doorway.models)
    for model in (chosen, *_models_named(theirs)):
        provider, _, name = model.partition("/")
        if provider == PROVIDER:
            names.append(name)
    described = _object(theirs, "provider", PROVIDER, "models")
    models = {name: _ANY_MODEL for name in names if name not in described}
    return {"models": models}


def _models_named(theirs: Json) -> Iterator[str]:
    for field in ("model", "small_model"):
        yield str(theirs.get(field))
    for section in ("agent", "command"):
        for name in _object(theirs, section):
            yield str(_object(theirs, section, name).get("model"))


def _refuse_another_server(arguments: list[str]) -> None:
    if arguments[:1] == ["attach"] or _option(arguments, "--attach") is not None:
        raise SettingsError(
            "attaching hands the work to another OpenCode, which would go past this "
            "gateway; start that one with `streamkeel run -- opencode serve`"
        )


def _refuse_managed_providers(env: Mapping[str, str], enabled: list[str]) -> None:
    for path in opencode_settings.managed_files(env):
        managed = opencode_settings.read(path, env)
        allowed = managed.get("enabled_providers") or ()
        options = (_object(managed, "provider", name, "options") for name in enabled)
        is_redirected = any("baseURL" in each for each in options)
        if is_redirected or any(name not in enabled for name in allowed):
            raise SettingsError(
                f"{path} sets providers that would keep OpenCode from this gateway; "
                "ask its administrator to point them at `streamkeel serve`"
            )


def _refuse_another_provider(chosen: str, enabled: list[str]) -> None:
    provider, _, _ = chosen.partition("/")
    if chosen and provider not in enabled:
        raise SettingsError(
            f"OpenCode's model {chosen!r} would go past this gateway; add "
            f"`-m {PROVIDER}/MODEL` after `opencode`, and choose the upstream with "
            "`streamkeel run --model PROVIDER/MODEL` or in streamkeel's settings"
        )


def _object(settings: Json, *path: str) -> Json:
    """An empty one in place of anything else."""
    for name in path:
        value = settings.get(name)
        settings = value if isinstance(value, dict) else {}
    return settings
