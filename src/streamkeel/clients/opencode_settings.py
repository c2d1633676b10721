"""OpenCode's own settings, read as it reads them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from streamkeel.config.settings import home
from streamkeel.core.failure import Json
from streamkeel.platforms.folders import managed_folder

_NAMES = ("opencode.json", "opencode.jsonc")
_VARIABLE = re.compile(r"\{env:([^{}]+)\}")
# Strings come first, so that nothing inside one is taken for a comment or a comma.
_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*+[]}])", re.DOTALL)


def parsed(text: str, env: Mapping[str, str]) -> Json | None:
    """JSON with comments and `{env:NAME}`. None if it is not an object."""
    text = _VARIABLE.sub(lambda name: env.get(name[1], ""), text)
    text = _LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))
    try:
        return msgspec.json.decode(text.removeprefix("\ufeff"), type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def merged(older: Json, newer: Json) -> Json:
    both = {**older, **newer}
    for name in older.keys() & newer.keys():
        if isinstance(older[name], dict) and isinstance(newer[name], dict):
            both[name] = merged(older[name], newer[name])
    return both


def stored(env: Mapping[str, str], folder: Path) -> Json:
    """What the person's files say, for a session in `folder`."""
    settings: Json = {}
    for path in _files(env, folder):
        settings = merged(settings, read(path, env))
    return settings


def managed_files(env: Mapping[str, str]) -> list[Path]:
    """An administrator's, which win over all else."""
    elsewhere = env.get("OPENCODE_TEST_MANAGED_CONFIG_DIR")
    folder = elsewhere or managed_folder("opencode")
    return [Path(folder, name) for name in _NAMES]


def read(path: Path, env: Mapping[str, str]) -> Json:
    """OpenCode itself reports a file that it cannot use."""
    try:
        if path.is_file():
            return parsed(path.read_text(encoding="utf-8"), env) or {}
    except (OSError, ValueError):
        pass
    return {}


def _files(env: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """Each wins over those before it."""
    own = Path(env.get("XDG_CONFIG_HOME") or home(env) / ".config", "opencode")
    yield from (own / name for name in ("config.json", *_NAMES))
    if named := env.get("OPENCODE_CONFIG"):
        yield Path(named)
    project = list(_project_folders(env, folder))
    folders = [*reversed(project), *(each / ".opencode" for each in project)]
    folders.append(home(env) / ".opencode")
    if named := env.get("OPENCODE_CONFIG_DIR"):
        folders.append(Path(named))
    yield from (each / name for each in folders for name in _NAMES)


def _project_folders(env: Mapping[str, str], folder: Path) -> Iterator[Path]:
    """From `folder` up to the top of its repository."""
    if env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true"):
        return
    for each in (folder, *folder.parents):
        yield each
        if os.path.exists(each / ".git"):
            return
