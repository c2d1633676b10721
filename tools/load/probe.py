"""streamkeel's command line, which on SIGUSR1 writes down what /proc cannot show."""

import gc
import json
import signal
import sys
from pathlib import Path

import trio

from streamkeel.cli import main

from . import blocks

READING = "reading.json"


def _count(task: trio.lowlevel.Task) -> int:
    return 1 + sum(
        _count(child)
        for nursery in task.child_nurseries
        for child in nursery.child_tasks
    )


def _write_reading(*_: object) -> None:
    gc.collect()
    reading = {
        "tasks": _count(trio.lowlevel.current_root_task()),
        "objects": blocks.in_use(),
    }
    Path("reading.new").write_text(json.dumps(reading))
    Path("reading.new").rename(READING)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _write_reading)
    sys.exit(main())
