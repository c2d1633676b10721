"""The environment in which a command finds the private gateway, and no way around it."""

from collections.abc import Mapping

from streamkeel.config import Config
from streamkeel.daemon.serve import passes_credentials
from streamkeel.dialects.headers import GATEWAY_KEY_HEADER

_CLIENT_CREDENTIALS = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"}
# With any of these, Claude Code ignores ANTHROPIC_BASE_URL. Other CLAUDE_CODE_USE_* are features.
_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_OTHER_WAYS = {"ANTHROPIC_UNIX_SOCKET", *(f"CLAUDE_CODE_USE_{name}" for name in _PROVIDERS)}
_SHORTEST_SECRET = 12  # a stand-in such as "none" may be any variable's value


def for_command(env: Mapping[str, str], config: Config, url: str, key: str) -> dict[str, str]:
    providers = config.providers.values()
    key_names = {(provider.settings.api_key_env or "").strip() for provider in providers}
    keys = {provider.key for provider in providers if len(provider.key or "") >= _SHORTEST_SECRET}
    withheld = key_names | {name for name, value in env.items() if value.strip() in keys} | _OTHER_WAYS
    ours = {"ANTHROPIC_BASE_URL": url, **_without_proxy(env)}

    if passes_credentials(config):
        withheld -= _CLIENT_CREDENTIALS
        ours["ANTHROPIC_CUSTOM_HEADERS"] = _with_key_header(env.get("ANTHROPIC_CUSTOM_HEADERS", ""), key)
    else:
        withheld |= _CLIENT_CREDENTIALS
        ours["ANTHROPIC_AUTH_TOKEN"] = key  # Claude Code would ask about each new ANTHROPIC_API_KEY
    # Otherwise an address or a provider in Claude Code's settings.json wins over these variables.
    defaults = {"CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1"}
    return defaults | {name: value for name, value in env.items() if name not in withheld} | ours


def _without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling they read."""
    exempt = {}
    for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        hosts = (env.get(name) or env.get(other) or "").strip()
        exempt[name] = hosts if hosts == "*" else f"{hosts},127.0.0.1".lstrip(",")
    return exempt


def _with_key_header(headers: str, key: str) -> str:
    name = GATEWAY_KEY_HEADER.decode()
    others = [
        line for line in headers.splitlines() if line.partition(":")[0].strip().lower() not in (name, "")
    ]
    return "\n".join([*others, f"{name}: {key}"])
