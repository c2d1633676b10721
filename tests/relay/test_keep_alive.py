"""One connection for many replies, and each way in which it can end."""

import itertools
import re

import pytest
import trio
import trustme
from core.helpers import cut_after
from core.tls_peer import HOST, tls_gateway
from plays import error, says
from relay.pair import FAR_KEY, NEAR, OUTAGE, far_config, in_order, open_pair
from relay.test_far_end import ENVELOPE, KEY, LOG, PATH

from streamkeel.config import settings
from streamkeel.lab.client import question, request_bytes
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import frames
from streamkeel.lab.upstream import Play
from streamkeel.net.wire import Wire
from streamkeel.protocols.relay import names
from streamkeel.routing.config import Config

HELLO = says("Hello.")
KEEP = {**KEY, "connection": "keep-alive"}
LAST_CHUNK = b"\r\n0\r\n\r\n"


def methods(pair):
    """The requests that each connection carried."""
    find = re.compile(rb"(POST|GET|DELETE) /relay/").findall
    return [b" ".join(find(bytes(upload))).decode() for upload in pair.link.uploads]


def request(number=0, headers=KEEP, path=None):
    whole = request_bytes(ENVELOPE, headers, "POST", path or f"{PATH}{number}")
    return whole.replace(b"connection: close\r\n", b"")


async def read_until(wire, end=None):
    """Or until the far end closes."""
    seen = b""
    while not (end and seen.endswith(end)) and (data := await wire.receive()):
        seen += data
    return seen


async def kept_connection(pair):
    wire = Wire(pair.connect(pair.far.handle))
    wire.write(request())
    assert b"connection: close" not in await read_until(wire, LAST_CHUNK)
    return wire


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("text", ["Hello.", "long " * 200_000], ids=["short", "long"])
async def test_replies_in_turn_share_one_connection(autojump_clock, stream, text):
    async with open_pair("gemini", says(text)) as pair:
        for _ in range(3):
            seen = await pair.send(question(stream=stream))
            assert (seen.text, seen.closed) == (text, True)
            assert seen.headers["connection"] == "close"
            await trio.sleep(names.IDLE_SECONDS - 1)
    assert methods(pair) == ["POST POST POST"]
    assert "connection" not in pair.provider.requests[0].headers


async def test_what_one_request_lost_is_not_held_against_the_next(autojump_clock):
    lingers = Play(frames("anthropic", ["Hello."]), "stall")
    async with open_pair("anthropic", lingers, HELLO) as pair:
        for _ in range(5):
            assert (await pair.send(question())).text == "Hello."
            await trio.sleep(2)
    assert (len(methods(pair)), pair.provider.connections) == (1, 2)


async def test_a_reload_in_an_upload_closes_it_too(autojump_clock):
    async with open_pair("gemini", HELLO) as pair:
        wire = await kept_connection(pair)
        wire.write(request(1)[:-1])
        await trio.sleep(1)
        pair.far.adopt(far_config("gemini"))
        wire.write(request(1)[-1:])
        assert (await read_until(wire)).endswith(LAST_CHUNK)
        wire.close()
        assert trio.current_time() == 1


async def test_one_that_was_idle_for_longer_is_not_tried(autojump_clock):
    dies_unseen = in_order(Mishap("silence", seconds=1))
    async with open_pair("gemini", HELLO, mishaps=dies_unseen) as pair:
        await pair.send(question())
        await trio.sleep(names.IDLE_SECONDS)
        seen = await pair.send(question())
    assert (seen.text, seen.end_time, methods(pair)) == ("Hello.", 0, ["POST"] * 2)


async def test_a_link_that_kills_idle_connections_costs_one_wait(autojump_clock):
    dies_unseen = itertools.repeat(Mishap("silence", seconds=1)).__next__
    async with open_pair("gemini", HELLO, mishaps=dies_unseen) as pair:
        waits = []
        for _ in range(4):
            seen = await pair.send(question())
            assert seen.text == "Hello."
            waits.append(round(seen.end_time))
            await trio.sleep(2)
    assert (waits, len(pair.provider.requests)) == ([0, 7, 0, 0], 4)


