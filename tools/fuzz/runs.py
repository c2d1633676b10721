"""One target's run, in a process of its own."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from .seeds import ROOT


class Run(NamedTuple):
    """What came of it."""

    target: str
    inputs: int | None  # None if the process died
    findings: list[Path]
    log: Path

    @property
    def complaints(self) -> list[str]:
        lines = [
            f"FAILED: python -m tools.fuzz {self.target} --input {file}"
            for file in self.findings
        ]
        if self.inputs is None:
            lines.append(f"FAILED: {self.target} ended early; see {self.log}")
        return lines

    @property
    def row(self) -> list[str]:
        inputs = "ended early" if self.inputs is None else f"{self.inputs:,}"
        return [f"`{self.target}`", inputs, str(len(self.findings))]


def fuzz(target: str, seconds: float, folder: Path) -> Run:
    """It goes on from the corpus in `folder`, and tries the old findings again."""
    corpus, findings, log = folder / "corpus", folder / "findings", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(exist_ok=True)
    for file in findings.iterdir():
        file.replace(corpus / file.name)
    worker = [sys.executable, "-m", f"{__package__}.worker"]
    with log.open("wb") as errors:
        ended = subprocess.run(
            [*worker, target, str(seconds), str(folder)],
            cwd=ROOT,
            env={},
            stdout=subprocess.PIPE,
            stderr=errors,
        )
    inputs = None if ended.returncode else int(ended.stdout)
    return Run(target, inputs, sorted(findings.iterdir()), log)
