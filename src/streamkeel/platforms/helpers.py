"""Starting a Python process of our own, which gets no key."""

import os
import subprocess
import sys
from typing import TypedDict

# Without SYSTEMROOT, Windows gives a process no random numbers and no sockets.
_PASSED_ON = ("PYTHON", "HOME", "LD_LIBRARY_PATH", "SYSTEMROOT", "USERPROFILE")


class HelperOptions(TypedDict):
    env: dict[str, str]
    creationflags: int


def helper_options() -> HelperOptions:
    """For `subprocess`. On Windows, the agent's Ctrl-C must not reach it."""
    env = {name: os.environ[name] for name in os.environ if name.startswith(_PASSED_ON)}
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        env["PATH"] = os.environ.get("PATH", "")  # where conda's Python finds its DLLs
    return {"env": env, "creationflags": flags}
