"""streamkeel's command line, which counts bytecodes by file between two SIGUSR1s."""

import json
import signal
import sys
from collections import Counter
from pathlib import Path

from streamkeel.cli import main

COUNTS = "counts.json"
_counts: Counter[str] = Counter()


def _trace(frame, event, _):
    frame.f_trace_opcodes = True
    if event == "opcode":
        _counts[frame.f_code.co_filename] += 1
    return _trace


def _toggle(_, frame):
    if sys.gettrace():
        sys.settrace(None)
        Path("counts.new").write_text(json.dumps(_counts))
        Path("counts.new").rename(COUNTS)
        _counts.clear()
    else:
        sys.settrace(_trace)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _toggle)
    sys.exit(main())
