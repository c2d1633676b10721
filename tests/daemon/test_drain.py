"""A stop gives its drain to all that is under way, on the mock clock."""

import socket
import sys
from contextlib import asynccontextmanager

import pytest
import trio
from plays import says
from relay.pair import FAR_KEY, OUTAGE, far_config, open_pair
from relay.test_keep_alive import LAST_CHUNK, request

from streamkeel.daemon.service import HEAD_GRACE_SECONDS, Service
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import in_turn
from streamkeel.net.connection import CLOSE_SECONDS
from streamkeel.net.wire import Wire
from streamkeel.platforms.sockets import reset_on_close
from streamkeel.server import tls
from streamkeel.server.listen import accept_all_queued, bind

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="an abstract socket")
DRAIN = 40  # less than a client has to take more of a reply
LONG = says("long " * 300_000 + "end.")
UNSTREAMED = request_bytes(question(stream=False), {"x-api-key": FAR_KEY})


@asynccontextmanager
async def stopping(play, sent, after=None):
    """A connection on which so much was `sent` a second before the stop.

    It comes `after` so much on a connection that has then gone silent.
    """
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX) as ours,
        socket.socket(socket.AF_UNIX) as silent,
    ):
        listener.bind("")
        listener.listen()
        async with (
            open_rig(far_config("gemini"), in_turn(play)) as rig,
            trio.open_nursery() as nursery,
        ):
            service = Service(rig.gateway, [listener])
            nursery.start_soon(service._serve)  # `run` would also tune this process
            if after:
                silent.connect(listener.getsockname())
                silent.sendall(after)
                await trio.sleep(1)
            ours.connect(listener.getsockname())
            wire = Wire(ours)
            wire.write(sent)
            await trio.sleep(1)
            service.stop(DRAIN)
            yield wire


async def read_slowly(wire):
    seen = b""
    while data := await wire.receive():
        seen += data
        await trio.sleep(1)
    wire.close()
    return seen


@pytest.mark.parametrize(
    ("sent", "ending"),
    [(request(), LAST_CHUNK), (UNSTREAMED, b"}")],
    ids=["a near end", "an agent"],
)
async def test_a_reply_that_is_made_but_not_yet_taken(autojump_clock, sent, ending):
    async with stopping(LONG, sent) as wire:
        seen = await read_slowly(wire)
    assert b"end." in seen[-2000:] and seen.endswith(ending)
    assert HEAD_GRACE_SECONDS + CLOSE_SECONDS < trio.current_time() < DRAIN


async def test_a_relayed_request_that_is_still_arriving(autojump_clock):
    async with stopping(says("Hello."), request()[:-1]) as wire:
        await trio.sleep(5)
        wire.write(request()[-1:])
        assert b"Hello." in await read_slowly(wire)


@pytest.mark.parametrize("sent", [request(), UNSTREAMED], ids=["near end", "agent"])
async def test_a_client_that_never_reads_has_only_the_drain(
    autojump_clock, caplog, sent
):
    async with stopping(LONG, sent):
        pass
    assert trio.current_time() <= 1 + DRAIN + CLOSE_SECONDS
    assert "ending" in caplog.text


async def test_so_has_one_on_a_kept_connection(autojump_clock):
    """Its reply is whole once the last piece is queued, so its next cycle begins."""
    async with stopping(says("long " * 44_000), request()):
        pass
    assert trio.current_time() <= 1 + DRAIN + CLOSE_SECONDS


@pytest.mark.parametrize("method", [b"POST", b"DELETE"])
async def test_an_upload_that_another_has_replaced_holds_no_stop(
    autojump_clock, method
):
    again = request().replace(b"POST", method, 1)
    async with stopping(says("Hello."), again, after=request()[:-1]) as wire:
        assert b" 200 " in await read_slowly(wire)
    assert trio.current_time() < DRAIN / 2


async def test_a_busy_gateway_still_serves_a_queued_connection(autojump_clock):
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX) as ours,
    ):
        listener.bind("")
        listener.listen()
        async with (
            open_rig(far_config("gemini"), in_turn(says("Hello."))) as rig,
            trio.open_nursery() as nursery,
        ):
            service = Service(rig.gateway, [listener])
            close_listeners = service._close_listeners

            async def close_late(handlers):
                ours.connect(listener.getsockname())
                ours.sendall(UNSTREAMED)
                await close_listeners(handlers)
                autojump_clock.jump(2 * HEAD_GRACE_SECONDS)

            service._close_listeners = close_late
            nursery.start_soon(service._serve)
            service.stop(DRAIN)
            await trio.sleep(1)
            assert b"Hello." in await read_slowly(Wire(ours))


async def test_a_reset_connection_hides_none_that_is_queued_behind_it():
    accepted = []

    async def note(sock):
        with sock:
            accepted.append(sock.getpeername())

    with tls.secured(bind("127.0.0.1:0"), tls.server_context()) as listener:
        with socket.create_connection(listener.getsockname()) as reset:
            reset.sendall(b"\x16\x03\x01")
            reset_on_close(reset)
        with socket.create_connection(listener.getsockname()) as sound:
            async with trio.open_nursery() as handlers:
                await accept_all_queued(listener, note, handlers)
            assert accepted == [sound.getsockname()]


async def left_in_an_outage(outage, end):
    """When the far end gave the reply up, and when the near end's service ended."""

    def link():
        return OUTAGE if 0 < trio.current_time() < outage else Mishap(seconds=3)

    slowly = says(*["word "] * 200, every=1)
    async with open_pair("gemini", slowly, mishaps=link) as pair:
        service = Service(pair.near, [])
        async with trio.open_nursery() as nursery:
            nursery.start_soon(service._serve)
            with trio.move_on_at(4):
                await pair.send(question())
            await trio.sleep_until(10)
            end(service)
        ended = trio.current_time()
        await trio.sleep_until(200)
    [at_the_far_end] = pair.far.monitor.recent
    return at_the_far_end.ended, ended


@pytest.mark.parametrize(("outage", "limit"), [(20, 24), (1000, 130)])
async def test_a_retired_near_end_still_says_its_farewells(
    autojump_clock, outage, limit
):
    assert max(await left_in_an_outage(outage, Service.retire)) < limit


async def test_an_owed_farewell_holds_no_stop(autojump_clock):
    _, ended = await left_in_an_outage(1000, lambda service: service.stop(DRAIN))
    assert ended < 10 + 2 * HEAD_GRACE_SECONDS
