import argparse
import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.markdown import markdown_table

from .runs import Run, fuzz
from .seeds import ROOT
from .targets import TARGETS


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz", description="Fuzz the parsers."
    )
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help=f"{', '.join(TARGETS)}; by default all",
    )
    parser.add_argument(
        "--seconds", type=float, default=60, help="of CPU, for each target"
    )
    parser.add_argument(
        "--jobs", type=int, default=1, help="how many targets run at once"
    )
    parser.add_argument(
        "--input",
        type=Path,
        metavar="FILE",
        help="run only this input, with a traceback",
    )
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / ".cache/fuzz",
        help="for each target's corpus and findings (default: .cache/fuzz)",
    )
    given = parser.parse_args()
    if unknown := [name for name in given.targets if name not in TARGETS]:
        parser.error(
            f"there is no target {unknown[0]!r}; choose from {', '.join(TARGETS)}"
        )
    if given.input:
        if len(given.targets) != 1 or not given.input.is_file():
            parser.error("--input needs a file that exists, and one target")
        TARGETS[given.targets[0]].check(given.input.read_bytes())
        return 0
    if not importlib.util.find_spec("atheris"):
        parser.error("this needs atheris: pip install atheris")
    if given.jobs < 1:
        parser.error("--jobs must be at least 1")
    names = dict.fromkeys(given.targets or TARGETS)  # two runs cannot share a folder
    folder = given.folder.resolve()

    def run_of(name: str) -> Run:
        run = fuzz(name, given.seconds, folder / name)
        print("\n".join(run.complaints or [f"{name}: nothing found"]), flush=True)
        return run

    with ThreadPoolExecutor(given.jobs) as pool:
        runs = list(pool.map(run_of, names))
    print()
    print(markdown_table(["Target", "Inputs", "Findings"], (run.row for run in runs)))
    return any(run.complaints for run in runs)


sys.exit(main())
