"""Where the ledger's file is."""

import os
from pathlib import Path

from streamkeel.config import paths
from streamkeel.config.settings import NO_HOME

_NAME = "ledger.db"


def ledger_path() -> Path | None:
    """None for a user who has neither a home nor a state folder from systemd."""
    for named in os.environ.get("STATE_DIRECTORY", "").split(":"):
        # A shell that runs inside some other service inherits that one's folder.
        if Path(named).name == "streamkeel":
            return Path(named, _NAME)
    folder = paths.state_folder()
    if folder is None or folder.is_relative_to(NO_HOME):
        return None
    return folder.absolute() / _NAME
