"""The other commands on Python for Windows, under Wine."""

import json
import re
import ssl
import stat
from contextlib import contextmanager

import pytest
import trustme
from core.helpers import cut_after, goes_on_with
from daemon.helpers import REPOSITORY, WHOLE, Held, is_refused, reserved_port, streams
from platforms.helpers import tls_upstream
from plays import error, says

from rig import fronts
from rig.children import free_port
from rig.processes import PATIENCE, send, wait_for
from rig.relay import link_to
from rig.wine import PYTHON, STREAMKEEL, windows_path
from streamkeel.lab.client import question
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import in_turn

pytestmark = pytest.mark.wine

CLIENT_KEY = {"x-api-key": "a-client-key"}
WITH_KEY = 'client_key_env = "client_key"'  # Windows ignores its case
ENV = {"CLIENT_KEY": "a-client-key"}
ANSWER = " ".join(f"word{number}" for number in range(30))
TRUST = """
import ctypes, sys
crypt = ctypes.WinDLL("crypt32")
crypt.CertOpenStore.restype = ctypes.c_void_p
store = ctypes.c_void_p(crypt.CertOpenStore(10, 0, None, 0x20000, "Root"))
certificate = sys.stdin.buffer.read()
add = crypt.CertAddEncodedCertificateToStore
assert add(store, 1, certificate, len(certificate), 4, None)
assert crypt.CertCloseStore(store, 0)
"""
PRICE = """
import trio
from streamkeel.observe.ledger.pricer import look_up
from streamkeel.observe.ledger.prices import Listing
listing = Listing("https://api.anthropic.com", "claude-sonnet-4-5", "", 20_800)
print(trio.run(look_up, [listing]))
"""
USER_SITE = """
import subprocess, sys
from streamkeel.platforms.helpers import helper_options
for options in ({}, helper_options()):
    subprocess.call([sys.executable, "-m", "site", "--user-base"], **options)
"""
TO_NUL = """
import subprocess, sys
sys.exit(subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL))
"""
RECORD_WHILE_ONE_IS_VIEWED = """
import os, pathlib
from streamkeel.observe.folder import Folder, file_name
folder = Folder()
for number in range(5):
    path = pathlib.Path(file_name(number, "cut", str(number)))
    folder.add(path, b"ten bytes.", 30)
    if number == 0:
        viewer = path.open()
print(*(name[-7] for name in sorted(os.listdir())))
"""
FIREWALL = """
import ctypes
from streamkeel.platforms.sockets import words_for
ctypes.FormatError = str  # Wine has no words for it
print(words_for(ctypes.WinError(10013).errno), words_for(10013))
"""
LOG_IN = """
import requests, sys
from streamkeel.net.login_session import login_session
for url in sys.argv[1:]:
    try:
        print(login_session({}).post(url, json={}).ok)
    except requests.exceptions.SSLError as error:
        assert "SSLCertVerificationError" in str(error)
        print(False)
"""


def streamkeel(windows, command, settings, *arguments, **options):
    (windows.folder / "config.toml").write_text(settings)
    done = windows.run(
        *STREAMKEEL, command, "--config", "config.toml", *arguments, **options
    )
    return done.returncode, (done.stdout + done.stderr).decode()


@contextmanager
def serving(windows, *arguments, env=None):
    """On a console. It yields that and the gateway's address."""
    url = f"http://127.0.0.1:{free_port()}"
    command = (*STREAMKEEL, "serve", "--listen", url.removeprefix("http://"))
    with windows.console(*command, *arguments, env=ENV | (env or {})) as console:
        console.wait_for("listening")
        yield console, url


def is_private(path):
    """Wine stores an access list as a mode, with the administrators as the group."""
    return not path.stat().st_mode & stat.S_IRWXO


def test_the_demo_mends_every_stream(windows):
    done = windows.run(*STREAMKEEL, "demo")
    assert (done.returncode, done.stderr) == (0, b"")
    assert b" 0 with it.\n" in done.stdout and b"then a reset" in done.stdout


