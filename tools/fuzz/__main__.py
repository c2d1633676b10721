import argparse
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from .seeds import ROOT
from .targets import TARGETS


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.fuzz", description="Fuzz the parsers, in turn."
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
    passed = [
        _fuzz(name, given.seconds, given.folder.resolve() / name)
        for name in given.targets or TARGETS
    ]
    return not all(passed)


def _fuzz(name: str, seconds: float, folder: Path) -> bool:
    """The corpus stays in `folder`, so the next run goes on from it."""
    shutil.rmtree(folder / "findings", ignore_errors=True)
    for part in ("corpus", "findings"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    command = [
        sys.executable,
        "-m",
        f"{__package__}.worker",
        name,
        str(seconds),
        str(folder),
    ]
    with (folder / "log").open("wb") as log:
        status = subprocess.run(command, cwd=ROOT, env={}, stderr=log).returncode
    findings = sorted((folder / "findings").iterdir())
    for file in findings:
        print(
            f"FAILED: python -m tools.fuzz {name} --input {file}",
            flush=True,
        )
    if status:
        print(
            f"FAILED: {name} ended with status {status}; see {folder / 'log'}",
            flush=True,
        )
    return not (status or findings)


sys.exit(main())
