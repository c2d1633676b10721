"""The guest's disk: a minimal Debian 12, with this checkout installed in it."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]
CACHE = REPOSITORY / ".cache" / "systemd-guest"
# Without libnss-systemd, so that a DynamicUser has no name and no home.
PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,"
    "python3-venv,curl,linux-image-cloud-amd64"
)
CHECKS_UNIT = """\
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
ExecStart=/usr/bin/python3 -u /checkout/checks.py
StandardOutput=tty
TTYPath=/dev/ttyS0

[Install]
WantedBy=multi-user.target
"""


class Guest(NamedTuple):
    kernel: Path
    initrd: Path
    disk: Path


def build(scratch: Path) -> Guest:
    root, disk = scratch / "root", scratch / "disk.img"
    _run("cp", "-a", _debian(), root)
    print("installing streamkeel in the guest", flush=True)
    _install_streamkeel(root)
    _install_checks(root)
    _run("mke2fs", "-q", "-t", "ext4", "-d", root, disk, "2G")
    [kernel] = root.glob("boot/vmlinuz-*")
    [initrd] = root.glob("boot/initrd.img-*")
    return Guest(kernel, initrd, disk)


def _debian() -> Path:
    base, unfinished = CACHE / "base", CACHE / "base.part"
    if not base.exists():
        print(f"fetching Debian into {base}", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        _run("rm", "-rf", "--one-file-system", unfinished)
        options = ("--variant=minbase", f"--include={PACKAGES}")
        _run("debootstrap", *options, "bookworm", unfinished)
        unfinished.rename(base)
    return base


def _install_streamkeel(root: Path) -> None:
    """In a chroot, since pip takes minutes under emulation."""
    wheels = root / "wheels"
    pip = (sys.executable, "-m", "pip")
    _run(*pip, "wheel", "--no-deps", "--wheel-dir", wheels, REPOSITORY)
    [ours] = wheels.iterdir()
    for_guest = ("--python-version", "3.11", "--only-binary", ":all:")
    _run(*pip, "download", *for_guest, "--dest", wheels, ours)
    _run_in(root, "python3", "-m", "venv", "/opt/streamkeel")
    offline = ("--no-index", "--find-links", "/wheels")
    _run_in(root, "/opt/streamkeel/bin/pip", "install", *offline, "streamkeel")


def _install_checks(root: Path) -> None:
    checkout = root / "checkout"
    shutil.copytree(REPOSITORY / "deploy", checkout / "deploy")
    shutil.copy(REPOSITORY / "fixtures/streams/gemini/thinking_text.sse", checkout)
    for name in ("checks.py", "held.py", "unit.py"):
        shutil.copy(Path(__file__).with_name(name), checkout)
    (root / "etc/systemd/system/checks.service").write_text(CHECKS_UNIT)
    _run_in(root, "systemctl", "--quiet", "enable", "checks")
    _run_in(root, "systemctl", "--quiet", "mask", "serial-getty@ttyS0")
    for user in ("alice", "bob"):
        _run_in(root, "useradd", "--create-home", user)


def _run_in(root: Path, *command: str) -> None:
    _run("chroot", root, "env", "-i", "PATH=/usr/sbin:/usr/bin", *command)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
