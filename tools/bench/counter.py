"""streamkeel's command line, which counts what happens between two SIGUSR1s.

It counts bytecodes by function, or with COUNT=bytes the memory that each line has
allocated and that is still in use.
"""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

from streamkeel.cli import main

COUNTS = "counts.json"
_bytecodes: Counter = Counter()  # by code object


def _trace(frame, event, _):
    frame.f_trace_opcodes = True
    if event == "opcode":
        _bytecodes[frame.f_code] += 1
    return _trace


def _toggle_bytecodes(*_):
    if not sys.gettrace():
        return sys.settrace(_trace)
    sys.settrace(None)
    _save([(code.co_filename, count) for code, count in _bytecodes.items()])
    _bytecodes.clear()


def _toggle_bytes(*_):
    import tracemalloc

    if not tracemalloc.is_tracing():
        return tracemalloc.start()
    lines = tracemalloc.take_snapshot().statistics("lineno")
    tracemalloc.stop()
    _save([(line.traceback[0].filename, line.size) for line in lines])


def _save(counts: list[tuple[str, int]]) -> None:
    """A file and a count for each function or line."""
    Path("counts.new").write_text(json.dumps(counts))
    Path("counts.new").rename(COUNTS)


if __name__ == "__main__":
    counts_bytes = os.environ.get("COUNT") == "bytes"
    signal.signal(signal.SIGUSR1, _toggle_bytes if counts_bytes else _toggle_bytecodes)
    sys.exit(main())