@pytest.mark.parametrize("kind", ["cut", "silence"])
async def test_after_a_cut_in_a_reply_none_is_kept(autojump_clock, kind):
    faults = in_order(Mishap(kind, seconds=1))
    slowly = says("One", " two.", every=2)
    async with open_pair("gemini", slowly, HELLO, mishaps=faults) as pair:
        for _ in range(3):
            await pair.send(question())
    assert methods(pair) == ["POST", "GET", "POST", "POST"]


@pytest.mark.parametrize("kind", ["cut", "silence"])
@pytest.mark.parametrize("way", ["bytes_up", "bytes_down"])
@pytest.mark.parametrize("further", [1, 400])
async def test_a_loss_in_the_second_request_costs_no_second_answer(
    autojump_clock, kind, way, further
):
    async with open_pair("gemini", HELLO) as pair:
        await pair.send(question())
        sent = bytes(pair.link.uploads[0])
        wire = Wire(pair.connect(pair.far.handle))
        wire.write(sent.replace(b"/replies/", b"/replies/0"))
        sizes = {"bytes_up": len(sent)}
        sizes["bytes_down"] = len(await read_until(wire, LAST_CHUNK))
        wire.close()
    faults = in_order(Mishap(kind, **{way: sizes[way] + further}))
    async with open_pair("gemini", HELLO, mishaps=faults) as pair:
        texts = [(await pair.send(question())).text for _ in range(2)]
    assert (texts, len(pair.provider.requests)) == (["Hello."] * 2, 2)
    assert len(pair.link.deaths) == pair.near_trace.attempts == 1


async def test_nor_does_an_outage_that_begins_as_the_request_arrives(autojump_clock):
    async def outage():
        pair.far_is_up = False
        await trio.sleep(30)
        pair.far_is_up = True

    async with open_pair("gemini", HELLO) as pair:
        await pair.send(question())
        size = len(pair.link.uploads[0])
    faults = in_order(Mishap(bytes_up=2 * size), OUTAGE)
    async with open_pair("gemini", HELLO, mishaps=faults) as pair:
        await pair.send(question())
        pair.at(0, outage)
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == ("Hello.", 2)
    assert pair.near_trace.attempts == 1


async def test_a_far_end_that_stopped_meanwhile_is_a_quick_error(autojump_clock):
    async with open_pair("gemini", HELLO) as pair:
        await pair.send(question())
        pair.at(0, pair.restart_far, 100)
        await trio.sleep(1)
        seen = await pair.send(question())
    assert seen.status == 502 and seen.end_time < 5


async def test_one_that_stops_as_the_request_goes_out_costs_at_most_the_grace(
    autojump_clock,
):
    async def stop():
        pair.far_is_up = False
        pair.far.far_end.stop()

    second_target = """
        [upstreams.direct]
        kind = "gemini"
        base_url = "http://localhost:2"
        api_key_env = "FAR_KEY"
        [[routes]]
        match = "*"
        targets = ["relay", "direct/gemini-test"]
    """
    async with open_pair("gemini", HELLO, near=second_target) as pair:
        await pair.send(question())
        await trio.sleep(1)
        pair.rig.nursery.start_soon(stop)
        seen = await pair.send(question())
    assert (seen.text, pair.near_trace.target) == ("Hello.", "direct/gemini-test")
    assert len(pair.provider.requests) == 2
    assert seen.end_time < names.USUAL_GRACE + 5


@pytest.mark.parametrize("play", [error(400), cut_after("Only a start")])
async def test_a_failure_ends_its_connection(autojump_clock, play):
    async with open_pair("gemini", play) as pair:
        await pair.send(question())
        await trio.sleep(0.1)
        assert pair.near_trace.outcome in ("refused", "cut")
        assert len(pair.far.far_end.connections) == 0


