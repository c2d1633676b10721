"""A home for Gemini CLI in which only the login differs from the person's own.

No variable will do instead. The CLI forgets GEMINI_CLI_AUTH_OVERRIDE when it restarts
itself, and writes it into the person's file with any other setting.
"""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from streamkeel.clients.gemini_cli_settings import (
    FOLDER,
    LOGIN,
    SETTINGS,
    SettingsFile,
    merged,
    with_setting,
)
from streamkeel.config import paths
from streamkeel.config.settings import SettingsError, home
from streamkeel.platforms import files

_LAST_COPIED = "settings.copied.json"  # the person's settings, as the last run saw them
_SANDBOX_CACHE = ".cache"  # macOS's sandbox would not let it write through a link
_PASSING = (".lock", ".tmp")  # of a CLI that is running
# What the CLI saves in these must reach the person's own folder, even the first time.
_SHARED_FOLDERS = (
    *("tmp", "history", "policies"),
    *("extensions", "commands", "skills", "agents"),
)
_MEMORY = "GEMINI.md"


def own_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home(env)).absolute()


def home_with_login(own: Path, settings: SettingsFile, login: str) -> Path:
    """A folder of links to the person's files, with a copy of their settings."""
    state = paths.state_folder()
    if state is None:
        raise SettingsError("there is no home folder in which to set Gemini CLI up")
    stand_in = state.absolute() / f"gemini-home-{zlib.crc32(bytes(own)):08x}"
    try:
        stand_in.mkdir(mode=0o700, parents=True, exist_ok=True)
        (stand_in / FOLDER).mkdir(exist_ok=True)
        _link_gemini_folder(own / FOLDER, stand_in / FOLDER)
        # The CLI reads a `~` in any path as the stand-in.
        _mirror(own, stand_in, set(os.listdir(own)) - {FOLDER, _SANDBOX_CACHE})
        _copy_settings(settings, stand_in / FOLDER, login)
    except files.LinksNotAllowed:
        raise SettingsError(
            "Gemini CLI's saved login would keep it from this gateway, and Windows "
            f'allows no links for a second one. Set {".".join(LOGIN)} to "{login}" in '
            f"{settings.path}, or turn Developer Mode on"
        ) from None
    except OSError as error:
        problem = f"cannot set Gemini CLI up in {stand_in}"
        raise SettingsError(f"{problem}: {error.strerror}: {error.filename}") from None
    return stand_in


def _link_gemini_folder(own: Path, stand_in: Path) -> None:
    own.mkdir(parents=True, exist_ok=True)
    for name in _SHARED_FOLDERS:
        with suppress(FileExistsError, PermissionError):
            (own / name).mkdir()
    names = {name for name in os.listdir(own) if not name.endswith(_PASSING)}
    _mirror(own, stand_in, (names | {_MEMORY}) - {SETTINGS, _LAST_COPIED})


def _mirror(own: Path, stand_in: Path, names: set[str]) -> None:
    for entry in stand_in.iterdir():
        if entry.name not in names and entry.is_symlink():  # its file has been deleted
            entry.unlink(missing_ok=True)
    for name in names:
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
        files.link(link, target)


def _copy_settings(own: SettingsFile, folder: Path, login: str) -> None:
    """What the CLI has changed in the copy stays, unless the person changes it too.

    The files are read in one order and saved in the other, so that a run which starts
    at the same moment never takes an old value for a change.
    """
    last_copied = SettingsFile(folder / _LAST_COPIED)
    copy = SettingsFile(folder / SETTINGS)
    values = own.values
    if last_copied.path.exists() and copy.values:
        values = merged(last_copied.values, own.values, copy.values)
    copy.save(with_setting(values, LOGIN, login))
    last_copied.save(own.values)
