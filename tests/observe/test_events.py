import errno
import json
from contextlib import asynccontextmanager

import pytest
import trio
from observe.scenes import ANSWER, BUSY, GATEWAY_KEY, answer, locked, two_upstreams
from trio_websocket import ConnectionClosed, ConnectionRejected, wrap_client_stream

from streamkeel.core.attempt import Record
from streamkeel.lab.client import UPGRADE, question, request_bytes
from streamkeel.lab.rig import KEY, open_rig
from streamkeel.lab.upstream import in_turn
from streamkeel.observe.events import ANSWER_SECONDS
from streamkeel.observe.page import FILES, MAX_VIEWERS
from streamkeel.observe.snapshot import LIVE_ROWS
from streamkeel.observe.trace import MAX_MARKS, Trace

HANDSHAKE = request_bytes(b"", UPGRADE, "GET", "/events")


@asynccontextmanager
async def viewer(rig, **options):
    stream = trio.SocketStream(trio.socket.from_stdlib_socket(rig.connect()))
    async with stream, trio.open_nursery() as nursery:
        yield await wrap_client_stream(
            nursery, stream, "localhost", "/events", **options
        )
        nursery.cancel_scope.cancel()


async def get(rig, path, headers=None):
    return await rig.send(b"", headers, "GET", path)


async def test_a_viewer_follows_a_request_and_sees_none_of_its_text(autojump_clock):
    async with (
        open_rig(two_upstreams(), in_turn(BUSY, BUSY, answer())) as rig,
        viewer(rig) as socket,
    ):
        rig.nursery.start_soon(rig.send, question())
        messages = [await socket.get_message() for _ in range(20)]
    during, after = json.loads(messages[5]), json.loads(messages[-1])
    [live], [ended] = during["live"], after["recent"]
    assert (live["outcome"], live["target"], live["marks"][-1][1]) == (
        None,
        "second/claude-test",
        "text",
    )
    assert (ended["id"], ended["outcome"], after["live"]) == (
        live["id"],
        "recovered",
        [],
    )
    [fault] = during["upstreams"][0]["faults"]
    assert fault["cause"] == "busy"
    assert 20 < fault["cooling"] < 30
    assert after["tokens"]["input_tokens"] == 100
    for private in ("keels", "wörd", "Hm.", "Try later", KEY):
        assert private not in "".join(messages)


async def test_each_mark_names_its_target_in_a_timeline_that_was_thinned(
    autojump_clock,
):
    script = in_turn(*[BUSY] * 95, answer(pace=0))
    config = two_upstreams("recovery.attempts = 100")
    async with open_rig(config, script) as rig:
        await rig.send(question())
        [row] = (await get(rig, "/events")).json["recent"]
    assert len(row["marks"]) == MAX_MARKS
    named = [
        (time, row["legs"][leg]["target"])
        for time, what, _, leg in row["marks"]
        if what == "failure"
    ]
    assert {target for _, target in named} == {
        "first/gemini-3.8-flash",
        "second/claude-test",
    }
    assert set(named) <= {(r.ended, r.target) for r in rig.trace.records if r.cause}


async def test_only_the_static_files_need_no_key(autojump_clock):
    async with open_rig(locked(), answer()) as rig:
        for path in FILES:
            seen = await get(rig, path)
            assert seen.status == 200
            assert "default-src 'none'" in seen.headers["content-security-policy"]
        for path in ("/events", "/metrics"):
            assert (await get(rig, path)).status == 401
            reply = await get(rig, path, {"authorization": f"Bearer {GATEWAY_KEY}"})
            assert reply.status == 200
        assert (await get(rig, "/events", UPGRADE)).status == 401


