"""The signals that this system has, by what they ask of us."""

import signal
import sys

BROKEN_PIPE_STATUS = 141  # as a shell reports a death by SIGPIPE

STOP: tuple[int, ...]
RELOAD: tuple[int, ...]
UPGRADE: tuple[int, ...]
if sys.platform == "win32":
    STOP = (signal.SIGINT, signal.SIGBREAK)  # Ctrl-C and Ctrl-Break
    RELOAD = ()
    UPGRADE = ()
else:
    STOP = (signal.SIGINT, signal.SIGTERM)
    RELOAD = (signal.SIGHUP,)
    UPGRADE = (signal.SIGUSR2,)
