"""One target under atheris, which takes the process over.

    worker TARGET CPU_SECONDS FOLDER

A broken promise does not end the run. The shortest input for each is kept in
FOLDER/findings. At the end it prints how many inputs it tried.
"""

import os
import random
import re
import sys
import time
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["streamkeel", "h2", "hpack", "hyperframe"], exclude=["streamkeel.lab"]
):
    from .seeds import ROOT
    from .targets import TARGETS

from .mutation import words_in

LONGEST_INPUT = 8192
SLOWEST_INPUT = 10  # seconds
_FRAMING = [
    b"data: ",
    b"event: ",
    b"\r\n",
    b"\n\n",
    b"\xef\xbb\xbf",
    b"[DONE]",
    b"\\ud800",
    b"<again>",
    b"<reset>",
]


def main(name: str, seconds: float, folder: Path) -> None:
    target, shortest, runs = TARGETS[name], {}, 0
    words = words_in(
        file
        for glob in target.sources.split()
        for file in (ROOT / "src/streamkeel").glob(glob)
    )
    mutator = target.mutator(words, seeds := target.seeds())
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    tokens = [*_FRAMING, *(word.encode() for word in words if word)]
    (folder / "words").write_text(
        "".join('"\\x' + token.hex(" ").replace(" ", "\\x") + '"\n' for token in tokens)
    )
    deadline = time.process_time() + seconds

    def run(data: bytes) -> None:
        nonlocal runs
        runs += 1
        try:
            target.check(data)
        except Exception as error:
            if len(data) < shortest.get(label := _label(error), LONGEST_INPUT + 1):
                shortest[label] = len(data)
                (folder / "findings" / label).write_bytes(data)
        if time.process_time() > deadline:
            print(runs, flush=True)
            # libFuzzer can only count wall time, and takes an exception for a crash.
            os._exit(0)

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        return (mutator(data, random.Random(seed)) or atheris.Mutate(data, longest))[
            :longest
        ]

    options = [
        f"-dict={folder}/words",
        f"-max_len={LONGEST_INPUT}",
        f"-timeout={SLOWEST_INPUT}",
    ]
    options += [f"-artifact_prefix={folder}/findings/", str(folder / "corpus")]
    atheris.Setup([sys.argv[0], *options], run, custom_mutator=mutate)
    atheris.Fuzz()


def _label(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    what = (
        re.sub(r"\d\d+|frame \d", "", str(error))
        if isinstance(error, AssertionError)
        else place.lineno
    )
    return re.sub(r"\W+", "-", f"{type(error).__name__} {place.name} {what}")[:120]


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]))
