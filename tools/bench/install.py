"""Install the peers from their registries into the git-ignored cache, once.

Installers keep the caller's environment, since that is where a person's registry
settings live.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import distributions
from pathlib import Path

from rig.children import Unavailable

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "bench"
ROUTER_VERSION = "2.0.0"
LITELLM_VERSION = "1.114.3"  # later ones pin a litellm-proxy that is not to be had
INSTALL_SECONDS = 900


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Unavailable(
        f"{name} is not on PATH: install it, or leave its gateway out with --gateways"
    )


def claude_code_router() -> Path:
    """Return the script that `node` runs."""
    package = "@musistudio/claude-code-router"

    def fill(folder: Path) -> None:
        quiet = ("--ignore-scripts", "--no-audit", "--no-fund")
        _run(
            program("npm"),
            "install",
            "--prefix",
            folder,
            *quiet,
            f"{package}@{ROUTER_VERSION}",
        )

    return (
        _once(f"claude-code-router-{ROUTER_VERSION}", fill)
        / "node_modules"
        / package
        / "dist/cli.js"
    )


def litellm() -> Path:
    """Return the command of both the Python proxy and the Rust front."""

    def fill(folder: Path) -> None:
        _run(sys.executable, "-m", "venv", folder)
        release = f"litellm=={LITELLM_VERSION}"
        _pip(folder, "--no-deps", release)
        # The proxy extra pins a litellm-enterprise that is not always to be had,
        # and the proxy runs without it. So ask for the rest of that extra by name.
        [installed] = distributions(
            name="litellm", path=[str(next(folder.glob("lib/*/site-packages")))]
        )
        extra = [
            line.replace("extra == 'proxy'", "python_version >= '3'")
            for line in installed.requires
            if "extra == 'proxy'" in line and not line.startswith("litellm-enterprise")
        ]
        _pip(folder, release, *extra)

    return _once(f"litellm-{LITELLM_VERSION}", fill) / "bin/litellm"


def _once(name: str, fill: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    finished = folder / ".installed"
    if not finished.exists():
        print(f"installing {name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        finished.touch()
    return folder


def _pip(venv: Path, *arguments: str) -> None:
    _run(venv / "bin/pip", "install", "--quiet", *arguments)


def _run(*command: str | Path) -> None:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=INSTALL_SECONDS
    )
    if done.returncode:
        raise Unavailable(f"{Path(command[0]).name} failed:\n{done.stderr[-2000:]}")
