"""Start both units under a real systemd, in a qemu guest, and put them to the test."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import image
from .unit import PASSED, PREFIX

PROGRAMS = ("debootstrap", "mke2fs", "qemu-system-x86_64")
PATIENCE_SECONDS = 2400


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.systemd_guest",
        description=__doc__,
    )
    parser.parse_args()
    if os.geteuid() != 0:
        parser.error("run it as root, which debootstrap and chroot need")
    if not all(map(shutil.which, PROGRAMS)):
        parser.error("install debootstrap, e2fsprogs and qemu-system-x86 first")
    with tempfile.TemporaryDirectory(prefix="streamkeel-guest-") as scratch:
        guest = image.build(Path(scratch))
        passed = _boot(guest, image.CACHE / "console.log")
    return 0 if passed else 1


def _boot(guest: image.Guest, log: Path) -> bool:
    """qemu exits with 0 whatever happened, so the verdict is a line on the console."""
    command = [
        *("timeout", "--foreground", str(PATIENCE_SECONDS), "qemu-system-x86_64"),
        *("-m", "1024", "-nic", "none", "-nographic", "-no-reboot"),
        *("-kernel", str(guest.kernel), "-initrd", str(guest.initrd)),
        *("-drive", f"file={guest.disk},format=raw,if=virtio,cache=unsafe"),
        *("-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1"),
    ]
    reports = []
    qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    with qemu, log.open("wb", buffering=0) as console:
        for line in qemu.stdout:
            console.write(line)
            _, ours, report = line.decode(errors="replace").rstrip().partition(PREFIX)
            if ours:
                print(report, flush=True)
                reports.append(report)
    if PASSED not in reports:
        print(f"FAILED; the guest's console, with its journal, is in {log}")
    return PASSED in reports


if __name__ == "__main__":
    sys.exit(main())
