"""Real processes and signals: no stream is lost to a stop, a restart or a reload."""

import os
import resource
import signal
import socket
import time
from contextlib import ExitStack

import pytest
from daemon.helpers import CUT, WHOLE, activated, is_refused, notifications, streams
from plays import says

from rig.children import HOST
from rig.processes import PATIENCE, send, serve, upstream, wait_for
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.rig import settings_for
from streamkeel.net.connection import REQUEST_HEAD_SECONDS
from streamkeel.server.listen import bind, url_of

LONG_DRAIN = "[timeouts]\ndrain = 3600"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_refuses_newcomers_and_lets_replies_finish(tmp_path, up, held, number):
    with (
        serve(tmp_path, settings_for(up.url, more=LONG_DRAIN)) as gateway,
        streams(gateway.url, 3) as open_,
    ):
        gateway.process.send_signal(number)
        wait_for(lambda: is_refused(gateway.url))
        time.sleep(1.2)  # beyond the grace that idle connections get
        held.release()
        assert open_.ended() == {WHOLE}
        assert gateway.process.wait(PATIENCE) == 0
        assert gateway.log.count("clean") == 3


@pytest.mark.parametrize(("drain", "signals"), [(0.3, 1), (0, 1), (3600, 2)])
def test_replies_that_outlast_the_drain_get_the_terminal_sequence(
    tmp_path, up, held, drain, signals
):
    settings = settings_for(up.url, more=f"[timeouts]\ndrain = {drain}")
    with serve(tmp_path, settings) as gateway, streams(gateway.url, 3) as open_:
        for _ in range(signals):
            gateway.process.terminate()
            gateway.wait_for_log("stopping")
        assert open_.ended() == {CUT}
        assert {seen.stop_reason for seen in open_} == {"max_tokens"}
        assert gateway.process.wait(PATIENCE) == 0


def test_idle_connections_and_viewers_do_not_hold_up_a_stop(tmp_path, up):
    with (
        serve(tmp_path, settings_for(up.url, more=LONG_DRAIN)) as gateway,
        gateway.connect() as idle,
        gateway.connect() as viewer,
    ):
        viewer.sendall(
            b"GET /events HTTP/1.1\r\nhost: localhost\r\n"
            b"connection: upgrade\r\nupgrade: websocket\r\n"
            b"sec-websocket-version: 13\r\n"
            b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert viewer.recv(100).startswith(b"HTTP/1.1 101")
        gateway.process.terminate()
        assert gateway.process.wait(PATIENCE) == 0
        assert idle.recv(100) == b""  # and no 408, which waiting would have earned it


def test_connections_that_the_kernel_had_queued_are_served(tmp_path, up):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        gateway.process.send_signal(signal.SIGSTOP)
        gateway.process.terminate()
        with streams(gateway.url, 20, begun=False) as queued:
            gateway.process.send_signal(signal.SIGCONT)
            assert queued.ended() == {"Hello."}
        assert gateway.process.wait(PATIENCE) == 0


def leave_no_descriptor(gateway):
    in_use = len(os.listdir(f"/proc/{gateway.pid}/fd"))
    resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE, (in_use, in_use))


def test_so_are_those_that_wait_for_a_descriptor(tmp_path, up, held):
    with (
        serve(tmp_path, settings_for(up.url)) as gateway,
        streams(gateway.url, 20) as open_,
    ):
        leave_no_descriptor(gateway)
        with streams(gateway.url, 5, begun=False) as queued:
            gateway.wait_for_log("cannot accept")
            gateway.process.terminate()
            gateway.wait_for_log("stopping")
            time.sleep(0.3)
            held.release()
            assert open_.ended() == {WHOLE}
            queued.ended()
            # A 502 is for one that got a descriptor, but none for its upstream.
            assert {seen.status for seen in queued} <= {200, 502}
        assert gateway.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("queued", [0, 3])
def test_idle_connections_that_hold_every_descriptor_hold_no_stop(tmp_path, up, queued):
    with serve(tmp_path, settings_for(up.url)) as gateway, ExitStack() as stack:

        def connect(count):
            for _ in range(count):
                stack.enter_context(socket.create_connection((HOST, gateway.port)))

        connect(5)
        time.sleep(0.3)
        leave_no_descriptor(gateway)
        connect(queued)
        gateway.process.terminate()
        assert gateway.process.wait(REQUEST_HEAD_SECONDS - 2) == 0
        assert ("cannot accept" in gateway.log) == bool(queued)