async def test_with_no_descriptor_left_the_page_is_served_and_the_metrics_say_so(
    autojump_clock, monkeypatch
):
    def opens_a_file(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    async with open_rig(two_upstreams(), answer()) as rig:
        with monkeypatch.context() as patch:
            patch.setattr("pathlib.Path.read_bytes", opens_a_file)
            patch.setattr("streamkeel.observe.metrics.render", opens_a_file)
            assert (await get(rig, "/")).status == 200
            seen = await get(rig, "/metrics")
    assert seen.status == 503
    assert "file descriptors" in seen.json["error"]["message"]


async def test_another_sites_page_cannot_watch(autojump_clock):
    async with open_rig(two_upstreams(), answer()) as rig:
        with pytest.RaisesGroup(
            pytest.RaisesExc(ConnectionRejected, check=lambda e: e.status_code == 403)
        ):
            async with viewer(rig, extra_headers=[(b"origin", b"http://site.example")]):
                pass


async def test_a_new_key_shuts_out_a_viewer_with_the_old(autojump_clock):
    offered = ["streamkeel", "key." + GATEWAY_KEY.encode().hex()]
    async with (
        open_rig(locked(), answer()) as rig,
        viewer(rig, subprotocols=offered) as socket,
    ):
        assert socket.subprotocol == "streamkeel"
        await socket.get_message()
        rig.gateway.config = locked("OTHER_KEY")
        with pytest.raises(ConnectionClosed):
            await socket.get_message()


async def test_stalled_viewers_are_bounded_slow_no_stream_and_are_dropped(
    autojump_clock,
):
    async with open_rig(two_upstreams(), answer()) as rig:
        alone = await rig.send(question())
        stalled = [rig.connect() for _ in range(MAX_VIEWERS)]
        for sock in stalled:
            sock.sendall(HANDSHAKE)
        watched = await rig.send(question())
        assert (watched.text, watched.end_time) == (ANSWER, alone.end_time)
        assert (await get(rig, "/events", UPGRADE)).status == 503
        assert rig.gateway.open_requests == 0
        await trio.sleep(ANSWER_SECONDS)
        assert rig.gateway.page.viewers == 0
        for sock in stalled:
            with sock:
                assert sock.recv(2**20).count(b'"now"') == 1


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (HANDSHAKE.replace(b"version: 13", b"version: 7"), b"426"),
        (HANDSHAKE.replace(b"sec-websocket-key", b"other"), b"400"),
        (HANDSHAKE.replace(b"GET", b"HEAD"), b"400"),
        (
            HANDSHAKE.replace(b"upgrade:", b"sec-websocket-protocol: \xff\r\nupgrade:"),
            b"400",
        ),
        (HANDSHAKE, b"101"),
    ],
    ids=["old version", "no nonce", "HEAD", "not ASCII", "good"],
)
@pytest.mark.parametrize(
    "then",
    [b"\xff" * 50, b"\x88\x80\0\0\0\0", b"\x81\xfe\x10\0" + bytes(4100)],
    ids=len,
)
async def test_a_viewer_that_breaks_the_protocol_is_let_go(
    autojump_clock, data, status, then
):
    async with open_rig(two_upstreams(), answer()) as rig:
        with rig.connect() as sock:
            sock.sendall(data)
            await trio.sleep(0.5)
            sock.sendall(then)
            await trio.sleep(ANSWER_SECONDS)
            assert rig.gateway.page.viewers == 0
            assert sock.recv(12) == b"HTTP/1.1 " + status


async def test_a_snapshot_of_5000_streams_is_small_and_puts_trouble_first(
    autojump_clock,
):
    async with (
        open_rig(two_upstreams(), in_turn(answer("reset", after=5), answer())) as rig,
        trio.open_nursery() as clients,
    ):
        for n in range(5000):
            rig.gateway.monitor.opened(
                Trace(
                    str(n),
                    trio.current_time() - 1,
                    records=[Record("first", "first/model", 0, False)],
                )
            )
        clients.start_soon(rig.send, question())
        await trio.sleep(3)
        seen = await get(rig, "/events")
    assert seen.json["open"] == seen.json["upstreams"][0]["open"] == 5001
    assert [row["cause"] for row in seen.json["live"]] == [None] * (LIVE_ROWS - 1) + [
        "reset"
    ]
    assert len(seen.body) < 20_000


async def test_clean_traffic_does_not_wash_out_a_failure(autojump_clock):
    async with open_rig(two_upstreams(), answer(after=None, pace=0)) as rig:
        await rig.send(b"{")
        for _ in range(40):
            await rig.send(question())
        recent = (await get(rig, "/events")).json["recent"]
    assert len(recent) < 41
    assert recent[-1]["outcome"] == "refused"
