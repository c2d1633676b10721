"""A request's memory is free when it ends, however it ends.

What is in a cycle waits for a full collection. Those are rare, and one cycle can keep
a whole history, outside `limits.buffered_mb`.
"""

import gc
import os
from contextlib import contextmanager

import pytest
import trio
from core.helpers import cut_after, gateway, goes_on_with
from core.tls_peer import answers, tls_gateway
from plays import DIALECTS, error, says
from relay.pair import OUTAGE, in_order, open_pair

from streamkeel.lab import client
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.faults import Fault, broken, paced
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.upstream import Play
from streamkeel.runtime.alarm import Alarm

WORDS = [f"w{number} " for number in range(30)]
ITEMS = [Think("Hm."), *WORDS, Call("save", {"text": "a" * 300})]


def is_the_gateways(thing):
    module = type(thing).__module__
    return module.startswith("streamkeel.") and not module.startswith("streamkeel.lab")


@contextmanager
def no_cycles():
    gc.freeze()  # so that only what is made from here on is visited
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield
        gc.collect()
        found = {type(each).__name__ for each in gc.garbage if is_the_gateways(each)}
        assert not found
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.unfreeze()


def request(protocol="anthropic", stream=True):
    question = Question(stream=stream, tools={"save": {"type": "object"}})
    posted = CALLERS[protocol].ask(question)
    return client.request_bytes(posted.body, posted.headers, path=posted.path)


async def ask(rig, protocol="anthropic", stream=True):
    await client.exchange(rig.connect(), request(protocol, stream))
    await trio.sleep(1)


def breaks(fault, share):
    def play(request):
        whole = frames(request.dialect, ITEMS)
        at = int(share * sum(map(len, whole)))
        return broken(request.dialect, paced(whole, 0.1), fault, at)

    return play


def test_the_check_finds_a_cycle():
    with pytest.raises(AssertionError, match="Alarm"), no_cycles():
        ring = [Alarm()]
        ring.append(ring)
        del ring


@pytest.mark.parametrize("protocol", CALLERS)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_replies_that_are_whole_or_mended(dialect, protocol, autojump_clock):
    whole = says(*ITEMS)
    plays = [whole, whole]
    for fault in Fault:
        for share in (0.05, 0.5, 0.9):
            plays += [breaks(fault, share), whole]
    async with gateway(dialect, *plays) as rig:
        with no_cycles():
            await ask(rig, protocol, stream=False)
            while len(rig.upstream.requests) < len(plays):
                await ask(rig, protocol)


@pytest.mark.parametrize(
    "plays",
    [
        [error(400)],
        [error(429)],
        [Play([], "reset")],
        [Play([], "stall")],
        [Play([], "reset", status=None)],
        [Play([], "stall", status=None)],
        [cut_after(*WORDS), error(500)],
        [cut_after(*WORDS)],
    ],
    ids=[
        *("refused", "limited", "reset", "silent", "reset with no head", "no head"),
        *("then down", "always cut"),
    ],
)
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_replies_that_fail(dialect, stream, plays, autojump_clock):
    async with gateway(dialect, *plays) as rig:
        with no_cycles():
            await ask(rig, stream=stream)
        assert rig.trace.outcome in ("refused", "cut")


async def test_a_client_that_leaves(autojump_clock):
    async with gateway("gemini", says(*WORDS, every=1)) as rig:
        with no_cycles():
            with rig.connect() as sock:
                sock.sendall(request())
                await trio.sleep(5)
            await trio.sleep(5)
        assert rig.trace.outcome == "client_left"


async def test_an_upstream_that_cannot_be_reached(autojump_clock):
    async with open_pair("gemini", says("a")) as pair:
        pair.far_is_up = False
        with no_cycles():
            assert (await pair.send(client.question())).status == 502
            await trio.sleep(1)


@pytest.mark.parametrize("fault", ["hangs up", "dies", "ragged"])
async def test_http2(fault, authority, autojump_clock):
    async def hangs_up(peer):
        await peer.request()
        await peer.head()

    async def dies(peer):
        await hangs_up(peer)
        await peer.play_dead()

    async def ends_raggedly(peer):
        """Its last record and the end of its socket arrive in one read."""
        await hangs_up(peer)
        await peer.pause(1)
        peer.h2.ping(bytes(8))
        peer.stream._ssl_object.write(peer.h2.data_to_send())
        with peer.stream.transport_stream.socket as sock:
            os.write(sock.fileno(), peer.stream._outgoing.read())

    scene = {"hangs up": hangs_up, "dies": dies, "ragged": ends_raggedly}[fault]
    async with tls_gateway(authority, scene, answers) as rig:
        with no_cycles():
            await ask(rig)
            await rig.gateway.upstreams.close_idle()
        assert rig.trace.outcome == "recovered"


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
async def test_a_relayed_error(path, autojump_clock):
    async with open_pair("anthropic", error(400)) as pair:
        with no_cycles():
            assert (await pair.send(client.question(), path=path)).status == 400
            await trio.sleep(1)


@pytest.mark.parametrize("mishap", [Mishap(bytes_down=900), OUTAGE], ids=str)
async def test_a_relay(mishap, autojump_clock):
    plays = breaks(Fault.RESET, 0.5), goes_on_with("".join(WORDS))
    async with open_pair("gemini", *plays, mishaps=in_order(mishap)) as pair:
        with no_cycles():
            assert (await pair.send(client.question())).text == "".join(WORDS)
            await trio.sleep(1)
