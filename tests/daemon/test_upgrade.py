"""SIGUSR2, with real processes: a new one takes over, and no reply is cut."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import pytest
import trio
from daemon.helpers import (
    CUT,
    WHOLE,
    Held,
    activated,
    is_refused,
    notifications,
    reserved_port,
    streams,
)
from daemon.test_run import running
from plays import says
from trio_websocket import ConnectionClosed, open_websocket

import streamkeel
from rig.children import free_port
from rig.processes import (
    PATIENCE,
    STREAMKEEL,
    environment,
    send,
    serve,
    upstream,
    wait_for,
)
from rig.relay import paired, real_pair
from rig.upgrades import failed_upgrade, is_running, upgrade
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play
from streamkeel.server.listen import bind, url_of

NO_DRAIN = "[timeouts]\ndrain = 0"
LONG_DRAIN = "[timeouts]\ndrain = 3600"


@pytest.fixture
def other():
    with upstream(says("New.")) as scripted:
        yield scripted


@pytest.fixture
def installed(tmp_path):
    """A copy of the package, which a test may change as pip would."""
    package = Path(streamkeel.__file__).parent
    return shutil.copytree(package, tmp_path / "site" / "streamkeel")


def serve_installed(installed, settings, **options):
    env = {"PYTHONPATH": str(installed.parent)}
    return serve(installed.parents[1], settings, env, **options)


def prepend(file, code):
    file.write_text(f"{code}\n{file.read_text()}")


def test_two_upgrades_in_a_row_cut_nothing_and_share_the_ledger(
    tmp_path, up, held, other
):
    with serve(tmp_path, settings_for(up.url, more=NO_DRAIN)) as gateway:
        with streams(gateway.url, 3) as oldest:
            second = upgrade(gateway)
            with streams(gateway.url, 3) as older:
                gateway.config.write_text(settings_for(other.url))
                third = upgrade(gateway)
                assert gateway.send(question()).text == "New."
                held.release()
                assert oldest.ended() == older.ended() == {WHOLE}
        wait_for(lambda: not is_running(second))
        gateway.wait_for_log(f"process {gateway.pid} has no more replies")
        assert gateway.send(question()).text == "New."

        gateway.process.terminate()
        assert gateway.process.wait(PATIENCE) == 0
        assert not is_running(third) and is_refused(gateway.url)
        assert "ledger" not in gateway.log
    usage = [*STREAMKEEL, "usage", "--json"]
    report = subprocess.check_output(usage, env=environment(tmp_path))
    assert json.loads(report)["total"]["attempts"] == 8


def test_a_signal_during_an_upgrade_brings_another(tmp_path, up, other):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        gateway.process.send_signal(signal.SIGUSR2)
        gateway.wait_for_log("upgrading")
        gateway.process.send_signal(signal.SIGUSR2)
        gateway.wait_for_log("(?s)upgraded.*upgraded")
        gateway.config.write_text(settings_for(other.url))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reloaded")
        wait_for(lambda: gateway.log.count("finishes its") == 2)
        assert gateway.send(question()).text == "New."


def test_the_old_process_goes_on_whatever_keeps_the_new_one_from_starting(
    installed, up, held
):
    settings = settings_for(up.url)
    with serve_installed(installed, settings) as gateway, streams(gateway.url) as open_:
        gateway.config.write_text("lisen = 1")
        assert "unknown key `lisen`" in failed_upgrade(gateway)
        gateway.config.write_text(settings)

        # The last thing that a start imports.
        keeper = installed / "observe" / "ledger" / "keeper.py"
        good = keeper.read_text()
        prepend(keeper, "import os; os._exit(7)")
        assert "exited with status 7" in failed_upgrade(gateway)
        keeper.write_text(good)

        hidden = installed.rename(installed.with_name("hidden"))
        installed.with_suffix(".py").touch()  # or Python would find the checkout's
        reason = failed_upgrade(gateway)
        installed.with_suffix(".py").unlink()
        hidden.rename(installed)
        assert "what it printed is above" in reason

        held.release()
        assert open_.ended() == {WHOLE}
        assert gateway.send(question()).text == WHOLE
        upgrade(gateway)
        assert gateway.send(question()).text == WHOLE


def test_the_old_process_imports_nothing_of_a_new_release(installed, up):
    with serve_installed(installed, settings_for(up.url)) as gateway:
        prepend(installed / "observe" / "metrics.py", "raise ImportError")
        (installed / "observe" / "recorder.py").unlink()
        shutil.rmtree(installed / "observe" / "static")
        recording = '[recording]\ndirectory = "tapes"\nkeep = "all"'
        gateway.config.write_text(settings_for(up.url, more=recording))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reloaded")
        assert gateway.send(question()).text == "Hello."
        assert gateway.get("/metrics").status == gateway.get("/").status == 200
        wait_for(lambda: list((gateway.home / "tapes").glob("*.jsonl")))


def test_the_command_is_followed_to_another_venv(tmp_path, up):
    for name in ("old", "new"):
        script = tmp_path / name
        script.write_text(
            f"#!{sys.executable}\nprint('the {name} one', flush=True)\n"
            "from streamkeel.cli import main\nraise SystemExit(main())"
        )
        script.chmod(0o755)
    link = tmp_path / "command"
    link.symlink_to("old")
    with serve(tmp_path, settings_for(up.url), program=[link]) as gateway:
        link.unlink()
        link.symlink_to("new")
        upgrade(gateway)
        assert "the new one" in gateway.log
        (tmp_path / "new").write_text("#!/no/such/python\n")
        assert f"cannot run {link}" in failed_upgrade(gateway)
        assert gateway.send(question()).text == "Hello."


def test_a_new_process_that_hangs_is_killed_when_its_time_is_up_or_at_a_stop(
    installed, up
):
    worker = installed / "daemon" / "worker.py"
    worker.write_text(worker.read_text() + "START_SECONDS = 1\n")
    with serve_installed(installed, settings_for(up.url)) as gateway:
        prepend(installed / "__init__.py", "import time; time.sleep(600)")
        assert "not ready in 1 s" in failed_upgrade(gateway)
        assert gateway.send(question()).text == "Hello."

        gateway.process.send_signal(signal.SIGUSR2)
        started = gateway.wait_for_log(r"(?s)started process (\d+).*process (\d+)\n")
        gateway.process.terminate()
        assert gateway.process.wait(PATIENCE) == 0
        assert not any(is_running(int(pid)) for pid in started.groups())


@pytest.mark.parametrize(("presses", "text"), [(1, WHOLE), (2, CUT)])
@pytest.mark.parametrize("kill", [os.kill, os.killpg])  # the second is Ctrl-C
def test_a_stop_reaches_every_process_once(tmp_path, up, held, kill, presses, text):
    settings = settings_for(up.url, more=LONG_DRAIN)
    with (
        serve(tmp_path, settings, start_new_session=True) as gateway,
        streams(gateway.url) as old,
    ):
        worker = upgrade(gateway)
        with streams(gateway.url) as new:
            for _ in range(presses):
                kill(gateway.pid, signal.SIGINT)
                wait_for(lambda: gateway.log.count("stopping") == 2)
            wait_for(lambda: is_refused(gateway.url))
            if text == WHOLE:
                held.release()
            assert old.ended() == new.ended() == {text}
        assert gateway.process.wait(PATIENCE) == 0
        assert not is_running(worker)


def test_a_stop_that_comes_with_an_upgrade_spoils_no_reply(tmp_path, up, held):
    with serve(tmp_path, settings_for(up.url)) as gateway, streams(gateway.url) as old:
        upgrade(gateway)
        for number in (signal.SIGSTOP, signal.SIGUSR2, signal.SIGTERM, signal.SIGCONT):
            gateway.process.send_signal(number)
        wait_for(lambda: is_refused(gateway.url))
        held.release()
        assert old.ended() == {WHOLE}
        assert gateway.process.wait(PATIENCE) == 0


def test_a_second_stop_signal_ends_even_a_frozen_process(installed, up):
    worker = installed / "daemon" / "worker.py"
    worker.write_text(worker.read_text() + "END_SECONDS = 0.1\n")
    with serve_installed(installed, settings_for(up.url)) as gateway:
        frozen = upgrade(gateway)
        os.kill(frozen, signal.SIGSTOP)
        try:
            gateway.process.send_signal(signal.SIGTERM)
            gateway.process.send_signal(signal.SIGINT)
            assert gateway.process.wait(PATIENCE) == 1
            assert is_refused(gateway.url)
        finally:
            if is_running(frozen):
                os.kill(frozen, signal.SIGKILL)


def test_the_master_takes_the_log_format_of_the_process_that_serves(tmp_path, up):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        gateway.config.write_text(settings_for(up.url, more='[log]\nformat = "json"'))
        upgrade(gateway)
        assert '"message":"upgraded' in gateway.log

        gateway.config.write_text(settings_for(up.url))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("Z reloaded")
        gateway.process.terminate()
        gateway.wait_for_log("Z stopped")


def test_a_crash_is_told_though_our_parent_ignores_its_children(tmp_path, up):
    """We inherit that, and then every child seems to exit with status 0."""
    ignore = partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    with serve(tmp_path, settings_for(up.url), preexec_fn=ignore) as gateway:
        os.kill(upgrade(gateway), signal.SIGKILL)
        assert gateway.process.wait(PATIENCE) == 1
        assert "died of SIGKILL" in gateway.log


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, 1)]
)
def test_the_master_ends_with_the_process_that_serves(tmp_path, up, number, status):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        os.kill(upgrade(gateway), number)
        assert gateway.process.wait(PATIENCE) == status
        assert ("died of SIGKILL" in gateway.log) == bool(status)
        assert is_refused(gateway.url)


def test_a_worker_whose_master_is_killed_frees_the_port_and_drains(tmp_path, up, held):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        worker = upgrade(gateway)
        with streams(gateway.url) as open_:
            gateway.process.kill()
            wait_for(lambda: is_refused(gateway.url))
            held.release()
            assert open_.ended() == {WHOLE}
        wait_for(lambda: not is_running(worker))


def test_a_new_address_is_bound_and_the_old_one_closed(tmp_path, up, held):
    def settings(listen):
        return settings_for(up.url, top=f'listen = "{listen}"')

    with (
        serve(tmp_path, settings("127.0.0.1:0"), listen=None) as gateway,
        streams(gateway.url) as open_,
        reserved_port() as port,
    ):
        gateway.config.write_text(settings(f"localhost:{gateway.port}"))
        assert "this needs a restart" in failed_upgrade(gateway)

        gateway.config.write_text(settings(f"127.0.0.1:{port}"))
        upgrade(gateway)
        wait_for(lambda: is_refused(gateway.url))
        upgrade(gateway)  # the master must now hold the new one
        held.release()
        assert open_.ended() == {WHOLE}
        assert send(f"http://127.0.0.1:{port}", question()).text == WHOLE


def test_the_loss_of_the_default_file_is_no_upgrade_to_the_defaults(tmp_path, up):
    default = tmp_path / ".config" / "streamkeel" / "config.toml"
    default.parent.mkdir(parents=True)
    default.write_text(settings_for(up.url))
    without_config = shlex.join(["exec", *STREAMKEEL, "serve", "--listen=127.0.0.1:0"])
    program = ["/bin/sh", "-c", without_config]
    with serve(tmp_path, "", program=program) as gateway:
        default.unlink()
        assert f"{default}: No such file" in failed_upgrade(gateway)


def test_under_systemd_the_master_speaks_for_the_process_that_serves(tmp_path, up):
    (tmp_path / "credentials").mkdir()
    (tmp_path / "credentials" / "client-key").write_text("sesame")
    settings = settings_for(up.url, top='client_key_file = "client-key"')
    with (
        notifications() as (address, next_with),
        bind("127.0.0.1:0") as tcp,
        socket.socket(socket.AF_UNIX) as local,
    ):
        local.bind("")
        local.listen()
        env = {
            "NOTIFY_SOCKET": address,
            "WATCHDOG_USEC": "1500000",
            "CREDENTIALS_DIRECTORY": str(tmp_path / "credentials"),
        }
        with serve(tmp_path, settings, env, **activated(tcp, local)) as gateway:
            next_with("READY")
            gateway.process.send_signal(signal.SIGUSR2)
            assert next_with("READY")["STATUS"] == "serving"
            next_with("WATCHDOG")
            gateway.wait_for_log("no more replies")
            assert send(url_of(tcp), question(), {"x-api-key": "sesame"}).status == 200
            with socket.socket(socket.AF_UNIX) as caller:
                caller.connect(local.getsockname())
                caller.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                assert caller.recv(100).startswith(b"HTTP/1.1 200")

            gateway.config.write_text("nonsense")
            gateway.process.send_signal(signal.SIGUSR2)
            assert "upgrade failed" in next_with("READY")["STATUS"]
            gateway.process.terminate()
            next_with("STOPPING")


def test_relayed_replies_survive_an_upgrade_of_either_end(tmp_path):
    held = Held()
    with (
        upstream(held) as up,
        real_pair(tmp_path, settings_for(up.url, more=NO_DRAIN)) as ends,
        streams(ends.near.url, 3) as first,
    ):
        upgrade(ends.far)
        with streams(ends.near.url, 3) as second:
            upgrade(ends.near)
            upgrade(ends.far)
            with streams(ends.near.url, 3) as third:
                held.release()
                assert first.ended() == second.ended() == third.ended() == {WHOLE}
    assert len(up.requests) == 9


def test_a_failed_upgrade_leaves_the_tls_listener_non_blocking(tmp_path, installed, up):
    """Or the old process would hang in accept(), with all its replies."""
    port = free_port()
    settings, _ = paired(tmp_path, settings_for(up.url), port)
    with serve_installed(installed, settings) as gateway:
        prepend(
            installed / "observe" / "ledger" / "keeper.py", "import os; os._exit(7)"
        )
        assert "status 7" in failed_upgrade(gateway)
        with socket.create_connection(("127.0.0.1", port)):
            time.sleep(0.1)  # for it to be accepted
            assert gateway.send(question()).text == "Hello."


def test_a_relayed_reply_whose_link_is_cut_after_an_upgrade_is_recovered(tmp_path):
    answer = " ".join(f"word{number}" for number in range(1500))
    mishaps = chain([Mishap(bytes_down=8000)], repeat(Mishap()))
    upgraded = threading.Event()

    def with_a_pause(whole):
        yield from whole[:5]
        while not upgraded.is_set():
            yield 0.05
        yield from whole[5:-5]

    def script(request):
        whole = frames("gemini", words_of(rest_of(answer, request)))
        if len(up.requests) == 1:
            return Play(with_a_pause(whole), "stall")
        return Play(whole)

    with (
        upstream(script) as up,
        real_pair(tmp_path, settings_for(up.url), mishaps.__next__) as ends,
        streams(ends.near.url) as open_,
    ):
        upgrade(ends.far)
        upgraded.set()
        assert open_.ended() == {answer}
        ends.far.wait_for_log("no more replies")  # long before the grace is over
    assert len(up.requests) == 2


def test_viewers_of_the_status_page_are_sent_on_to_the_new_process(tmp_path, up, held):
    async def watch():
        with trio.fail_after(PATIENCE), pytest.raises(ConnectionClosed):
            async with open_websocket(
                "127.0.0.1", gateway.port, "/events", use_ssl=False
            ) as viewer:
                await viewer.get_message()
                await trio.to_thread.run_sync(upgrade, gateway)
                while True:
                    await viewer.get_message()

    with serve(tmp_path, settings_for(up.url)) as gateway, streams(gateway.url):
        trio.run(watch)


def test_a_caller_that_is_slow_to_speak_is_not_cut_off(tmp_path, up):
    with serve(tmp_path, settings_for(up.url)) as gateway, gateway.connect() as caller:
        upgrade(gateway)
        time.sleep(1.2)  # beyond the grace of a stop
        caller.sendall(request_bytes(question()))
        assert caller.recv(100).startswith(b"HTTP/1.1 200")


def test_the_gateway_of_run_outlives_signals_that_were_meant_for_serve(tmp_path, up):
    """As from `pkill -USR2 streamkeel`."""
    log = tmp_path / ".local/state/streamkeel/run.log"
    with running(tmp_path, settings_for(up.url)) as (_, url, key):
        assert send(url, question(), key).text == "Hello."
        started = wait_for(lambda: re.search(r"as process (\d+)", log.read_text()))
        for number in (signal.SIGHUP, signal.SIGUSR2):
            os.kill(int(started[1]), number)
            assert send(url, question(), key).text == "Hello."
