"""What the agy launcher costs: a stand-in is timed with it and without, in turns."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import agy_scripts as scripts

LAUNCHER = Path(sys.executable).with_name("streamkeel-agy")
UPDATES = 20_000


def prepare(home, steps, binary_mb):
    """A conversation of 1 kB steps, in which one in a hundred is an error."""
    filler = (
        scripts.row(index, "tool" if index % 100 else "error_message", f"{index:1000}")
        for index in range(scripts.START, steps)
    )
    actions = [*scripts.history(), *filler]
    scripts.act_out(scripts.database_path(home), actions)
    # The shell never reads past `exec`, so only hashing the file meets the padding.
    program = scripts.install(home / "stand_in")
    binary = scripts.install(
        home / "bin/agy", f'#!/bin/sh\nexec "{program}" "$@"\n' + "#\n" * 4096
    )
    os.truncate(binary, binary_mb * 10**6)
    return binary


def time_session(command, home, steps, expected_status):
    """Seconds for each stage of one resumed session."""
    env = {
        "HOME": str(home),
        "PATH": str(home / "bin"),
        "PYTHONPYCACHEPREFIX": str(home / "bytecode"),
    }
    first, *middle, ending = scripts.healthy_turn(steps)
    burst = [scripts.update(steps + 1, "agent_response", state="ACTIVE")] * UPDATES
    started = time.perf_counter()
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [command, *scripts.STREAM_ARGS], stdin=pipe, stdout=pipe, env=env
    ) as agy:

        def exchange(actions):
            prompt = scripts.prompt(actions)
            sent = time.perf_counter()
            agy.stdin.write(prompt)
            agy.stdin.flush()
            lines = [agy.stdout.readline() for kind, *_ in actions if kind == "event"]
            return time.perf_counter() - sent, lines[-1]

        agy.stdout.readline()
        times = {"start, to init": time.perf_counter() - started}
        times["a turn's first steps"], _ = exchange([first, *middle])
        time.sleep(1)  # the model thinks
        times["one update"], _ = exchange(burst[:1])
        times[f"{UPDATES:,} updates"], _ = exchange(burst)
        exchange([scripts.update(steps + 1, "agent_response")])  # done again
        times["the result"], line = exchange([ending])
    if expected_status not in line:
        raise SystemExit(f"expected {expected_status}, got {line}")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000, help="rows of history")
    parser.add_argument(
        "--binary-mb", type=int, default=200, help="size of the binary to hash"
    )
    parser.add_argument("--runs", type=int, default=11)
    options = parser.parse_args()
    steps = max(options.steps, scripts.START)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        binary = prepare(home, steps, max(options.binary_mb, 1))
        pairs = [
            (
                time_session(binary, home, steps, b'"ERROR"'),
                time_session(LAUNCHER, home, steps, b'"SUCCESS"'),
            )
            for _ in range(options.runs + 1)
        ][1:]  # the first fills the bytecode and page caches
    print(f"{'ms':22}{'alone':>9}{'launched':>9}{'added':>9}{'at worst':>9}")
    for stage in pairs[0][0]:
        alone, launched = (
            [pair[side][stage] * 1000 for pair in pairs] for side in (0, 1)
        )
        added = [b - a for a, b in zip(alone, launched, strict=True)]
        figures = [*map(statistics.median, (alone, launched, added)), max(added)]
        print(f"{stage:22}" + "".join(f"{figure:9.1f}" for figure in figures))


if __name__ == "__main__":
    main()
