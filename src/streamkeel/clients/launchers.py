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
from streamkeel.platforms.shells import program_name

_PREPARERS = {
    **dict.fromkeys(codex_launch.PROGRAMS, codex_launch.prepare),
    **dict.fromkeys(gemini_cli_launch.PROGRAMS, gemini_cli_launch.prepare),
    **dict.fromkeys(opencode_launch.PROGRAMS, opencode_launch.prepare),
}


def prepare(
    command: list[str], env: Mapping[str, str], keys: UpstreamKeys, doorway: Doorway
) -> Launch:
    """Raises a `SettingsError` if the agent would go past the gateway.

    Every command gets Claude Code's variables, which Anthropic's SDKs read too.
    """
    launch = Launch(command, without_proxy(without_keys(env, keys)))
    launch = claude_code_launch.prepare(launch, env, keys, doorway)
    if runs_claude_code(command):
        claude_code_launch.refuse_overrides(env, keys)
    return for_other_agent(launch, doorway)


def runs_claude_code(command: list[str]) -> bool:
    _, program = _agent_in(command)
    return program in claude_code_launch.PROGRAMS


def for_other_agent(launch: Launch, doorway: Doorway) -> Launch:
    position, program = _agent_in(launch.command)
    if program not in _PREPARERS:
        return launch
    return _PREPARERS[program](launch, position, doorway)


def _agent_in(command: list[str]) -> tuple[int, str]:
    """It may stand behind a wrapper. What follows it are its own arguments."""
    for position, word in enumerate(command):
        program, _, _version = program_name(word).partition("@")  # as npx takes it
        if program in _PREPARERS or program in claude_code_launch.PROGRAMS:
            return position, program
    return 0, ""