def test_serve_mends_records_and_counts_in_the_users_folders(windows, up):
    config = windows.profile / "AppData/Roaming/streamkeel/config.toml"
    config.parent.mkdir()
    more = "[recording]\ndirectory = '~\\Aufnahmen für 中'"
    settings = settings_for(up.url, more=more, top=WITH_KEY)
    config.write_text(settings, encoding="utf-8-sig", newline="\r\n")  # as Notepad did
    answer = f"Zoë\n中 🙂 {ANSWER}"
    up.script = in_turn(cut_after(answer[:60], silence=0.2), goes_on_with(answer))
    with serving(windows) as (console, url):
        assert send(url, question(), CLIENT_KEY).text == answer
        assert send(url, question()).status == 401
        console.wait_for("outcome=recovered")
        console.press("\x03")
        assert console.status() == 0
    config.unlink()
    assert (windows.profile / "AppData/Local/streamkeel/ledger.db").exists()
    usage = windows.run(*STREAMKEEL, "usage", "--json").stdout
    assert b"\r" not in usage and json.loads(usage)["total"]["failed_attempts"] == 1
    [recording] = (windows.profile / "Aufnahmen für 中").iterdir()
    assert is_private(recording) and b"\r" not in recording.read_bytes()
    done = windows.run(*STREAMKEEL, "replay", windows_path(recording))
    assert done.returncode == 0 and "中 🙂" in done.stdout.decode()


def test_prices_come_from_a_process_of_their_own(windows):
    """The address is only looked up in a table."""
    done = windows.run(PYTHON, "-c", PRICE)
    assert b" output=15000.0" in done.stdout, done


def test_that_process_finds_what_pip_installed_for_the_user(windows):
    ours, its = windows.run(PYTHON, "-c", USER_SITE).stdout.splitlines()
    assert ours == its


def test_output_may_go_to_nul(windows):
    usage = (*STREAMKEEL, "usage")  # which names the folder
    done = windows.run(PYTHON, "-c", TO_NUL, *usage, env={"XDG_STATE_HOME": "中"})
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_ledger_may_be_on_a_share(windows):
    server = windows.prefix / "dosdevices/unc/server"
    server.mkdir(parents=True)
    (server / "share").symlink_to(windows.folder)
    (windows.folder / "ledger.db").touch()
    done = windows.run(*STREAMKEEL, "usage", "--file", r"\\server\share\ledger.db")
    assert b"has no requests" in done.stdout, done.stderr


def test_a_recording_that_is_open_stays_and_the_next_oldest_goes(windows):
    done = windows.run(PYTHON, "-c", RECORD_WHILE_ONE_IS_VIEWED)
    assert done.stdout.split() == [b"0", b"3", b"4"], done.stderr


def test_a_firewalls_refusal_is_looked_up_under_winsocks_number(windows):
    assert windows.run(PYTHON, "-c", FIREWALL).stdout.split() == [b"10013", b"10013"]


def test_a_port_in_use_is_not_shared(windows, up):
    settings, taken = settings_for(up.url, top=WITH_KEY), up.url.removeprefix("http://")
    status, said = streamkeel(windows, "serve", settings, "--listen", taken, env=ENV)
    assert status == 2 and f"cannot listen on {taken}" in said


def test_a_large_turn_over_http2_goes_on_from_a_cut(windows, up):
    answer = " ".join(f"word{number}" for number in range(2_000))
    up.script = in_turn(cut_after(answer[:9_000], silence=0.3), goes_on_with(answer))
    asked = question(system="keel " * 1_000_000)
    with fronts.front("nginx", int(up.url.rpartition(":")[2])) as front:
        settings = settings_for(f"https://{fronts.NAME}:{front.port}", top=WITH_KEY)
        (windows.folder / "config.toml").write_text(settings)
        trust = {"SSL_CERT_FILE": windows_path(front.authority)}
        with serving(windows, "--config", "config.toml", env=trust) as (console, url):
            assert send(url, asked, CLIENT_KEY).text == answer
            console.wait_for("outcome=recovered")
    protocols = [request.headers["x-came-by"] for request in up.requests]
    assert protocols == ["HTTP/2.0"] * 2


def test_ctrl_c_lets_serve_finish_its_replies(windows, up):
    up.script = held = Held()
    (windows.folder / "config.toml").write_text(settings_for(up.url, top=WITH_KEY))
    with (
        serving(windows, "--config", "config.toml") as (console, url),
        streams(url, 20, CLIENT_KEY) as found,
    ):
        console.press("\x03")
        wait_for(lambda: is_refused(url), "the port to close")
        held.release()
        assert (found.ended(), console.status()) == ({WHOLE}, 0)


def test_serve_needs_a_client_key_and_check_only_says_so(windows, up):
    status, said = streamkeel(windows, "serve", settings_for(up.url))
    assert status == 2 and "cannot tell which user is calling" in said
    status, said = streamkeel(windows, "check", settings_for(up.url))
    assert status == 0 and "note serve: it would not start" in said
    assert "answered" in said


