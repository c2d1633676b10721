"""The branches for macOS, as far as Linux can take them."""

import json
import plistlib
import resource
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
from daemon.helpers import DEPLOY, is_refused
from platforms.helpers import tls_upstream

from rig.children import free_port
from rig.processes import PATIENCE, environment, send, wait_for
from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.rig import settings_for
from streamkeel.platforms.resources import raise_file_limit

# Only our own package is told that this is a Mac. A file stands in for the keychain.
AS_ON_MACOS = """
import sys, subprocess, truststore, types
sys.platform = "darwin"
from streamkeel.platforms import authorities, commands, peers
sys.platform = "linux"
authorities.sys = types.SimpleNamespace(platform="darwin")

def with_keychain(protocol, make=truststore.SSLContext):
    context = make(protocol)
    context.load_verify_locations("keychain.pem")
    return context

truststore.SSLContext = with_keychain
from streamkeel.cli import main
sys.exit(main())
"""
WAITS = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"


def on_macos(scratch, text, *arguments):
    (scratch / "config.toml").write_text(text)
    name, *rest = arguments
    return subprocess.Popen(
        [sys.executable, "-c", AS_ON_MACOS, name, "--config", "config.toml", *rest],
        env=environment(scratch),
        cwd=scratch,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_runs_gateway_is_a_new_program_and_not_a_fork(tmp_path, up):
    command = ("--quiet", "--log=log", "--", sys.executable, "-c", WAITS)
    with on_macos(tmp_path, settings_for(up.url), "run", *command) as process:
        env = json.loads(process.stdout.readline())
        url, key = env["ANTHROPIC_BASE_URL"], env["ANTHROPIC_AUTH_TOKEN"]
        assert send(url, question(), {"x-api-key": key}).text == "Hello."
        assert send(url, question()).status == 401
        first_line = wait_for((tmp_path / "log").read_text).splitlines()[0]
        with open(f"/proc/{first_line.split()[-1]}/cmdline") as gateway:
            assert "-m\0streamkeel.platforms.commands" in gateway.read()
        assert process.communicate("\n", PATIENCE) == ("", None)
    wait_for(lambda: is_refused(url), "the gateway to end")


@pytest.mark.parametrize(("is_known", "status"), [(True, 0), (False, 1)])
def test_truststore_judges_an_upstream(tmp_path, is_known, status):
    known = trustme.CA()
    known.cert_pem.write_to_path(tmp_path / "keychain.pem")
    with (
        tls_upstream(known if is_known else trustme.CA(), "localhost") as url,
        on_macos(tmp_path, settings_for(url), "check") as process,
    ):
        said, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == status and ("certificate" in said) != is_known


def test_serve_does_not_start_without_a_client_key(tmp_path, up):
    arguments = ("serve", "--listen", "127.0.0.1:0")
    with on_macos(tmp_path, settings_for(up.url), *arguments) as process:
        said, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 2 and "cannot tell which user is calling" in said


def test_the_file_limit_rises_where_unlimited_is_refused(monkeypatch):
    limits = [256, resource.RLIM_INFINITY]

    def set_limits(_, wanted):
        if wanted[0] > 24_576:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", set_limits)
    raise_file_limit()
    assert limits == [16_384, resource.RLIM_INFINITY]


def test_the_launchd_jobs_own_command_serves_and_stops(tmp_path, up):
    job = plistlib.loads((DEPLOY / "launchd" / "streamkeel.plist").read_bytes())
    assert job["ExitTimeOut"] > settings.Settings().timeouts.drain
    (tmp_path / "Library" / "Logs").mkdir(parents=True)
    (tmp_path / ".local").mkdir()
    (tmp_path / ".local" / "bin").symlink_to(Path(sys.executable).parent)
    folder = tmp_path / ".config" / "streamkeel"
    folder.mkdir(parents=True)
    example = (DEPLOY / "launchd" / "config.toml").read_text()
    listen = f"127.0.0.1:{free_port()}"
    here = f'listen = "{listen}"\n{example}base_url = "{up.url}"\n'
    (folder / "config.toml").write_text(here)
    (folder / "api-key").write_text("an-upstream-key")
    (folder / "client-key").write_text("a-client-key")
    url, env = f"http://{listen}", {"HOME": str(tmp_path)}
    with subprocess.Popen(job["ProgramArguments"], env=env, cwd="/") as process:
        try:
            wait_for(lambda: not is_refused(url), "the gateway")
            assert send(url, question(), {"x-api-key": "a-client-key"}).text == "Hello."
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "stopped" in (tmp_path / "Library/Logs/streamkeel.log").read_text()
