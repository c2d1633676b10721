"""Setting a command up for a private gateway, whichever agent it is."""

from collections.abc import Mapping

from streamkeel.clients import (
    claude_code_launch,
    codex_launch,
    gemini_cli_launch,
    opencode_launch,
)
from streamkeel.clients.launch import (
    Doorway,
    Launch,
    UpstreamKeys,
    without_keys,
    without_proxy,
)

_OTHER_AGENTS = (codex_launch, gemini_cli_launch, opencode_launch)


def prepare(
    command: list[str], env: Mapping[str, str], keys: UpstreamKeys, doorway: Doorway
) -> Launch:
    """Raises a `SettingsError` if the agent would go past the gateway.

    Every command gets Claude Code's variables, which Anthropic's SDKs read too.
    """
    launch = Launch(command, without_proxy(without_keys(env, keys)))
    launch = claude_code_launch.prepare(launch, env, keys, doorway)
    for agent in _OTHER_AGENTS:
        launch = agent.prepare(launch, doorway)
    return launch