def test_check_reports_in_utf_8_and_in_windows_words(windows, up):
    up.script = lambda _: error(400, "ungültig 中")
    with reserved_port() as port:
        more = f"""
            [upstreams.down]
            kind = "streamkeel"
            base_url = "http://127.0.0.1:{port}"
            api_key = "a-key-in-the-file"
            [[routes]]
            match = "other"
            targets = ["down"]
        """
        status, said = streamkeel(windows, "check", more + settings_for(up.url))
    assert status == 1 and "ungültig 中" in said and "\r" not in said
    assert "Connection refused" in said
    assert "now readable only by its owner" in said
    assert is_private(windows.folder / "config.toml")


def test_a_console_shows_any_letter(windows, up):
    (windows.folder / "config.toml").write_text(settings_for(up.url))
    run = (*STREAMKEEL, "run", "--config", "config.toml", "--", "Zoë-Ωμέγα")
    with windows.console(*run) as console:
        assert console.status() == 127 and "Zoë-Ωμέγα: command" in console.screen


def test_a_missing_key_comes_with_a_line_for_powershell(windows):
    _, said = streamkeel(windows, "run", "", "--", "codex", "it's")
    assert "Try: $env:GEMINI_API_KEY='...'; streamkeel run " in said
    assert said.endswith(" -- codex 'it''s'\n")


def test_the_systems_store_decides_whom_to_trust(windows):
    known, unknown = trustme.CA(), trustme.CA()
    certificate = ssl.PEM_cert_to_DER_cert(known.cert_pem.bytes().decode())
    assert windows.run(PYTHON, "-c", TRUST, input=certificate).returncode == 0
    with (
        tls_upstream(known, "localhost") as good,
        tls_upstream(known, "other.invalid") as misnamed,
        tls_upstream(unknown, "localhost") as stranger,
    ):
        urls = {"good": good, "misnamed": misnamed, "stranger": stranger}
        settings = "".join(
            f'[upstreams.{name}]\nkind = "gemini"\napi_key_env = "UPSTREAM_KEY"\n'
            f'base_url = "{url}"\n'
            f'[[routes]]\nmatch = "{name}"\ntargets = ["{name}/model"]\n'
            for name, url in urls.items()
        )
        _, said = streamkeel(windows, "check", settings)
        logins = windows.run(PYTHON, "-c", LOG_IN, *urls.values())
    assert logins.stdout.split() == [b"True", b"False", b"False"], logins.stderr
    assert "ok   good/model: answered" in said
    assert re.search("FAIL misnamed/model: .*certificate", said)
    assert re.search("FAIL stranger/model: .*certificate", said)


def test_a_relay_pair_has_both_ends_on_windows(windows, up):
    far = windows.folder / "far.toml"
    far.write_text(settings_for(up.url, top=WITH_KEY), newline="\r\n")
    before = far.read_bytes()
    port = free_port()
    address = f"127.0.0.1:{port}"
    done = windows.run(*STREAMKEEL, "pair", "--config", far.name, address, env=ENV)
    assert done.returncode == 0, done.stderr
    after = far.read_bytes()
    assert after.startswith(before.rstrip()) and not re.search(rb"[^\r]\n", after)
    secrets = list(windows.folder.glob("relay*"))
    assert len(secrets) == 3 and all(map(is_private, secrets))
    assert not any(b"\r" in file.read_bytes() for file in secrets)
    narrow = Mishap(bytes_up=300_000, bytes_down=100_000)
    with serving(windows, "--config", far.name), link_to(port, lambda: narrow) as link:
        near = done.stdout.decode().replace(f":{port}", f":{link.port}")
        status, said = streamkeel(windows, "check", near, "--model=x")
        assert status == 0 and "answered" in said
        assert b"Say OK" in up.requests[-1].data

        up.requests.clear()
        up.script = says(answer := "⛵ keel " * 50_000)
        (windows.folder / "near.toml").write_text(f"{WITH_KEY}\n{near}", "utf-8-sig")
        with serving(windows, "--config", "near.toml") as (_, url):
            asked = question(system="keel " * 200_000)
            assert send(url, asked, CLIENT_KEY).text == answer
    assert len(up.requests) == 1 and len(link.deaths) > 3


def test_replay_finds_no_violation(windows):
    stream = windows_path(REPOSITORY / "fixtures/streams/gemini/thinking_text.sse")
    done = windows.run(*STREAMKEEL, "replay", stream, "--sweep", "--step", "150")
    assert (done.returncode, done.stderr) == (0, b""), done.stdout


def test_a_reader_that_leaves_gets_no_traceback(windows):
    with windows.started(*STREAMKEEL, "usage") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 141)
