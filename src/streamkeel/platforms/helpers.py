"""Starting a Python process of our own, which gets no key."""

import os
import subprocess
import sys
from typing import Any

# Without SYSTEMROOT, Windows gives a process no random numbers and no sockets.
# Under APPDATA, its Python finds what `pip install --user` has installed.
_PASSED_ON = (
    *("PYTHON", "HOME", "LD_LIBRARY_PATH"),
    *("SYSTEMROOT", "USERPROFILE", "APPDATA"),
)


def helper_options() -> dict[str, Any]:
    """For `subprocess`. On Windows, the agent's Ctrl-C must not reach it."""
    env = {name: os.environ[name] for name in os.environ if name.startswith(_PASSED_ON)}
    options: dict[str, Any] = {"env": env}
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        env["PATH"] = os.environ.get("PATH", "")  # where conda's Python finds its DLLs
    return options
