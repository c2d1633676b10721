"""When a busy gateway lets a stream's events gather, on the mock clock."""

import pytest
import trio
from core.helpers import gateway, goes_on_with
from core.tls_peer import tls_gateway
from plays import DIALECTS, says
from relay.pair import open_pair

from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faults import paced
from streamkeel.lab.frames import frames
from streamkeel.lab.upstream import Play
from streamkeel.runtime.beat import BEAT_SECONDS, BUSY_REQUESTS, FAR_END_SECONDS, Beat

WORDS = [f"w{number} " for number in range(60)]
TEXT = "".join(WORDS)
QUICK = BEAT_SECONDS / 4


async def ask_together(rig, count=BUSY_REQUESTS):
    replies = []

    async def ask(delay):
        await trio.sleep(delay)
        replies.append(await rig.send(question()))

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(ask, number * 0.0007)
    return replies


def delays(seen, every, words=WORDS):
    """Of each word, from when a Gemini upstream sent it."""
    return [
        next(time for time, data in seen.chunks if word.encode() in data)
        - every * (number + 1)
        for number, word in enumerate(words)
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_quick_streams_are_whole_in_fewer_writes(dialect, autojump_clock):
    async with gateway(dialect, says(*WORDS, every=QUICK)) as rig:
        replies = await ask_together(rig)
    for seen in replies:
        assert seen.text == TEXT
        assert violations(seen, model="claude-test") == []
        assert len(seen.chunks) < len(WORDS) / 2


async def test_no_word_waits_longer_than_a_beat(autojump_clock):
    async with gateway("gemini", says(*WORDS, every=QUICK)) as rig:
        replies = await ask_together(rig)
    for seen in replies:
        first, *later = delays(seen, QUICK)
        assert first == pytest.approx(0, abs=1e-6)
        assert BEAT_SECONDS / 2 < max(later) < BEAT_SECONDS + 1e-6


async def test_in_a_relay_only_the_far_end_waits(autojump_clock):
    async with open_pair("gemini", says(*WORDS, every=QUICK)) as pair:
        replies = await ask_together(pair)
    for seen in replies:
        assert BEAT_SECONDS < max(delays(seen, QUICK)) < FAR_END_SECONDS + 1e-6


@pytest.mark.parametrize(
    ("requests", "every", "words"),
    [
        (BUSY_REQUESTS - 1, QUICK, WORDS),
        (BUSY_REQUESTS, BEAT_SECONDS * 1.1, WORDS),
        (BUSY_REQUESTS, QUICK, [word + "x" * 20_000 for word in WORDS[:9]]),
    ],
    ids=["few requests", "a slow stream", "large reads"],
)
async def test_nothing_waits(requests, every, words, autojump_clock):
    async with gateway("gemini", says(*words, every=every)) as rig:
        replies = await ask_together(rig, requests)
    for seen in replies:
        assert max(delays(seen, every, words)) == pytest.approx(0, abs=1e-6)


async def test_a_cut_between_beats_is_mended(autojump_clock):
    cut = Play(paced(frames("gemini", WORDS)[:30], QUICK), "reset")
    plays = [cut] * BUSY_REQUESTS
    async with gateway("gemini", *plays, goes_on_with(TEXT)) as rig:
        replies = await ask_together(rig)
    assert [seen.text for seen in replies] == [TEXT] * BUSY_REQUESTS


async def test_over_http2_the_window_stays_open(authority, autojump_clock):
    words = [word + "x" * 1_000 for word in WORDS * 20]  # more than one window

    async def scene(peer):
        await peer.request()
        await peer.head()
        for frame in frames("gemini", words):
            peer.h2.send_data(peer.number, frame)
            await peer.flush()
            await peer.pause(QUICK)
        peer.h2.end_stream(peer.number)
        await peer.flush()

    async with tls_gateway(authority, scene) as rig:
        rig.gateway.generation.budget.requests = BUSY_REQUESTS
        seen = await rig.send(question(max_tokens=10**6))
    assert seen.text == "".join(words)
    assert len(seen.chunks) < len(words) / 2


async def test_the_others_wake_if_the_timekeeper_is_cancelled(autojump_clock):
    beat = Beat(lambda: BUSY_REQUESTS)

    async def keep_time():
        with trio.move_on_after(QUICK):
            await beat.wait()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_time)
        await trio.sleep(QUICK / 2)
        await beat.wait()
        assert trio.current_time() == pytest.approx(QUICK)
