"""Without a client key, `serve` answers only the user who runs it."""

import os
import signal
import socket
import sys
from contextlib import closing, contextmanager

import pytest
import trio
from daemon.helpers import activated

from rig.processes import STREAMKEEL, serve
from streamkeel.lab import client
from streamkeel.lab.rig import settings_for
from streamkeel.platforms.peers import Peers
from streamkeel.platforms.sockets import reset_on_close
from streamkeel.server.listen import bind

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="asks Linux")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="takes a second uid")
STRANGER = 54_321
PRIVATE = ["/v1/messages", "/v1/messages/count_tokens", "/v1/models", "/events", "/"]
WITHOUT_NETLINK = """
import socket, sys
from streamkeel.cli import main
socket.AF_NETLINK = 9999
sys.exit(main())
"""


@contextmanager
def acting_as(uid):
    """A socket belongs to the user who made it."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def get(uid, family, address, path, headers=None):
    with acting_as(uid):
        sock = socket.socket(family)
        sock.connect(address)
    request = client.request_bytes(b"", headers, "GET", path)
    return trio.run(client.exchange, sock, request)


def address_of(gateway):
    return socket.AF_INET, ("127.0.0.1", int(gateway.url.rpartition(":")[2]))


@as_root
def test_another_user_gets_only_health_and_metrics(tmp_path, up):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        where = address_of(gateway)
        for path in PRIVATE:
            seen = get(STRANGER, *where, path)
            assert seen.status == 403, path
            assert "set client_key_env" in seen.json["error"]["message"]
        assert get(STRANGER, *where, "/events", {"upgrade": "websocket"}).status == 403
        assert get(STRANGER, *where, "/healthz").status == 200
        assert get(STRANGER, *where, "/metrics").status == 200
        assert gateway.send(client.question()).text == "Hello."


@as_root
def test_a_key_admits_another_user_until_a_reload_drops_it(tmp_path, up):
    key = {"x-api-key": "sesame"}
    keyed = settings_for(up.url, top='client_key_env = "OURS"')
    with serve(tmp_path, keyed, {"OURS": "sesame"}) as gateway:
        assert get(STRANGER, *address_of(gateway), "/v1/models", key).status == 200
        gateway.config.write_text(settings_for(up.url))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reloaded")
        assert get(STRANGER, *address_of(gateway), "/v1/models", key).status == 403


@as_root
def test_a_unix_socket_tells_users_apart_too(tmp_path, up):
    with bind("127.0.0.1:0") as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind("")  # an abstract name, which anyone may call
        unix.listen()
        with serve(tmp_path, settings_for(up.url), **activated(tcp, unix)):
            where = socket.AF_UNIX, unix.getsockname()
            assert get(STRANGER, *where, "/v1/models").status == 403
            assert get(0, *where, "/v1/models").status == 200


@pytest.mark.parametrize("header", ["forwarded", "x-forwarded-for", "x-real-ip"])
def test_the_owners_proxy_does_not_make_its_callers_the_owner(tmp_path, up, header):
    with serve(tmp_path, settings_for(up.url)) as gateway:
        seen = gateway.send(client.question(), {header: "192.0.2.1"})
    assert seen.status == 403 and "proxy" in seen.json["error"]["message"]


@pytest.mark.parametrize("name", ["serve", "check"])
@pytest.mark.parametrize(
    ("program", "arguments", "reason"),
    [
        (STREAMKEEL, ["--require-key"], "needs a client key"),
        ((sys.executable, "-c", WITHOUT_NETLINK), [], "will not say which user"),
        (("unshare", "--user", *STREAMKEEL), [], "user namespace"),
    ],
    ids=["required", "no netlink", "unmapped"],
)
def test_a_needed_key_is_asked_for(command, up, name, program, arguments, reason):
    settings = settings_for(up.url, top='listen = "127.0.0.1:0"')
    done = command(name, settings, *arguments, program=program)
    if done.stderr.startswith("unshare:"):
        pytest.skip("user namespaces are not allowed here")
    assert done.returncode == 2
    assert reason in done.stderr and "set client_key_env" in done.stderr


def test_with_a_key_the_kernel_need_not_tell(tmp_path, up):
    program = (sys.executable, "-c", WITHOUT_NETLINK)
    keyed = settings_for(up.url, top='client_key_env = "OURS"')
    with serve(tmp_path, keyed, {"OURS": "sesame"}, program=program) as gateway:
        gateway.config.write_text(settings_for(up.url))
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log("reload failed.*which user")
        assert gateway.send(client.question(), {"x-api-key": "sesame"}).text == "Hello."


@contextmanager
def call(listen_on="127.0.0.1", dial="127.0.0.1"):
    """The caller's socket and the accepted one."""
    family = socket.AF_INET6 if ":" in listen_on else socket.AF_INET
    with socket.socket(family) as listener:
        try:
            listener.bind((listen_on, 0))
            listener.listen()
            caller = socket.create_connection((dial, listener.getsockname()[1]))
        except OSError:
            pytest.skip("no IPv6 here")
        with caller, listener.accept()[0] as accepted:
            yield caller, accepted


@pytest.fixture
def peers():
    with closing(Peers()) as opened:
        yield opened


@pytest.mark.parametrize(
    ("listen_on", "dial"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("127.0.0.1", "::ffff:127.0.0.1"),
        ("::ffff:127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_caller_is_known_in_each_family(peers, listen_on, dial):
    with call(listen_on, dial) as (caller, accepted):
        assert peers.uid_of(accepted) == os.geteuid()
        caller.shutdown(socket.SHUT_WR)
        assert peers.uid_of(accepted) == os.geteuid()


@pytest.mark.parametrize("reset", [False, True])
def test_a_caller_who_has_closed_is_nobody_and_never_root(peers, reset):
    with call() as (caller, accepted):
        if reset:
            reset_on_close(caller)
        caller.close()
        assert peers.uid_of(accepted) is None


def test_a_listener_on_the_callers_port_is_not_the_caller(peers):
    with bind("127.0.0.1:0") as listener:

        class Vanished:
            family = socket.AF_INET
            getpeername = listener.getsockname

            def getsockname(self):
                return "127.0.0.1", 1

        assert peers.uid_of(Vanished()) is None
