"""The guest's program: it installs and tries each unit, by docs/operating.md."""

import json
import os
import re
import signal
import subprocess
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from held import held_upstream
from unit import PASSED, PATIENCE_SECONDS, PREFIX, Unit, ask, run, wait_for

STREAMKEEL = "/opt/streamkeel/bin/streamkeel"
SERVICE = "streamkeel.service"
WATCHDOG_SECONDS = 15  # the one change to the units, which wait 60 s
RECORDINGS = ".local/state/streamkeel/recordings"
MORE_SETTINGS = f"""
base_url = "http://127.0.0.1:9000"
[recording]
directory = "~/{RECORDINGS}"
keep = "all"
"""
INSTALL_SYSTEM = """
install -D -m 644 deploy/systemd/system-config.toml /etc/streamkeel/config.toml
install -m 600 upstream-key /etc/streamkeel/api-key
(umask 077 && python3 -c 'import secrets; print(secrets.token_hex())' \
    > /etc/streamkeel/client-key)
install -m 644 deploy/systemd/system/* /etc/systemd/system/
"""
INSTALL_USER = f"""
mkdir -p ~/.local/bin && ln -s {STREAMKEEL} ~/.local/bin/
install -D -m 644 deploy/systemd/config.toml ~/.config/streamkeel/config.toml
install -m 600 upstream-key ~/.config/streamkeel/api-key
install -D -m 644 -t ~/.config/systemd/user/ deploy/systemd/user/*
"""


def install_system() -> Unit:
    run("sh", "-ec", INSTALL_SYSTEM)
    folder = Path("/etc/streamkeel")
    key = (folder / "client-key").read_text().strip()
    home, file = Path("/var/lib/streamkeel"), Path("/etc/systemd/system", SERVICE)
    return Unit("system", "root", folder, home, key, file, home / "ledger.db")


def install_user() -> Unit:
    """Nobody ever logs in, so only lingering runs this user's services."""
    run("sh", "-ec", INSTALL_USER, user="alice")
    run("loginctl", "enable-linger", "alice")
    home = Path("/home/alice")
    folder, file = home / ".config/streamkeel", home / ".config/systemd/user" / SERVICE
    ledger = home / ".local/state/streamkeel/ledger.db"
    unit = Unit("user", "alice", folder, home, None, file, ledger)

    def manager_is_running() -> bool:
        return unit.systemctl("is-system-running", check=False) == "running\n"

    wait_for(manager_is_running, "the user's manager")
    return unit


def start(unit: Unit) -> None:
    unit.config.write_text(unit.config.read_text() + MORE_SETTINGS)
    override = Path(f"/etc/systemd/{unit.scope}/streamkeel.service.d/watchdog.conf")
    override.parent.mkdir()
    override.write_text(f"[Service]\nWatchdogSec={WATCHDOG_SECONDS}\n")
    unit.systemctl("daemon-reload")
    unit.systemctl("enable", "--now", "streamkeel")
    assert unit.show("StatusText") == "serving"


def request(unit: Unit) -> None:
    status, body = ask(unit.owner, unit.key)
    assert status == 200 and '"stop_reason":"end_turn"' in body, (status, body)


def other_users(unit: Unit) -> None:
    refusal = 401 if unit.key else 403
    assert ask("bob")[0] == refusal
    assert ask("root")[0] == refusal
    assert ask("bob", path="/healthz")[0] == 200
    if unit.key:
        assert ask("bob", unit.key)[0] == 200


def recording(unit: Unit) -> None:
    wait_for(lambda: list((unit.home / RECORDINGS).glob("*.jsonl")), "a recording")


def ledger(unit: Unit) -> None:
    """`usage` runs as root, and must not spoil the file for the gateway."""
    wait_for(lambda: _attempts_in_ledger(unit), "an entry")
    before = _attempts_in_ledger(unit)
    request(unit)
    wait_for(lambda: _attempts_in_ledger(unit) > before, "another entry")
    assert "ledger" not in unit.log()


def _attempts_in_ledger(unit: Unit) -> int:
    if not unit.ledger.exists():
        return 0
    report = run(STREAMKEEL, "usage", "--json", "--file", str(unit.ledger))
    return json.loads(report)["total"]["attempts"]


