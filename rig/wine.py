"""streamkeel on Python for Windows, under Wine.

`python -m rig.wine` installs that Python, Node.js and our dependencies in `.cache/`. It
needs micromamba, and Debian's `wine`, `wine64` and `binutils` on x86-64.
"""

import os
import pty
import select
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

from packaging.requirements import Requirement

from rig.claude import CACHE
from rig.processes import PATIENCE, wait_for
from streamkeel.lab.rig import KEY

REPOSITORY = Path(__file__).parents[1]
INSTALLED = CACHE / "windows"
PYTHON = INSTALLED / "python.exe"
STREAMKEEL = ("python", "-m", "streamkeel")
PYTHON_VERSION = "3.12"
_WINE, _SERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver64"
# It would download the first two, make menu entries, and wait in its debugger.
_LEFT_OUT = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="

# Wine 8 lacks three things that Windows has: the part of WMI that Python's `platform`
# uses, a query that trio makes at start,
_SITECUSTOMIZE = """\
import sys

sys.modules["_wmi"] = None
if "streamkeel" in " ".join(sys.orig_argv):
    from trio._core import _io_windows

    ask = _io_windows._get_underlying_socket
    _io_windows._get_underlying_socket = lambda sock, which=None: ask(sock)
"""
# and where Rust's libraries get random numbers.
_RANDOM_NUMBERS = """\
LIBRARY bcryptprimitives
EXPORTS
ProcessPrng = advapi32.SystemFunction036
"""
# Wine passes our own pipes off as files, which Node.js cannot write.
_THROUGH_WINDOWS_PIPES = """\
import subprocess, sys
done = subprocess.run(sys.argv[1:], input=b"", capture_output=True)
sys.stdout.buffer.write(done.stdout)
sys.stderr.buffer.write(done.stderr)
sys.exit(done.returncode)
"""
PIPED = (PYTHON, "-c", _THROUGH_WINDOWS_PIPES)


def install():
    if not shutil.which("micromamba"):
        sys.exit("install micromamba, which fetches Python for Windows")
    conda = ["--platform", "win-64", "--override-channels", "-c", "conda-forge"]
    programs = [f"python={PYTHON_VERSION}", "nodejs=20"]
    shutil.rmtree(INSTALLED, ignore_errors=True)
    _call("micromamba", "create", "-q", "-y", "-p", INSTALLED, *conda, *programs)
    shutil.rmtree(INSTALLED / "lib", ignore_errors=True)  # Wine could take it for Lib
    site = INSTALLED / "Lib" / "site-packages"
    _call(
        *(sys.executable, "-m", "pip", "install", "-q", "--no-compile"),
        *("--platform", "win_amd64", "--python-version", PYTHON_VERSION),
        *("--only-binary", ":all:", "--target", site, *_requirements()),
    )
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    exports = INSTALLED / "bcryptprimitives.def"
    exports.write_text(_RANDOM_NUMBERS)
    library = exports.with_suffix(".dll")
    _call("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports)


def _requirements():
    """pip would judge their markers for this system."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    yield "cffi"  # trio's, on Windows
    for line in [*project["dependencies"], *project["optional-dependencies"]["vertex"]]:
        wanted = Requirement(line)
        if not wanted.marker or wanted.marker.evaluate({"sys_platform": "win32"}):
            yield line.partition(";")[0]


def _call(*command):
    subprocess.run(command, check=True)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Windows:
    """A Wine prefix, as one user who works in `folder` sees it."""

    def __init__(self, prefix, folder):
        self.prefix = prefix
        self.folder = folder

    @property
    def profile(self):
        [own] = (p for p in self.prefix.glob("drive_c/users/*") if p.name != "Public")
        return own

    def options(self, env=None, path=()):
        """For `subprocess`. `path` holds further folders for PATH."""
        folders = [*path, INSTALLED, INSTALLED / "Library" / "bin"]
        own = {
            "HOME": str(self.prefix.parent),
            "LANG": "C.UTF-8",
            "PYTHONPATH": windows_path(REPOSITORY / "src"),
            "WINEPREFIX": str(self.prefix),
            "WINEPATH": ";".join(map(windows_path, folders)),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": _LEFT_OUT,
            "UPSTREAM_KEY": KEY,
        }
        return {"cwd": self.folder, "env": own | (env or {})}

    def run(self, *command, env=None, path=(), input=b""):
        """To its end. What it printed stays bytes."""
        return subprocess.run(
            [_WINE, *command],
            input=input,
            capture_output=True,
            timeout=2 * PATIENCE,
            **self.options(env, path),
        )

    @contextmanager
    def started(self, *command, env=None, wrapper=(), **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = pipes | streams | self.options(env)
        with subprocess.Popen([*wrapper, _WINE, *command], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def console(self, *command, env=None):
        """Wine makes a Windows console of a terminal."""
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        try:
            own = (shutil.which("setsid"), "--ctty")  # so that it gets Ctrl-C
            with self.started(*command, env=env, wrapper=own, **streams) as process:
                yield Console(process, ours)
        finally:
            os.close(ours)
            os.close(theirs)


class Console:
    """The screen and the keyboard of a program."""

    def __init__(self, process, terminal):
        self.process = process
        self._terminal = terminal
        self._shown = b""

    @property
    def screen(self):
        while select.select([self._terminal], [], [], 0)[0]:
            self._shown += os.read(self._terminal, 65_536)
        return self._shown.decode(errors="replace")

    def wait_for(self, word):
        try:
            wait_for(lambda: word in self.screen, repr(word))
        except AssertionError as error:
            raise AssertionError(f"{error} in {self.screen!r}") from None

    def press(self, keys):
        os.write(self._terminal, keys.encode())

    def status(self):
        wait_for(lambda: (self.screen, self.process.poll())[1] is not None, "its end")
        return self.process.returncode


@contextmanager
def booted(scratch):
    """A new prefix. All that runs in it ends with the block."""
    if not PYTHON.exists():
        raise FileNotFoundError(
            "Python for Windows is missing; run: python -m rig.wine"
        )
    prefix = scratch / "prefix"
    prefix.mkdir()
    # Or Wine's own services would start later, and keep a test's pipes open.
    nowhere = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    options = nowhere | Windows(prefix, scratch).options()
    subprocess.run([_SERVER, "--persistent"], check=True, **options)
    try:
        subprocess.run([_WINE, "winecfg", "-v", "win10"], check=True, **options)
        yield prefix
    finally:
        subprocess.run([_SERVER, "--kill"], **options)
        subprocess.run([_SERVER, "--wait"], **options)
        shutil.rmtree(prefix)  # 700 MB


if __name__ == "__main__":
    install()
