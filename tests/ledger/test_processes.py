"""The ledger of real processes."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from core.helpers import cut_after, goes_on_with
from ledger.helpers import column, entry, rows, total, write
from plays import error, says

from rig.processes import STREAMKEEL, environment, serve, upstream, wait_for
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.frames import PROMPT_TOKENS
from streamkeel.lab.model import rest_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import in_turn

ANSWER = "A keel is the long timber along the bottom of a hull, which keeps it upright."
CLIENT = """
import json, os, urllib.request
body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
key = {"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}
for _ in range(30):
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key))
"""


def ledger_in(home):
    return home / ".local/state/streamkeel/ledger.db"


def streamkeel(home, *arguments, program=STREAMKEEL):
    return subprocess.run(
        [*program, *arguments],
        env=environment(home),
        cwd=home,
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    ).stdout


def test_totals_equal_the_bills_after_kill_9(tmp_path):
    """One request has ended, and one is in its second attempt."""

    def stalls_in_the_rest(request):
        return cut_after(rest_of(ANSWER, request), ending="stall")(request)

    path = ledger_in(tmp_path)
    script = in_turn(
        *(error(503), cut_after(ANSWER[:60]), goes_on_with(ANSWER)),
        *(cut_after(ANSWER[:60]), stalls_in_the_rest),
    )
    with upstream(script) as up, serve(tmp_path, settings_for(up.url)) as gateway:
        assert gateway.send(question()).text == ANSWER
        with gateway.connect() as client:
            client.sendall(request_bytes(question()))
            wait_for(lambda: column(path, "input")[4:] == [PROMPT_TOKENS])
            gateway.process.kill()
            gateway.process.wait()
    spent = json.loads(streamkeel(tmp_path, "usage", "--json"))["total"]
    assert spent["attempts"] == len(up.requests) == 5
    assert spent["input_tokens"] == 4 * PROMPT_TOKENS
    assert spent["recovery_tokens"] == 2 * PROMPT_TOKENS
    assert column(path, "outcome") == ["busy", "reset", "ok", "reset", "open"]


def test_replies_that_a_shutdown_ends_are_booked(tmp_path):
    with upstream(cut_after("abcd", ending="stall")) as up:
        settings = settings_for(up.url, more="[timeouts]\ndrain = 0")
        with serve(tmp_path, settings) as gateway, gateway.connect() as client:
            client.sendall(request_bytes(question()))
            client.recv(1)
            gateway.process.terminate()
            assert gateway.process.wait(60) == 0
    [row] = rows(ledger_in(tmp_path))
    assert (row["outcome"], row["open"], row["input"]) == ("shutdown", 0, 100)


def test_several_runs_share_one_ledger(tmp_path):
    assert "Nothing yet" in streamkeel(tmp_path, "usage")
    with upstream(says("Hi")) as up, ThreadPoolExecutor() as pool:
        (tmp_path / "c.toml").write_text(settings_for(up.url))
        command = ("run", "--config", "c.toml", "--", sys.executable, "-c", CLIENT)
        list(pool.map(lambda _: streamkeel(tmp_path, *command), range(3)))
    log = ledger_in(tmp_path).with_name("run.log")
    wait_for(lambda: log.read_text().count("stopped") == 3)
    assert total(ledger_in(tmp_path)).input == 90 * PROMPT_TOKENS
    assert "ledger" not in log.read_text().replace(str(tmp_path), "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_is_reported_once_and_loses_nothing(tmp_path):
    path = ledger_in(tmp_path)
    with upstream(says("Hi")) as up, serve(tmp_path, settings_for(up.url)) as gateway:
        gateway.send(question())
        wait_for(lambda: rows(path))
        _, most = resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (8192, most))
        for _ in range(3):
            assert gateway.send(question()).text == "Hi"
            gateway.wait_for_log("cannot be written")
        assert len(rows(path)) == 1
        resource.prlimit(gateway.pid, resource.RLIMIT_FSIZE, (most, most))
        gateway.process.terminate()
        gateway.process.wait(60)
    assert len(rows(path)) == 4
    assert gateway.log.count("cannot be written") == 1


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")
@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_ledger_can_be_read_and_mended(what, tmp_path):
    path = ledger_in(tmp_path)
    write(path, entry(billed=10**9))
    locked = path if what == "file" else path.parent
    locked.chmod(0o500)
    program = STREAMKEEL
    if os.getuid() == 0:  # whom permissions do not bind
        program = ("setpriv", "--bounding-set=-dac_override", *STREAMKEEL)
    assert "$1.00" in streamkeel(tmp_path, "usage", program=program)
    with (
        upstream(says("Hi")) as up,
        serve(tmp_path, settings_for(up.url), program=program) as gateway,
    ):
        assert gateway.send(question()).text == "Hi"
        gateway.wait_for_log("cannot be written")
        locked.chmod(0o700)
        gateway.process.terminate()
        gateway.process.wait(60)
    assert len(rows(path)) == 2


def without(module):
    code = f"import sys; sys.modules[{module!r}] = None; import streamkeel.__main__"
    return sys.executable, "-c", code


def test_a_gateway_never_imports_the_price_table(tmp_path):
    with (
        upstream(says("Hi")) as up,
        serve(tmp_path, settings_for(up.url), program=without("genai_prices")) as gw,
    ):
        gw.send(question())
        wait_for(lambda: rows(ledger_in(tmp_path)))


def test_a_python_without_sqlite_serves_without_a_ledger(tmp_path):
    program = without("_sqlite3")
    with (
        upstream(says("Hi")) as up,
        serve(tmp_path, settings_for(up.url), program=program) as gateway,
    ):
        assert gateway.send(question()).text == "Hi"
        gateway.wait_for_log("no ledger is kept, as this Python lacks _sqlite3")


def test_a_user_with_no_home_is_served_without_a_ledger(tmp_path):
    with (
        upstream(says("Hi")) as up,
        serve(tmp_path, settings_for(up.url), {"HOME": "/nonexistent"}) as gateway,
    ):
        assert gateway.send(question()).text == "Hi"
        gateway.wait_for_log("no ledger is kept, as there is no home")


def test_a_reload_turns_it_on(tmp_path):
    with upstream(says("Hi")) as up:
        off = settings_for(up.url, top="ledger.enabled = false")
        with serve(tmp_path, off) as gateway:
            gateway.send(question())
            gateway.config.write_text(settings_for(up.url))
            gateway.process.send_signal(signal.SIGHUP)
            gateway.wait_for_log("reloaded")
            gateway.send(question())
            gateway.process.terminate()
            gateway.process.wait(60)
    assert len(rows(ledger_in(tmp_path))) == 1