def reload(unit: Unit) -> None:
    pid = unit.show("MainPID")
    with _settings(unit, '[[routes]]\nmatch = "other"\ntargets = ["google"]\n'):
        unit.systemctl("reload", "streamkeel")
        wait_for(lambda: unit.ask() == 404, "the new route")
    unit.systemctl("reload", "streamkeel")
    wait_for(lambda: unit.ask() == 200, "the old route")
    assert unit.show("MainPID") == pid


def bad_file_on_reload(unit: Unit) -> None:
    slip = f"{unit.scope}_slip_on_reload"
    with _settings(unit, f"{slip} = 1\n"):
        unit.systemctl("reload", "streamkeel")
        wait_for(lambda: "reload failed" in unit.show("StatusText"), "the status")
        wait_for(lambda: slip in unit.errors(), "the reason in the journal")
        assert unit.ask() == 200


def bad_file_on_start(unit: Unit) -> None:
    slip = f"{unit.scope}_slip_on_start"
    unit.systemctl("stop", "streamkeel.service")
    with _settings(unit, f"{slip} = 1\n"):
        assert unit.ask() == 503
        wait_for(lambda: unit.show("ActiveState") == "failed", "the failure")
        time.sleep(10)  # in which a loop would start it again
        assert unit.errors().count(slip) == 1
        assert unit.show("ActiveState") == "failed"
    assert unit.ask() == 200  # the mended file is enough


def missing_key_file(unit: Unit) -> None:
    key_file = unit.folder / "api-key"
    seen = len(unit.errors())
    hidden = key_file.rename(key_file.with_name("hidden"))
    try:
        unit.systemctl("restart", "streamkeel", check=False)
        wait_for(lambda: "api-key is empty" in unit.errors()[seen:], "the reason")
        assert "LoadCredential=" in unit.errors()[seen:]
    finally:
        hidden.rename(key_file)
    assert unit.ask() == 200


def no_client_key(unit: Unit) -> None:
    settings = unit.config.read_text()
    unit.config.write_text(settings.replace("client_key_file", "# client_key_file"))
    try:
        unit.systemctl("restart", "streamkeel", check=False)
        wait_for(lambda: "needs a client key" in unit.errors(), "the reason")
    finally:
        unit.config.write_text(settings)
    assert unit.ask() == 200


def too_many_starts(unit: Unit) -> None:
    unit.systemctl("stop", "streamkeel.service")
    with _settings(unit, "slip = 1\n"):
        wait_for(lambda: unit.ask() == 0, "systemd to give up")
    unit.systemctl("reset-failed", "streamkeel.*")
    unit.systemctl("start", "streamkeel")
    assert unit.ask() == 200


def restart(unit: Unit) -> None:
    pid = unit.show("MainPID")
    statuses = []
    with ThreadPoolExecutor() as pool:
        restarting = pool.submit(unit.systemctl, "restart", "streamkeel")
        while not restarting.done():
            statuses.append(unit.ask())
        restarting.result()
    assert set(statuses) == {200}, statuses
    assert unit.show("MainPID") not in (pid, "0")


def watchdog(unit: Unit) -> None:
    pid = unit.show("MainPID")
    time.sleep(WATCHDOG_SECONDS + 2)
    assert unit.show("MainPID") == pid, "a healthy gateway was killed"
    os.kill(int(pid), signal.SIGSTOP)
    assert unit.ask() == 200
    assert unit.show("MainPID") != pid


def upgrade(unit: Unit) -> None:
    """The reply outlasts its drain, two upgrades and the watchdog's period."""
    pid = unit.show("MainPID")
    with _open_reply(unit):
        _upgrade_under_requests(unit)
        _upgrade_under_requests(unit)
        time.sleep(WATCHDOG_SECONDS + 2)
    assert (unit.show("MainPID"), unit.show("ActiveState")) == (pid, "active")


def failed_upgrade(unit: Unit) -> None:
    slip = f"{unit.scope}_slip_on_upgrade"
    with _settings(unit, f"{slip} = 1\n"):
        unit.upgrade()
        wait_for(lambda: "upgrade failed" in unit.show("StatusText"), "the status")
        wait_for(lambda: slip in unit.errors(), "the reason in the journal")
        assert unit.ask() == 200


def reload_after_upgrade(unit: Unit) -> None:
    reload(unit)


def restart_after_upgrade(unit: Unit) -> None:
    """systemd signals every process, and that must not count as two signals."""
    with ThreadPoolExecutor() as pool:
        with _open_reply(unit, drain=PATIENCE_SECONDS):
            _upgrade_under_requests(unit)
            restarting = pool.submit(unit.systemctl, "restart", "streamkeel")
            wait_for(lambda: unit.show("ActiveState") == "deactivating", "the stop")
            time.sleep(3)
        restarting.result()
    request(unit)


