"""Setting a command up for a private gateway, whichever agent it is."""

from collections.abc import Mapping
from pathlib import Path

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
    # The agent may stand behind a wrapper. What follows it are its own arguments.
    for position, word in enumerate(command):
        program, _, _version = Path(word).name.partition("@")  # as npx takes it
        if program in claude_code_launch.PROGRAMS:
            claude_code_launch.refuse_overrides(env, keys)
            break
        for agent in _OTHER_AGENTS:
            if program in agent.PROGRAMS:
                return agent.prepare(launch, position, doorway)
    return launch
