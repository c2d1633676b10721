"""Command lines for a person to type, and names as the system compares them."""

import re
import shlex
import sys
from pathlib import Path

_WINDOWS_ENDING = re.compile(r"\.(com|exe|bat|cmd)$")


def command_line(words: list[str], *, setting: str | None = None) -> str:
    """For sh, or on Windows for PowerShell. `setting` is a variable to set first."""
    if sys.platform == "win32":
        line = " ".join(map(_for_powershell, words))
        start = f"$env:{setting}='...'; "
    else:
        line = shlex.join(words)
        start = f"{setting}=... "
    return start + line if setting else line


def _for_powershell(word: str) -> str:
    if re.fullmatch(r"[\w/\\:=.-]+", word):
        return word
    return "'" + word.replace("'", "''") + "'"


def program_name(word: str) -> str:
    """On Windows, `C:\\npm\\Codex.cmd` is `codex`."""
    name = Path(word).name
    if sys.platform == "win32":
        name = _WINDOWS_ENDING.sub("", name.lower())
    return name


def variable_name(name: str) -> str:
    """As `os.environ` spells it. Windows ignores case."""
    if sys.platform == "win32":
        name = name.upper()
    return name
