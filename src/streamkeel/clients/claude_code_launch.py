"""How `run` sets Claude Code up."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from streamkeel.clients.launch import Doorway, Launch, UpstreamKeys
from streamkeel.config.keys import GATEWAY_KEY_HEADER
from streamkeel.config.settings import SettingsError, home

PROGRAMS = ("claude", "claude-code")
_CLIENT_CREDENTIALS = {
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
}
# With any of these, Claude Code ignores ANTHROPIC_BASE_URL. Other CLAUDE_CODE_USE_*
# variables are features.
_PLATFORMS = (
    *("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE"),
    *("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY"),
)
_OTHER_WAYS = {"ANTHROPIC_UNIX_SOCKET", *(f"CLAUDE_CODE_USE_{n}" for n in _PLATFORMS)}


class _ClaudeSettings(msgspec.Struct):
    env: dict[str, object] = {}


def prepare(
    launch: Launch, given: Mapping[str, str], keys: UpstreamKeys, doorway: Doorway
) -> Launch:
    """`given` is the person's own environment."""
    withheld = _OTHER_WAYS | _CLIENT_CREDENTIALS
    env = {name: value for name, value in launch.env.items() if name not in withheld}
    env["ANTHROPIC_BASE_URL"] = doorway.url
    env.setdefault("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1")  # for routes by role
    if keys.passes_credentials:
        env |= {name: given[name] for name in _CLIENT_CREDENTIALS & given.keys()}
        headers = given.get("ANTHROPIC_CUSTOM_HEADERS", "")
        env["ANTHROPIC_CUSTOM_HEADERS"] = _with_key_header(headers, doorway.key)
    else:
        # Claude Code would ask about each new ANTHROPIC_API_KEY.
        env["ANTHROPIC_AUTH_TOKEN"] = doorway.key
    return Launch(launch.command, env)


def refuse_overrides(env: Mapping[str, str], keys: UpstreamKeys) -> None:
    """Claude Code's settings files win over its environment, and could lead it past us.

    CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST would stop that, but it also hides
    ANTHROPIC_MODEL and stored keys.
    """
    key_variable = "ANTHROPIC_AUTH_TOKEN"
    if keys.passes_credentials:
        key_variable = "ANTHROPIC_CUSTOM_HEADERS"
    for path in _settings_files(env):
        stored = _stored_environment(path)
        for name in ("ANTHROPIC_BASE_URL", key_variable, *sorted(_OTHER_WAYS)):
            if str(stored.get(name, "")).lower() not in ("", "0", "false"):
                raise SettingsError(
                    f"{path} sets {name}, which would keep Claude Code from this "
                    "gateway; remove it there, or move it to your shell's environment"
                )


def _settings_files(env: Mapping[str, str]) -> list[Path]:
    own = Path(env.get("CLAUDE_CONFIG_DIR") or home(env) / ".claude")
    project = Path(".claude")
    return [
        own / "settings.json",
        project / "settings.json",
        project / "settings.local.json",
    ]


def _stored_environment(path: Path) -> dict[str, object]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return msgspec.json.decode(text, type=_ClaudeSettings).env
    except (OSError, ValueError, msgspec.DecodeError):
        return {}  # Claude Code cannot use it either


def _with_key_header(headers: str, key: str) -> str:
    ours = GATEWAY_KEY_HEADER.decode()
    lines = []
    for line in headers.splitlines():
        name = line.partition(":")[0].strip().lower()
        if name not in (ours, ""):
            lines.append(line)
    return "\n".join([*lines, f"{ours}: {key}"])
