"""Where a system keeps a user's files, and an administrator's."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from platformdirs.api import PlatformDirsABC

# The last two are for help texts.
if sys.platform == "win32":
    _HOME = "USERPROFILE"  # Git's shell sets HOME, which the agents ignore
    USUAL_CONFIG = Path("~/AppData/Roaming/streamkeel")
    USUAL_STATE = Path("~/AppData/Local/streamkeel")
else:
    _HOME = "HOME"
    USUAL_CONFIG = Path("~/.config/streamkeel")
    USUAL_STATE = Path("~/.local/state/streamkeel")


def home_folder(env: Mapping[str, str]) -> Path | None:
    """None for a user who has none, such as a service's."""
    try:
        return Path(env.get(_HOME) or Path.home())
    except RuntimeError:
        return None


def config_folder(name: str) -> Path | None:
    return _folder(name, "XDG_CONFIG_HOME", ".config", is_config=True)


def state_folder(name: str) -> Path | None:
    return _folder(name, "XDG_STATE_HOME", ".local/state", is_config=False)


def _folder(
    name: str, variable: str, under_home: str, *, is_config: bool
) -> Path | None:
    """platformdirs ignores a relative path, in HOME too, and on Windows XDG's names."""
    if named := os.environ.get(variable):
        return Path(named, name)
    home = os.environ.get(_HOME)
    if home and not os.path.isabs(home):
        return Path(home, under_home, name)
    try:
        if is_config:
            return _layout(name, roams=True).user_config_path
        return _layout(name, roams=False).user_state_path
    except RuntimeError:
        return None


def _layout(name: str, *, roams: bool) -> "PlatformDirsABC":
    """macOS has XDG's, as most tools for its terminal do."""
    # Not at the top, as agy's start would wait for it even with --config.
    if sys.platform == "win32":
        from platformdirs.windows import Windows as Layout
    else:
        from platformdirs.unix import Unix as Layout
    return Layout(name, appauthor=False, roaming=roams)


def managed_folder(name: str, *, on_macos: str | None = None) -> Path:
    """Where an administrator puts a program's settings for all users."""
    if sys.platform == "win32":
        return Path(os.environ.get("PROGRAMDATA") or "C:/ProgramData", name)
    elif sys.platform == "darwin":
        return Path("/Library/Application Support", on_macos or name)
    else:
        return Path("/etc", name)
