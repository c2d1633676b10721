"""An installed unit, as its administrator and its clients see it inside the guest."""

import json
import pwd
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PREFIX = "guest: "  # marks our lines on the console
PASSED = "all checks passed"
PATIENCE_SECONDS = 180
QUESTION = {
    "model": "any",
    "max_tokens": 1000,
    "messages": [{"role": "user", "content": "Hello"}],
}


@dataclass
class Unit:
    scope: str  # "system" or "user"
    owner: str
    folder: Path  # of the settings and the keys
    home: Path  # what ~ means to the gateway
    key: str | None
    file: Path  # the service's
    ledger: Path

    @property
    def config(self) -> Path:
        return self.folder / "config.toml"

    def systemctl(self, *arguments: str, check: bool = True) -> str:
        scope = f"--{self.scope}"
        return run("systemctl", scope, *arguments, user=self.owner, check=check)

    def show(self, name: str) -> str:
        return self.systemctl("show", "--value", "-p", name, "streamkeel").strip()

    def errors(self) -> str:
        return run("journalctl", "--quiet", "-p", "err", "-t", "streamkeel")

    def log(self) -> str:
        return run("journalctl", "--quiet", "-o", "cat", "-t", "streamkeel")

    def upgrade(self) -> None:
        self.systemctl("kill", "--kill-whom=main", "-s", "USR2", "streamkeel")

    def ask(self) -> int:
        """The status of a request from a rightful client."""
        return ask(self.owner, self.key)[0]


def ask(user: str, key: str | None = None, path: str = "") -> tuple[int, str]:
    """The status, which is 0 if there is no answer, and the body."""
    command = ["curl", "-s", "-m", str(PATIENCE_SECONDS), "-w", "%{http_code}"]
    if key:
        command += ["-H", f"x-api-key: {key}"]
    if not path:
        path = "/v1/messages"
        command += ["--json", json.dumps(QUESTION)]
    output = run(*command, f"http://127.0.0.1:8787{path}", user=user, check=False)
    return int(output[-3:]), output[:-3]


def run(*command: str, user: str = "root", check: bool = True) -> str:
    account = pwd.getpwnam(user)
    done = subprocess.run(
        command,
        user=account.pw_uid,
        group=account.pw_gid,
        env={
            "PATH": "/usr/sbin:/usr/bin",
            "HOME": account.pw_dir,
            "XDG_RUNTIME_DIR": f"/run/user/{account.pw_uid}",
        },
        cwd="/checkout",
        capture_output=True,
        text=True,
    )
    if check and done.returncode:
        raise AssertionError(f"{' '.join(command)}: {done.stdout}{done.stderr}")
    return done.stdout


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.5)
