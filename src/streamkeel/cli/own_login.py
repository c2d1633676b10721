"""With no key of ours, Claude Code goes where it would anyway, with its own login."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamkeel.clients.launchers import runs_claude_code
from streamkeel.config.choice import kind_named, split_target
from streamkeel.config.settings import Settings, SettingsError
from streamkeel.config.usual import first_set, usual_upstream

# Each leads Claude Code elsewhere than to Anthropic. The kind that goes there, if any.
_OTHER_WAYS = {
    "CLAUDE_CODE_USE_BEDROCK": "bedrock",
    "CLAUDE_CODE_USE_MANTLE": "bedrock",
    "CLAUDE_CODE_USE_VERTEX": "vertex",
    "CLAUDE_CODE_USE_FOUNDRY": "azure",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "PROVIDER",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "PROVIDER",
    "CLAUDE_CODE_USE_GATEWAY": "PROVIDER",
    "ANTHROPIC_UNIX_SOCKET": "PROVIDER",
}


def is_the_way(
    given: Settings, choice: str | None, command: list[str], env: Mapping[str, str]
) -> bool:
    if given.upstreams or given.routes:
        return False
    if not runs_claude_code(command):
        return False
    if choice is None:
        return not env.get("GEMINI_API_KEY")
    is_anthropic = kind_named(split_target(choice)[0]) == "anthropic"
    return is_anthropic and not first_set(["ANTHROPIC_API_KEY"], env)


def with_own_login(given: Settings, env: Mapping[str, str]) -> Settings:
    for variable, kind in _OTHER_WAYS.items():
        if env.get(variable, "").lower() not in ("", "0", "false"):
            raise SettingsError(
                f"{variable} is set, and that login cannot be passed on. "
                f"Try: streamkeel run --model {kind}/MODEL -- claude"
            )
    usual = usual_upstream("anthropic", env)
    upstream = replace(usual, api_key_env=None, pass_client_credentials=True)
    return replace(given, upstreams={"anthropic": upstream})
