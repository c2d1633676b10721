"""HTTP/2 toward an upstream, on the mock clock."""

import errno
import logging
import subprocess
import sys

import pytest
import trio
from core.tls_peer import HOST, OVER_HTTP1, answers, tls_gateway
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from plays import NO_RECOVERY

from rig.children import isolated
from streamkeel.core.dialect import Outbound
from streamkeel.core.failure import Cause
from streamkeel.core.target import Access
from streamkeel.lab import client
from streamkeel.lab.client import question
from streamkeel.lab.rig import KEY
from streamkeel.net.habits import REMEMBER_SECONDS, Habits
from streamkeel.net.wire import Wire

URL = f"https://{HOST}"
ACCESS = Access(URL, f"{URL}/path?a=b", [], [])


async def text(rig, **fields):
    return (await rig.send(question(**fields))).text


async def test_a_connection_serves_request_after_request(authority, autojump_clock):
    big = "x" * 1_000_000
    async with tls_gateway(authority, answers) as rig:
        assert await text(rig) == "a"
        assert await text(rig, system=big) == "a"
    [peer] = rig.peers
    assert peer.body.count(b"x") >= len(big)
    assert peer.headers[b":authority"] == HOST.encode()


async def test_the_setting_turns_it_off(authority, autojump_clock):
    async with tls_gateway(authority, answers, more="http2 = false") as rig:
        assert await text(rig) == OVER_HTTP1


async def test_no_header_reaches_the_log(authority, autojump_clock, caplog):
    caplog.set_level(logging.DEBUG)
    async with tls_gateway(authority, answers) as rig:
        await text(rig)
    assert KEY.encode() in rig.peers[0].headers.values()
    assert KEY not in caplog.text


def test_h2_is_imported_only_when_spoken(tmp_path):
    code = "import sys, streamkeel.cli.serve; sys.exit('h2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, **isolated(tmp_path))


async def test_headers_of_one_hop_are_dropped(authority, autojump_clock):
    names = [b"connection", b"te", b"keep-alive", b"upgrade", b"x-kept"]
    outbound = Outbound("", {}, [(name, b"x") for name in names])
    async with tls_gateway(authority, answers) as rig:
        await (await rig.gateway.upstreams.send(ACCESS, outbound)).aclose()
    assert rig.peers[0].headers.keys() & {*names, b"host"} == {b"x-kept"}


async def test_one_read_is_one_piece(authority, autojump_clock):
    async def scene(peer):
        await peer.request()
        await peer.head()
        await peer.pause(1)
        for _ in range(50):
            peer.h2.send_data(peer.number, b"x")
        peer.h2.send_headers(peer.number, [("x-trailer", "1")], end_stream=True)
        await peer.flush()

    async with tls_gateway(authority, scene) as rig:
        response = await rig.gateway.upstreams.send(ACCESS, Outbound("", {}, []))
        assert [piece async for piece in response.chunks] == [b"x" * 50]
        await response.aclose()


async def test_silence_is_pinged_before_and_after_the_head(authority, autojump_clock):
    async def scene(peer):
        await peer.request()
        await peer.pause(40)
        await peer.head()
        await peer.pause(40)
        await peer.say("a")

    async with tls_gateway(authority, scene, more=NO_RECOVERY) as rig:
        assert await text(rig) == "a"
    assert rig.peers[0].pings == [15, 30, 55, 70]


async def dies_before_the_head(peer):
    await peer.request()
    await peer.play_dead()


async def dies_after_the_head(peer):
    await peer.request()
    await peer.head()
    await peer.play_dead()


async def keeps_its_window_shut(peer):
    peer.opens_window = False
    await peer.pause(3600)


async def open_wide(peer):
    peer.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 2**30})
    peer.h2.increment_flow_control_window(2**30)
    await peer.flush()


async def stops_reading(peer):
    await open_wide(peer)
    await trio.sleep_forever()


