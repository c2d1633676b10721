"""How a client's connection ends, on real TCP, where a reset loses data."""

import socket

import pytest
from plays import says

from rig.processes import PATIENCE, serve, upstream
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.rig import settings_for

REQUEST = request_bytes(question())


@pytest.mark.parametrize("late", [b"\r\n", REQUEST], ids=["blank line", "pipelining"])
def test_a_slow_reader_that_sends_more_still_gets_the_end(tmp_path, late):
    with (
        upstream(says("x" * 50_000)) as up,
        serve(tmp_path, settings_for(up.url)) as gateway,
        socket.socket() as caller,
    ):
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8192)
        caller.settimeout(PATIENCE)
        caller.connect(("127.0.0.1", gateway.port))
        caller.sendall(REQUEST)
        gateway.wait_for_log("outcome=clean")  # so the kernel holds the rest
        caller.sendall(late)
        with caller.makefile("rb") as reply:
            assert b"message_stop" in reply.read()[-100:]
