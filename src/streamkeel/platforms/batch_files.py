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

from streamkeel.platforms.package_launchers import launched_by

_BATCH = (".bat", ".cmd")
_RUNNABLE = (".com", ".exe", *_BATCH)
# Nothing escapes a `%` within quotes. An empty part of a variable after it keeps it
# from opening a name, as in Rust's standard library.
_PERCENT = "%%cd:~,%"
_LONGEST_LINE = 8_000  # cmd.exe takes 8,191 characters, with the launcher's own
_PLAIN = re.compile(r"[A-Za-z0-9_./:@+-]+")
_MOST_LAUNCHERS = 4  # in a row; Yarn's start one another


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
    words = [str(program), *command[1:]]
    for _ in range(_MOST_LAUNCHERS):
        words, env = _past_launcher(words, env)
    if words[0].lower().endswith(_BATCH):
        return _through_cmd(words, env)
    return WindowsStart(Path(words[0]), subprocess.list2cmdline(words), env)


def _past_launcher(
    words: list[str], env: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """What a package manager's launcher would start, which needs no cmd.exe."""
    launcher = Path(words[0])
    launched = launched_by(launcher)
    if launched is None:
        return words, env
    beside = str(launcher.with_name("node.exe"))
    program = launched.program or find(beside, env) or find("node", env)
    if program is None:
        raise OSError(errno.ENOENT, f"{launcher} needs node, which is not in PATH")
    if not program.is_file():
        raise OSError(errno.ENOENT, f"{launcher} starts {program}, which is missing")
    if launched.modules:
        modules = filter(None, [launched.modules, env.get("NODE_PATH")])
        env = env | {"NODE_PATH": ";".join(modules)}
    return [str(program), *launched.arguments, *words[1:]], env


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