@pytest.mark.parametrize(
    ("scene", "size", "least", "most"),
    [
        (dies_before_the_head, 1, 25, 25),
        (dies_after_the_head, 2_000_000, 25, 25),
        (keeps_its_window_shut, 2_000_000, 60, 60),
        (stops_reading, 2_000_000, 25, 60),
    ],
)
async def test_a_dead_link(authority, autojump_clock, scene, size, least, most):
    async with tls_gateway(authority, scene, answers, more=NO_RECOVERY) as rig:
        await text(rig, system="x" * size)
        assert rig.trace.cause is Cause.RESET
        assert least <= trio.current_time() <= most
        assert await text(rig) == "a"  # still over HTTP/2


async def test_a_slow_uplink_is_not_a_dead_link(authority, autojump_clock):
    async def scene(peer):
        await open_wide(peer)
        while len(peer.body) < 3_000_000:
            await trio.sleep(0.8)  # a record of 16 KB, or less
            await peer.step()
        await answers(peer)

    async with tls_gateway(authority, scene, more=NO_RECOVERY) as rig:
        assert await text(rig, system="x" * 3_000_000) == "a"
    assert trio.current_time() > 100


async def test_a_slow_client_is_not_a_dead_link(authority, autojump_clock):
    pieces = [f"{number:08}" * 1000 for number in range(400)]
    finished = trio.Event()

    async def scene(peer):
        await peer.request()
        await peer.head()
        await peer.say(*pieces)
        finished.set()
        await answers(peer)

    async with tls_gateway(authority, scene, more=NO_RECOVERY) as rig:
        wire = Wire(rig.connect())
        wire.write(client.request_bytes(question()))
        await trio.sleep(200)
        assert not finished.is_set()
        seen = await client.read_response(wire)
        wire.close()
    arrived_whole = seen.text == "".join(pieces)
    assert arrived_whole


async def test_pings_slow_down_for_a_server_that_objects(authority, autojump_clock):
    silences = []

    async def scene(peer):
        await peer.request()
        began = trio.current_time()
        while not peer.pings:
            await peer.step()
        silences.append(round(peer.pings[0] - began))
        await peer.goaway(peer.number, ErrorCodes.ENHANCE_YOUR_CALM)

    more = f"{NO_RECOVERY}[timeouts]\nidle = 900"
    async with tls_gateway(authority, scene, more=more) as rig:
        for _ in range(4):
            await text(rig)
        await trio.sleep(REMEMBER_SECONDS)
        await text(rig)
    assert silences == [15, 60, 300, 300, 15]


def test_objections_at_once_are_one_step():
    habits = Habits()
    for _ in range(5):
        habits.note_objection(15, now=0)
    assert habits.ping_interval(1) == 60


async def test_a_stream_finishes_after_a_graceful_goaway(authority, autojump_clock):
    async def scene(peer):
        await peer.request()
        await peer.goaway(2**31 - 1)
        await peer.head()
        await peer.goaway(peer.number)
        await peer.pause(40)
        await peer.say("b")
        await peer.play_dead()

    async with tls_gateway(authority, scene, answers, more=NO_RECOVERY) as rig:
        assert [await text(rig), await text(rig)] == ["b", "a"]


async def test_an_idle_connection_hears_a_goaway(authority, autojump_clock):
    async def scene(peer):
        await peer.request()
        await peer.head()
        await peer.say("b")
        await peer.pause(1)
        await peer.goaway(peer.number)
        await peer.play_dead()

    async with tls_gateway(authority, scene, answers, more=NO_RECOVERY) as rig:
        assert await text(rig) == "b"
        await trio.sleep(5)
        assert await text(rig) == "a"


def resets(code):
    async def scene(peer):
        await peer.request()
        peer.h2.reset_stream(peer.number, code)
        await peer.flush()
        await peer.play_dead()

    return scene


def goes_away(last_stream, code=0):
    async def scene(peer):
        await peer.request()
        await peer.goaway(last_stream, code)

    return scene


def sends(data, *, greets=True):
    async def scene(peer):
        if greets:
            await peer.request()
            await peer.head()
        await peer.stream.send_all(data)
        with trio.move_on_after(1):
            await peer.play_dead()

    return scene


