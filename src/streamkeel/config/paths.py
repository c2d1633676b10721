"""Where our own files are."""

from pathlib import Path

from streamkeel.platforms import folders

_APPLICATION = "streamkeel"


def config_folder() -> Path | None:
    """None for a user who has no home, such as a service's."""
    return folders.config_folder(_APPLICATION)


def state_folder() -> Path | None:
    """None for a user who has no home, such as a service's."""
    return folders.state_folder(_APPLICATION)
