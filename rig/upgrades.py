"""Upgrading a real `streamkeel serve`, and seeing which of its processes are left."""

import re
import signal
from pathlib import Path

from rig.processes import Daemon, wait_for

_OUTCOME = r"upgraded: process (\d+)|upgrade failed, so the old process goes on: (.*)"


def upgrade(gateway: Daemon) -> int:
    """The new process's pid, once the old one has stopped accepting."""
    retired = _retirements(gateway)
    pid, reason = _try(gateway)
    assert pid, reason
    wait_for(lambda: _retirements(gateway) > retired, "the old process to retire")
    return int(pid)


def failed_upgrade(gateway: Daemon) -> str:
    """The reason that the log gives."""
    pid, reason = _try(gateway)
    assert not pid, "the upgrade succeeded"
    return reason


def is_running(pid: int) -> bool:
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def _try(gateway: Daemon) -> tuple[str, str]:
    earlier = len(re.findall(_OUTCOME, gateway.log))
    gateway.process.send_signal(signal.SIGUSR2)
    return wait_for(lambda: re.findall(_OUTCOME, gateway.log)[earlier:], "an outcome")[
        0
    ]


def _retirements(gateway: Daemon) -> int:
    return len(re.findall(r"finishes its \d+ open requests", gateway.log))