DATA_ON_STREAM_0 = b"\0\0\1" + bytes(6) + b"x"
HALF_A_FRAME = b"\0\0\x09\0\0\0\0\0\1half"


@pytest.mark.parametrize(
    ("scene", "attempts", "answer"),
    [
        (resets(ErrorCodes.REFUSED_STREAM), 1, "a"),
        (goes_away(0), 1, "a"),
        (goes_away(1), 2, "a"),
        (resets(ErrorCodes.INTERNAL_ERROR), 2, "a"),
        (sends(HALF_A_FRAME), 2, "a"),
        (sends(b"", greets=False), 2, "a"),
        (resets(ErrorCodes.HTTP_1_1_REQUIRED), 1, OVER_HTTP1),
        (sends(b"HTTP/1.1 400 Bad Request\r\n\r\n", greets=False), 1, OVER_HTTP1),
        (resets(ErrorCodes.PROTOCOL_ERROR), 2, OVER_HTTP1),
        (goes_away(1, ErrorCodes.COMPRESSION_ERROR), 2, OVER_HTTP1),
        (sends(DATA_ON_STREAM_0), 2, OVER_HTTP1),
    ],
)
async def test_what_follows_a_fault(authority, autojump_clock, scene, attempts, answer):
    async with tls_gateway(authority, scene, answers) as rig:
        assert await text(rig) == answer
        assert rig.trace.attempts == attempts
        assert await text(rig) == answer
        await rig.gateway.upstreams.close_idle()
        await trio.sleep(REMEMBER_SECONDS)
        assert await text(rig) == "a"


async def test_a_server_that_never_greets_gets_http1(authority, autojump_clock):
    async with tls_gateway(authority, sends(b"", greets=False)) as rig:
        assert await text(rig) == OVER_HTTP1
    assert len(rig.peers) == 3


@pytest.mark.parametrize(("first_pong", "answer"), [(False, OVER_HTTP1), (True, "a")])
async def test_a_server_that_ignores_pings_is_told_from_a_bad_link(
    authority, autojump_clock, first_pong, answer
):
    async def deaf(peer):
        peer.answers_pings = first_pong
        await dies_after_the_head(peer)

    async with tls_gateway(authority, deaf, deaf, answers) as rig:
        assert await text(rig) == answer
        assert rig.trace.attempts == 3


async def test_endless_refusals_end(authority, autojump_clock):
    async with tls_gateway(authority, goes_away(0), more=NO_RECOVERY) as rig:
        assert (await rig.send(question())).status == 502
    assert len(rig.peers) == 2


async def test_an_answer_before_the_request_is_whole(authority, autojump_clock):
    async def scene(peer):
        peer.opens_window = False
        await peer.pause(1)
        peer.h2.send_headers(peer.number, [(":status", "413")], end_stream=True)
        peer.h2.reset_stream(peer.number, ErrorCodes.NO_ERROR)
        await peer.flush()
        await peer.play_dead()

    async with tls_gateway(authority, scene, answers, more=NO_RECOVERY) as rig:
        await text(rig, system="x" * 200_000)
        assert rig.trace.cause is Cause.TOO_LARGE
        assert await text(rig) == "a"


class NoDescriptorForHttp2:
    @staticmethod
    def find_spec(name, *_):
        if name == "streamkeel.net.http2":
            raise OSError(errno.EMFILE, "Too many open files")


async def test_failing_to_load_is_a_passing_fault(
    authority, monkeypatch, autojump_clock
):
    async with tls_gateway(authority, answers) as rig:
        with monkeypatch.context() as patch:
            patch.delitem(sys.modules, "streamkeel.net.http2", raising=False)
            patch.setattr(sys, "meta_path", [NoDescriptorForHttp2, *sys.meta_path])
            seen = await rig.send(question())
        assert seen.status == 502
        assert b"Too many open files" in seen.body
        assert await text(rig) == "a"
