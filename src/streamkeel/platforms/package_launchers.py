"""What a package manager's `.cmd` launcher would start, so that we can do so ourselves.

Only a launcher that is just as npm, pnpm, Yarn or Scoop wrote it is understood.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

_OPTIONS = r"(?P<options>[\w =.-]*)"
_SCRIPT = r'"(?P<script>(%~dp0|%dp0%)?[^"%\n]+)"'
_PROGRAM = r'"(?P<program>(%~dp0|%dp0%)?[^"%\n]+\.(?i:exe|cmd|bat))"'
_NO_JS = r"(?i:set) PATHEXT=%PATHEXT:;\.JS;=;%"
_NPM_START = (
    r"@ECHO off\nGOTO start\n:find_dp0\nSET dp0=%~dp0\nEXIT /b\n"
    r":start\nSETLOCAL\nCALL :find_dp0\n"
)
_NPM_NODE = (
    r'IF EXIST "%dp0%\\node\.exe" \(\nSET "_prog=%dp0%\\node\.exe"\n'
    rf'\) ELSE \(\nSET "_prog=node"\n({_NO_JS}\n)?\)\n'
    r"endLocal & goto #_undefined_# 2>NUL \|\| title %COMSPEC% & "
    rf'({_NO_JS} & )?"%_prog%" {_OPTIONS}{_SCRIPT} %\*'
)
_OTHERS_START = (
    r"(@rem [^\n]*\n)?(@SETLOCAL\n)?"
    r'(@IF NOT DEFINED NODE_PATH \(\n@SET "NODE_PATH=(?P<modules>[^"%\n]+)"\n'
    r'\) ELSE \(\n@SET "NODE_PATH=(?P=modules);%NODE_PATH%"\n\)\n)?'
)
_OTHERS_NODE = (
    r'@IF EXIST "%~dp0\\node\.exe" \(\n'
    rf'"%~dp0\\node\.exe" (?P<call>{_OPTIONS}{_SCRIPT} %\*)\n'
    rf"\) ELSE \(\n(@SETLOCAL\n)?@{_NO_JS}\nnode (?P=call)\n\)"
)
_FORMS = (
    _NPM_START + _NPM_NODE,
    _NPM_START + rf"{_PROGRAM} +%\*",
    _OTHERS_START + _OTHERS_NODE,
    _OTHERS_START + rf"@{_PROGRAM}( {_OPTIONS}{_SCRIPT})? +%\*",
)
_OWN_FOLDER = re.compile(r"^(%~dp0|%dp0%)\\?")


class Launched(NamedTuple):
    """The start of the command line. The launcher's own arguments follow it."""

    program: Path | None  # None for Node.js, beside the launcher or else in PATH
    arguments: list[str]
    modules: str | None  # to go first in NODE_PATH


def launched_by(launcher: Path) -> Launched | None:
    if launcher.suffix.lower() != ".cmd":
        return None
    try:
        lines = launcher.read_text(encoding="utf-8").split("\n")
    except UnicodeDecodeError:  # in a code page, which cmd.exe knows
        return None
    text = "\n".join(filter(None, map(str.strip, lines)))
    for form in _FORMS:
        if found := re.fullmatch(form, text):
            return _launched(found.groupdict(), launcher.parent)
    return None


def _launched(parts: dict[str, str | None], folder: Path) -> Launched | None:
    places = {}
    for name in ("program", "script"):
        if written := parts.get(name):
            inner, is_beside = _OWN_FOLDER.subn("", written)
            if not (is_beside or os.path.isabs(written)):
                return None  # cmd.exe would search for it
            places[name] = Path(os.path.normpath(folder / inner))
    arguments = (parts.get("options") or "").split()
    if "script" in places:
        arguments.append(str(places["script"]))
    return Launched(places.get("program"), arguments, parts.get("modules"))