def watchdog_after_upgrade(unit: Unit) -> None:
    _replaces_worker(unit, signal.SIGSTOP)


def crash_after_upgrade(unit: Unit) -> None:
    _replaces_worker(unit, signal.SIGKILL)


def upgrade_without_socket_unit(unit: Unit) -> None:
    unit.systemctl("disable", "--now", "streamkeel.socket", SERVICE)
    run("sed", "-i", "/^Requires=/d; /^Also=/d", str(unit.file))
    unit.file.with_suffix(".socket").unlink()
    unit.systemctl("daemon-reload")
    unit.systemctl("start", "streamkeel")
    with _open_reply(unit):
        _upgrade_under_requests(unit)
    unit.systemctl("stop", "streamkeel")
    assert (unit.show("Result"), unit.ask()) == ("success", 0)


def _replaces_worker(unit: Unit, number: int) -> None:
    pid = unit.show("MainPID")
    os.kill(_upgrade_under_requests(unit), number)
    wait_for(lambda: unit.show("MainPID") not in (pid, "0"), "a new start")
    request(unit)


def _upgrade_under_requests(unit: Unit) -> int:
    """The new process's pid."""

    def workers() -> list[str]:
        return re.findall(r"upgraded: process (\d+)", unit.log())

    def is_done() -> bool:
        assert ask(unit.owner, path="/healthz")[0] == 200
        return len(workers()) > before

    before = len(workers())
    unit.upgrade()
    wait_for(is_done, "the upgrade")
    request(unit)
    return int(workers()[-1])


@contextmanager
def _open_reply(unit: Unit, drain: int = 0) -> Iterator[None]:
    """It must end whole. Only a process that starts meanwhile has another upstream."""
    settings, reloads = unit.config.read_text(), unit.log().count("reloaded")
    with held_upstream() as held, ThreadPoolExecutor() as pool:
        changed = settings.replace(":9000", f":{held.server_port}")
        unit.config.write_text(f"{changed}[timeouts]\ndrain = {drain}\n")
        unit.systemctl("reload", "streamkeel")
        wait_for(lambda: unit.log().count("reloaded") > reloads, "the reload")
        unit.config.write_text(settings)
        reply = pool.submit(request, unit)
        try:
            wait_for(held.began.is_set, "the reply to begin")
            yield
            assert not reply.done()
        finally:
            held.may_end.set()
        reply.result()


@contextmanager
def _settings(unit: Unit, addition: str) -> Iterator[None]:
    settings = unit.config.read_text()
    unit.config.write_text(settings + addition)
    try:
        yield
    finally:
        unit.config.write_text(settings)


def passes(unit: Unit) -> bool:
    checks = [start, request, other_users, recording, ledger, reload]
    checks += [upgrade, failed_upgrade, reload_after_upgrade, restart_after_upgrade]
    checks += [watchdog_after_upgrade, crash_after_upgrade]
    checks += [bad_file_on_reload, bad_file_on_start, missing_key_file]
    checks += [too_many_starts, restart, watchdog]
    if unit.key:
        checks.append(no_client_key)
    checks.append(upgrade_without_socket_unit)
    try:
        for check in checks:
            name = f"{unit.scope} unit: {check.__name__.replace('_', ' ')}"
            unit.systemctl("reset-failed", "streamkeel.*")  # forgets earlier starts
            check(unit)
            print(f"{PREFIX}ok   {name}")
    except AssertionError:
        print(f"{PREFIX}FAIL {name}\n{traceback.format_exc()}")
        print(run("journalctl", "-n", "60"))
        return False
    finally:
        for name in ("streamkeel.socket", SERVICE):
            unit.systemctl("disable", "--now", name, check=False)
    return True


def main() -> None:
    print(PREFIX + run("systemctl", "--version").splitlines()[0])
    Path("/checkout/upstream-key").write_text("not-a-real-key\n")
    replay = ["replay", "/checkout/thinking_text.sse", "--serve", "--port", "9000"]
    subprocess.Popen([STREAMKEEL, *replay], stdout=subprocess.DEVNULL)
    results = [passes(install()) for install in (install_system, install_user)]
    if all(results):
        print(PREFIX + PASSED)
    time.sleep(1)  # for the console, before the power goes


if __name__ == "__main__":
    main()
