"""Finding a program on Windows, and getting its arguments past a `.cmd` launcher.

Windows hands such a file to cmd.exe, which reads `&`, `|`, `%NAME%` and more in the
arguments as its own. An argument here is often a prompt.
"""

import errno
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_BATCH = (".bat", ".cmd")
_RUNNABLE = (".com", ".exe", *_BATCH)
# Nothing escapes a `%` within quotes. An empty part of a variable after it keeps it
# from opening a name, as in Rust's standard library.
_PERCENT = "%%cd:~,%"
_LONGEST_LINE = 8_000  # cmd.exe takes 8,191 characters, with the launcher's own
_PLAIN = re.compile(r"[A-Za-z0-9_./:@+-]+")
# All that npm writes before a launcher's last line, and the two forms of that line.
_NPM_PREAMBLE = {
    *("@ECHO off", "GOTO start", ":find_dp0", "SET dp0=%~dp0", "EXIT /b", ":start"),
    *("SETLOCAL", "CALL :find_dp0", r'IF EXIST "%dp0%\node.exe" (', ") ELSE (", ")"),
    *(r'SET "_prog=%dp0%\node.exe"', 'SET "_prog=node"'),
    "SET PATHEXT=%PATHEXT:;.JS;=;%",
}
_NPM_PROGRAM = re.compile(r'"%dp0%\\(?P<target>[^"%]+\.exe)" +%\*')
_NPM_SCRIPT = re.compile(
    r"endLocal & goto #_undefined_# 2>NUL \|\| title %COMSPEC% & "
    r"(set PATHEXT=%PATHEXT:;\.JS;=;% & )?"
    r'"%_prog%" (?P<options>[\w =.-]*) "%dp0%\\(?P<target>[^"%]+)" %\*'
)


class WindowsStart(NamedTuple):
    """What `CreateProcess` takes."""

    program: Path
    line: str
    env: dict[str, str]


def find(name: str, env: Mapping[str, str]) -> Path | None:
    """Unlike Windows, never in the working folder, which may be a stranger's."""
    if os.path.basename(name) != name:
        folders = [""]
    else:
        listed = env.get("PATH", "").split(os.pathsep)
        folders = [folder.strip('"') for folder in listed if folder]
    # npm puts a script for sh, with no ending, beside each launcher.
    endings = ("",) if name.lower().endswith(_RUNNABLE) else _RUNNABLE
    for folder in folders:
        for ending in endings:
            if os.path.isfile(path := Path(folder, name + ending)):
                return Path(os.path.abspath(path))
    return None


def start_of(command: list[str], env: Mapping[str, str]) -> WindowsStart:
    """Raises an `OSError` if the arguments cannot arrive as they are."""
    env = {name.upper(): value for name, value in env.items()}
    program = find(command[0], env)
    if program is None:
        os.stat(command[0])
        raise OSError(errno.ENOEXEC, f"not a program ({', '.join(_RUNNABLE)})")
    words = [*(_behind_npm_launcher(program, env) or [str(program)]), *command[1:]]
    if words[0].lower().endswith(_BATCH):
        return _through_cmd(words, env)
    return WindowsStart(Path(words[0]), subprocess.list2cmdline(words), env)


def _behind_npm_launcher(path: Path, env: Mapping[str, str]) -> list[str] | None:
    """What it would start, if it is just as npm wrote it. That needs no cmd.exe."""
    if path.suffix.lower() != ".cmd":
        return None
    text = path.read_text(encoding="utf-8", errors="replace")
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not lines or not _NPM_PREAMBLE.issuperset(lines[:-1]):
        return None
    if found := _NPM_PROGRAM.fullmatch(lines[-1]):
        return [str(path.parent / found["target"])]
    found = _NPM_SCRIPT.fullmatch(lines[-1])
    node = find(str(path.with_name("node.exe")), env) or find("node", env)
    if found is None or node is None:
        return None
    return [str(node), *found["options"].split(), str(path.parent / found["target"])]


def _through_cmd(words: list[str], env: dict[str, str]) -> WindowsStart:
    line = " ".join([f'"{words[0]}"', *map(_quoted, words[1:])])
    line = line.replace("%", _PERCENT)
    if "\n" in line or "\r" in line:
        raise _refusal("an argument with a line break")
    if len(line) > _LONGEST_LINE:
        raise _refusal(f"more than {_LONGEST_LINE:,} characters")
    shell = Path(env.get("SYSTEMROOT", "C:/Windows"), "System32", "cmd.exe")
    # No AutoRun commands, and no expansion of !NAME!.
    return WindowsStart(shell, f'"{shell}" /d /e:on /v:off /s /c "{line}"', env)


def _quoted(word: str) -> str:
    """A quote is doubled, as to cmd.exe one after a backslash would end the quoting."""
    if _PLAIN.fullmatch(word):
        return word
    word = re.sub(r'(\\+)(?="|$)', r"\1\1", word)
    return '"' + word.replace('"', '""') + '"'


def _refusal(what: str) -> OSError:
    advice = "send the text on stdin, or name the program that it starts"
    return OSError(errno.EINVAL, f"a batch file cannot be given {what}; {advice}")
