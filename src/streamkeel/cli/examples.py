"""Ending an error about a missing key with a command that would work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from streamkeel.config.keys import UnsetVariable
from streamkeel.config.presets import PRESETS
from streamkeel.config.usual import first_set
from streamkeel.platforms.shells import command_line
from streamkeel.routing.config import NoUpstream


@contextmanager
def with_example(command: str, argv: list[str]) -> Iterator[None]:
    try:
        yield
    except UnsetVariable as error:
        line = _line(command, argv, error.variable)
        raise UnsetVariable(f"{error}. Try: {line}", error.variable) from None
    except NoUpstream as error:
        raise NoUpstream(f"{error}. Try: {_first_line(command, argv)}") from None


def _with_a_key_at_hand(command: str, argv: list[str]) -> str | None:
    """A key that is set is only ever suggested: it may be meant for something else."""
    for kind, preset in PRESETS.items():
        if first_set(preset.key_variables, os.environ):
            choice = kind if preset.usual_model else f"{kind}/MODEL"
            return _line(command, ["--model", choice, *argv])
    return None


def _first_line(command: str, argv: list[str]) -> str:
    if line := _with_a_key_at_hand(command, argv):
        return line
    return _line(command, argv, "GEMINI_API_KEY")


def _line(command: str, argv: list[str], setting: str | None = None) -> str:
    return command_line(["streamkeel", command, *argv], setting=setting)