async def test_the_far_end_closes_an_idle_one_without_a_word(autojump_clock):
    async with open_pair("gemini", HELLO) as pair:
        wire = await kept_connection(pair)
        assert await read_until(wire) == b""
        assert trio.current_time() == names.KEPT_SECONDS
        wire.close()


@pytest.mark.parametrize("when", [1, 5], ids=["in a reply", "idle"])
@pytest.mark.parametrize("event", ["stop", "reload"])
async def test_a_stop_or_a_reload_closes_it_at_once(autojump_clock, event, when):
    async def act():
        if event == "stop":
            return pair.far.far_end.stop()
        pair.far.adopt(far_config("gemini"))

    async with open_pair("gemini", says("One", " two.", every=1)) as pair:
        pair.at(when, act)
        wire = await kept_connection(pair)
        ended = trio.current_time()
        assert await read_until(wire) == b""
        assert trio.current_time() == max(ended, when)
        await trio.sleep(0.01)
        assert len(pair.far.far_end.connections) == 0
        wire.close()


@pytest.mark.parametrize(
    ("second", "status"),
    [
        (request(1, {"connection": "keep-alive"}), 401),
        (request_bytes(question(), KEEP), 200),
        (request(1, KEY), 200),
        (request(path="/relay/1/replies/1"), 400),
        (b"no request\r\n\r\n", 400),
    ],
    ids=["no key", "an agent", "an earlier near end", "a bad id", "not HTTP"],
)
async def test_each_request_is_judged_anew(autojump_clock, second, status):
    async with open_pair("gemini", HELLO) as pair:
        wire = await kept_connection(pair)
        wire.write(second)
        seen = await read_until(wire)
        wire.close()
        assert trio.current_time() == 0
    assert seen.startswith(b"HTTP/1.1 %d" % status)
    assert b"connection: close" in seen.lower()


async def test_a_key_that_has_changed_shuts_a_kept_connection_out(autojump_clock):
    async with open_pair("gemini", HELLO) as pair:
        await pair.send(question())
        pair.far.config = far_config("gemini", key=FAR_KEY + "-renewed")
        seen = await pair.send(question())
    assert (seen.status, methods(pair)) == (401, ["POST POST"])


async def test_a_request_sent_ahead_of_its_turn_is_not_served(autojump_clock):
    async with open_pair("gemini", HELLO) as pair:
        wire = Wire(pair.connect(pair.far.handle))
        wire.write(request(0) + request(1))
        assert (await read_until(wire)).count(b"HTTP/1.1") == 1
        wire.close()
    assert len(pair.provider.requests) == 1


async def test_a_far_end_that_records_saves_each_reply(autojump_clock, tmp_path):
    far = f"[recording]\ndirectory = '{tmp_path}'\nkeep = 'all'"
    async with open_pair("gemini", HELLO, far=far) as pair:
        for _ in range(2):
            await pair.send(question())
    assert (methods(pair), len(list(tmp_path.glob("*.jsonl")))) == (["POST"] * 2, 2)


async def test_behind_an_http2_proxy_a_silence_is_noticed_too(
    autojump_clock, tmp_path, monkeypatch
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    pieces = [LOG[:100], LOG[100:]]

    async def sends_a_piece(peer):
        await peer.request()
        head = [(b":status", b"200"), names.MARK, (names.TAG, b"t")]
        peer.h2.send_headers(peer.number, head)
        peer.h2.send_data(peer.number, pieces.pop(0), end_stream=not pieces)
        await peer.flush()
        await peer.play_dead()

    near = settings.parse(NEAR.replace("http://localhost:1", f"https://{HOST}"))
    async with tls_gateway(authority, sends_a_piece) as rig:
        rig.gateway.config = Config(near, {"FAR_KEY": FAR_KEY})
        seen = await rig.send(question())
    assert (seen.text, seen.end_time) == ("Hello.", names.DEAD_SECONDS)
    assert b"connection" not in rig.peers[0].headers