@pytest.mark.parametrize(("drain", "text"), [(3600, WHOLE), (0.5, CUT)])
def test_a_restart_under_socket_activation_with_200_streams_refuses_nobody(
    tmp_path, up, held, drain, text
):
    settings = settings_for(up.url, more=f"[timeouts]\ndrain = {drain}")
    with bind("127.0.0.1:0") as port, upstream(says("New.")) as other:
        url = url_of(port)
        with (
            serve(tmp_path / "old", settings, **activated(port)) as old,
            streams(url, 200) as open_,
        ):
            old.process.terminate()
            old.wait_for_log("stopping")
            with streams(url, 20, begun=False) as during:
                if text == WHOLE:
                    held.release()
                assert open_.ended() == {text}
                assert old.process.wait(PATIENCE) == 0
                with (
                    streams(url, 20, begun=False) as between,
                    serve(tmp_path / "new", settings_for(other.url), **activated(port)),
                ):
                    assert between.ended() == {"New."}
                    assert during.ended() <= {"New.", text}
                    assert send(url, question()).text == "New."


def test_a_reload_with_200_streams_changes_only_new_requests(tmp_path, up, held):
    with (
        serve(tmp_path, settings_for(up.url)) as gateway,
        upstream(says("New.")) as other,
        streams(gateway.url, 200) as open_,
    ):
        gateway.config.write_text(settings_for(other.url))
        gateway.process.send_signal(signal.SIGHUP)
        with streams(gateway.url, 20) as during:
            gateway.wait_for_log("reloaded")
            assert gateway.send(question()).text == "New."
            held.release()
            assert open_.ended() == {WHOLE}
            assert during.ended() <= {WHOLE, "New."}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_text("lisen = 1"), "unknown key `lisen`"),
        (lambda file: file.write_text("[upstreams"), "not valid TOML"),
        (lambda file: file.unlink(), "No such file"),
        (
            lambda file: file.write_text(
                file.read_text().replace("UPSTREAM_KEY", "UNSET")
            ),
            "UNSET is empty",
        ),
    ],
)
def test_a_bad_file_is_reported_and_the_old_settings_stay(tmp_path, up, spoil, cause):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        spoil(gateway.config)
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log(
            f"error: reload failed, so the old settings stay: .*{cause}"
        )
        assert gateway.send(question()).text == "Hello."


def test_a_reload_cannot_drop_the_key_beyond_loopback(tmp_path, up):
    settings = settings_for(up.url, top='client_key_env = "OURS"')
    with serve(tmp_path, settings, {"OURS": "sesame"}, listen="0.0.0.0:0") as gateway:
        gateway.config.write_text(settings_for(up.url))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reload failed.*client_key_env")
        assert (
            send(gateway.url.replace("0.0.0.0", "127.0.0.1"), question()).status == 401
        )


def test_a_reload_reads_key_files_again_and_says_that_listen_needs_a_restart(
    tmp_path, up
):
    def settings(listen):
        return settings_for(up.url, top=f'listen = "{listen}"\nclient_key_file = "key"')

    (tmp_path / "key").write_text("old\n")
    with serve(tmp_path, settings("127.0.0.1:0"), listen=None) as gateway:
        (tmp_path / "key").write_text("new\r\n")
        gateway.config.write_text(settings("localhost:0"))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("`listen` needs a restart")
        assert [
            gateway.send(question(), {"x-api-key": key}).status
            for key in ("old", "new")
        ] == [401, 200]


def test_systemd_hears_of_each_stage(tmp_path, up):
    with notifications() as (address, next_with):
        env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "600000"}
        with serve(tmp_path, settings_for(up.url, more=LONG_DRAIN), env) as gateway:
            assert next_with("READY") == {"READY": "1", "STATUS": "serving"}
            assert next_with("WATCHDOG") == next_with("WATCHDOG") == {"WATCHDOG": "1"}

            before = time.monotonic_ns() // 1000
            gateway.config.write_text("nonsense")
            gateway.process.send_signal(signal.SIGHUP)
            assert (
                before
                <= int(next_with("RELOADING")["MONOTONIC_USEC"])
                <= time.monotonic_ns() // 1000
            )
            assert "reload failed" in next_with("READY")["STATUS"]

            gateway.process.terminate()
            assert int(next_with("STOPPING")["EXTEND_TIMEOUT_USEC"]) > 3600 * 10**6


def test_every_activated_socket_is_served(tmp_path, up):
    with bind("127.0.0.1:0") as tcp, socket.socket(socket.AF_UNIX) as local:
        local.bind("")
        local.listen()
        with serve(tmp_path, settings_for(up.url), **activated(tcp, local)) as gateway:
            assert gateway.url == url_of(tcp)
            assert gateway.get("/healthz").status == 200
            with socket.socket(socket.AF_UNIX) as caller:
                caller.connect(local.getsockname())
                caller.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
                assert caller.recv(100).startswith(b"HTTP/1.1 200")


def test_a_request_whose_body_is_still_coming_at_the_end_is_told_to_retry(tmp_path, up):
    settings = settings_for(up.url, more="[timeouts]\ndrain = 0")
    with serve(tmp_path, settings) as gateway, gateway.connect() as uploader:
        uploader.sendall(
            request_bytes(b"", {"content-length": "100", "expect": "100-continue"})
        )
        assert uploader.recv(100).startswith(b"HTTP/1.1 100")
        gateway.process.terminate()
        assert uploader.recv(100).startswith(b"HTTP/1.1 503")
