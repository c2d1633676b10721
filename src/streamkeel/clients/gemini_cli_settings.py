"""Gemini CLI's settings files, and a home for it in which only the login differs."""

import os
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from streamkeel.config import paths
from streamkeel.config.settings import SettingsError, home
from streamkeel.core.failure import Json

LOGIN = ("security", "auth", "selectedType")
FOLDER, SETTINGS = ".gemini", "settings.json"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_BESIDE_FOLDER = (".agents", ".env")  # all else that it reads from the home
_PASSING = (".lock", ".tmp")  # of a CLI that is running
# What it makes of these must reach the person's own folder: sessions, and its memory.
_SHARED_FOLDERS, _MEMORY = ("tmp", "history"), "GEMINI.md"


class SettingsFile:
    """JSON with comments. One that is absent, or that we may not read, is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            text = ""
        text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
        try:
            self.values = msgspec.json.decode(text.strip() or "{}", type=Json)
        except (msgspec.DecodeError, RecursionError) as error:
            raise SettingsError(f"{path} is not a JSON object: {error}") from None

    def get(self, *names: str) -> object:
        value: object = self.values
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return value


def own_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home(env)).absolute()


def home_with_login(own: Path, settings: SettingsFile, login: str) -> Path:
    """A folder of links to the person's files, with a changed copy of their settings.

    No variable will do instead. The CLI forgets GEMINI_CLI_AUTH_OVERRIDE when it
    restarts itself, and writes it into the person's file with any other setting.
    """
    state = paths.state_folder()
    if state is None:
        raise SettingsError("there is no home folder in which to set Gemini CLI up")
    stand_in = state.absolute() / f"gemini-home-{zlib.crc32(bytes(own)):08x}"
    try:
        stand_in.mkdir(mode=0o700, parents=True, exist_ok=True)
        (stand_in / FOLDER).mkdir(exist_ok=True)
        _link_all(own, stand_in)
        _write(stand_in / FOLDER / SETTINGS, _with(settings.values, LOGIN, login))
    except OSError as error:
        problem = f"cannot set Gemini CLI up in {stand_in}"
        raise SettingsError(f"{problem}: {error.strerror}: {error.filename}") from None
    return stand_in


def _link_all(own: Path, stand_in: Path) -> None:
    for name in _SHARED_FOLDERS:
        (own / FOLDER / name).mkdir(parents=True, exist_ok=True)
    folder = stand_in / FOLDER
    for link in (*stand_in.iterdir(), *folder.iterdir()):
        if not link.exists() and link.name != _MEMORY:  # its file has been deleted
            link.unlink(missing_ok=True)
    for name in {*os.listdir(own / FOLDER), _MEMORY} - {SETTINGS}:
        if not name.endswith(_PASSING):
            _link(folder / name, own / FOLDER / name)
    for name in _BESIDE_FOLDER:
        if (own / name).exists():
            _link(stand_in / name, own / name)


def _link(link: Path, target: Path) -> None:
    """The person's own file wins over one that an earlier run has made in its place."""
    if link.is_symlink():
        return
    with suppress(FileExistsError, FileNotFoundError):  # another run was quicker
        if link.is_dir():
            link.rename(link.with_name(f"{link.name}.{os.getpid()}.old"))
        elif link.exists():
            link.replace(link.with_name(f"{link.name}.old"))
        link.symlink_to(target)


def _with(values: object, names: tuple[str, ...], value: str) -> object:
    if not names:
        return value
    given = values if isinstance(values, dict) else {}
    return given | {names[0]: _with(given.get(names[0]), names[1:], value)}


def _write(path: Path, values: object) -> None:
    """In one step, since another run's CLI may be reading it."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(values)))
    draft.replace(path)
