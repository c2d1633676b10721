"""`streamkeel pair`, and the TLS that it sets up, with real processes."""

import signal
import socket
import ssl
import stat
import tomllib
from pathlib import Path

import pytest
import trustme
from daemon.helpers import WHOLE, Held, streams
from plays import says

from rig.children import HOST, free_port
from rig.processes import CONFIG_NAME, PATIENCE, serve, upstream
from rig.relay import pair, paired, real_pair
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.rig import settings_for


def over_tls(port, path, headers=None, method="POST"):
    """The status of one request to the far end's public port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = socket.create_connection((HOST, port), PATIENCE)
    with context.wrap_socket(plain, suppress_ragged_eofs=False) as secure:
        secure.sendall(request_bytes(question(), headers, method, path))
        return int(secure.makefile("rb").read().split()[1])


def with_files(scratch, folder, listen="0.0.0.0:8443"):
    """Settings whose `[relay]` table a person has written."""
    (scratch / CONFIG_NAME).write_text(f"""
        [relay]
        listen = "{listen}"
        key_file = "{folder / "key"}"
        certificate_file = "{folder / "chain.pem"}"
        private_key_file = "{folder / "private.pem"}"
    """)


def test_a_large_request_and_its_reply_cross_a_link_that_keeps_breaking(tmp_path):
    asked = question(messages=[{"role": "user", "content": "größe " * 200_000}])
    narrow = Mishap(bytes_up=300_000, bytes_down=100_000)
    with (
        upstream(says("⛵ keel " * 100_000)) as up,
        real_pair(tmp_path, settings_for(up.url), lambda: narrow) as ends,
    ):
        assert ends.near.send(asked).text == "⛵ keel " * 100_000
        ends.near.wait_for_log(r"outcome=clean cause=- attempts=1 .* reattaches=\d\d")
    [sent] = up.requests
    assert sent.body["contents"][0]["parts"] == [{"text": "größe " * 200_000}]


def test_the_public_port_opens_only_the_relay_and_only_to_its_key(tmp_path):
    port = free_port()
    with upstream(says("Hello.")) as up:
        far_settings, near_settings = paired(tmp_path, settings_for(up.url), port)
        key = tomllib.loads(near_settings)["upstreams"]["relay"]["api_key"]
        with serve(tmp_path, far_settings) as far:
            keyed = {"x-streamkeel-key": key}
            assert over_tls(port, "/relay/1/models", keyed, "GET") == 200
            assert over_tls(port, "/relay/1/replies/" + "0" * 32) == 401
            assert over_tls(port, "/v1/messages") == 401
            assert over_tls(port, "/v1/messages", keyed) == 401
            assert over_tls(port, "/metrics", keyed, "GET") == 401
            with socket.create_connection((HOST, port), PATIENCE) as plain:
                plain.sendall(request_bytes(question(), keyed))
                with pytest.raises(ConnectionError):
                    while plain.recv(100):
                        pass
                    raise ConnectionAbortedError
            assert up.requests == []
            assert far.send(question()).text == "Hello."  # its own user, as before
            assert key not in far.log


def test_a_renewal_shuts_the_old_settings_out_and_cuts_no_reply(tmp_path):
    held = Held()
    with upstream(held) as up, real_pair(tmp_path, settings_for(up.url)) as ends:
        with streams(ends.near.url) as under_way:
            assert pair(tmp_path / "far", HOST, "--renew").returncode == 0
            ends.far.process.send_signal(signal.SIGHUP)
            ends.far.wait_for_log("reloaded")
            held.release()
            assert under_way.ended() == {WHOLE}
        refused = ends.near.send(question())
    assert "certificate_sha256" in refused.json["error"]["message"]
    assert refused.headers["x-should-retry"] == "false"
    assert len(ends.link.uploads[-1]) < len(ends.link.uploads[0])  # a handshake only


def test_a_kept_connection_does_not_outlast_an_upgrade(tmp_path):
    with (
        upstream(says("Hello.")) as up,
        real_pair(tmp_path, settings_for(up.url)) as ends,
    ):
        for _ in range(3):
            assert ends.near.send(question()).text == "Hello."
        assert len(ends.link.uploads) == 1
        ends.far.process.send_signal(signal.SIGUSR2)
        ends.far.wait_for_log("finishes its 0 open requests")
        assert ends.near.send(question()).text == "Hello."
        ends.far.wait_for_log("no more replies to finish")
    assert (len(ends.link.uploads), len(up.requests)) == (2, 4)


def test_pairing_again_changes_nothing_and_keeps_the_persons_file(tmp_path):
    own = '# Mine.\r\nlisten = "127.0.0.1:9"\r\n\r\n[relay]\r\ngrace = 5  # short\r\n'
    (tmp_path / CONFIG_NAME).write_bytes(own.encode())
    first = pair(tmp_path, "Far.Example.com:9443")
    saved = (tmp_path / CONFIG_NAME).read_text()
    second = pair(tmp_path, "far.example.com")
    assert first.stdout == second.stdout and "far.example.com:9443" in first.stdout
    assert (tmp_path / CONFIG_NAME).read_text() == saved
    assert saved.startswith(own.replace("\r", "")) and '"0.0.0.0:9443"' in saved
    assert "would not start yet" in first.stderr  # it has no upstream
    for name in ("relay.key", "relay-private-key.pem"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("chosen", "host", "listens_on"),
    [
        ("100.64.0.7", "far.example.com", "100.64.0.7"),
        ("0.0.0.0", "localhost", "0.0.0.0"),
        ("127.0.0.1", "far.example.com", "0.0.0.0"),
    ],
)
def test_pairing_again_keeps_an_interface_that_serves(
    tmp_path, chosen, host, listens_on
):
    file = tmp_path / CONFIG_NAME
    with_files(tmp_path, tmp_path, listen=f"{chosen}:8443")
    assert pair(tmp_path, host).returncode == 0
    assert tomllib.loads(file.read_text())["relay"]["listen"] == f"{listens_on}:8443"


def test_a_renewal_leaves_the_persons_own_certificate(tmp_path):
    with_files(tmp_path, tmp_path)
    own = trustme.CA().issue_cert("far.example.com")
    own.cert_chain_pems[0].write_to_path(tmp_path / "chain.pem")
    own.private_key_pem.write_to_path(tmp_path / "private.pem")
    (tmp_path / "key").write_text("the-old-key")
    done = pair(tmp_path, "far.example.com", "--renew")
    assert "sk-streamkeel-" in done.stdout and "is your own" in done.stderr
    assert (tmp_path / "chain.pem").read_bytes() == own.cert_chain_pems[0].bytes()
    assert (tmp_path / "private.pem").read_bytes() == own.private_key_pem.bytes()


def test_a_mistyped_certificate_file_costs_no_private_key(tmp_path):
    with_files(tmp_path, tmp_path)
    (tmp_path / "private.pem").write_text("mine")
    done = pair(tmp_path, "far.example.com")
    assert done.returncode == 2 and "chain.pem: No such file" in done.stderr
    assert (tmp_path / "private.pem").read_text() == "mine"


def test_no_new_secrets_are_printed_for_a_units_credentials(tmp_path):
    with_files(tmp_path, Path())
    done = pair(tmp_path, "far.example.com")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no key in this folder" in done.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / CONFIG_NAME]


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("0.0.0.0", "is not this machine's HOST"),
        ("far:70000", "is not this machine's HOST"),
        ('far"\n[x]', "is not this machine's HOST"),
        ("far:8787", "for this machine's own clients"),
    ],
)
def test_a_bad_address_makes_no_file(tmp_path, address, words):
    done = pair(tmp_path, address)
    assert done.returncode == 2 and words in done.stderr
    assert list(tmp_path.iterdir()) == []
