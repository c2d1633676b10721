"""Upgrades under load, with real processes on loopback.

python -m tools.upgrade

It takes about a minute. A row that misses its limit gives exit status 1.
"""

import itertools
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from rig.children import free_port, raise_descriptor_limit, scratch_home
from rig.processes import connect, serve, upstream, wait_for
from rig.relay import paired
from rig.upgrades import failed_upgrade, is_running, upgrade
from streamkeel.lab import client
from streamkeel.lab.contract import violations
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play

STREAMS = 200
EVENT_SECONDS = 0.5
NEWCOMER_SECONDS = 0.1
LONGEST_WAIT = 2
WORD = "word "
SHORT = "Short."
# So that nothing which a stop would have cut can pass.
NO_DRAIN = "[timeouts]\ndrain = 0\n"


@dataclass
class Load:
    """Streams that last until it is over, and a steady flow of short requests."""

    url: str = ""
    is_over: bool = False
    refused: int = 0
    streams: list[client.Seen] = field(default_factory=list)
    newcomers: list[client.Seen] = field(default_factory=list)
    words_sent: list[int] = field(default_factory=list)  # for each stream
    waits: list[float] = field(default_factory=list)  # for a newcomer's whole reply

    def script(self, request):
        if len(self.words_sent) < STREAMS:
            self.words_sent.append(0)
            return Play(self._long_reply(len(self.words_sent) - 1))
        return Play(frames("gemini", [SHORT]))

    def _long_reply(self, number):
        first, *last = frames("gemini", [WORD, SHORT])
        while not self.is_over:
            self.words_sent[number] += 1
            yield from (first, EVENT_SECONDS)
        yield from last

    async def around(self, work):
        async with trio.open_nursery() as nursery:
            for _ in range(STREAMS):
                nursery.start_soon(self._ask, self.streams)
                await trio.sleep(0.005)
            while not all(seen.chunks for seen in self.streams):
                await trio.sleep(0.1)
            nursery.start_soon(self._keep_arriving, nursery)
            try:
                await trio.to_thread.run_sync(work)
            finally:
                self.is_over = True

    async def _keep_arriving(self, nursery):
        while not self.is_over:
            nursery.start_soon(self._arrive)
            await trio.sleep(NEWCOMER_SECONDS)

    async def _arrive(self):
        began = trio.current_time()
        await self._ask(self.newcomers)
        self.waits.append(trio.current_time() - began)

    async def _ask(self, found):
        try:
            sock = connect(self.url)
        except OSError:
            self.refused += 1
            return
        found.append(client.Seen())
        await client.exchange(sock, client.request_bytes(client.question()), found[-1])

    def rows(self, upstream_requests):
        asked = len(self.streams) + len(self.newcomers)
        refused = self.refused + sum(not _is(seen, SHORT) for seen in self.newcomers)
        figure = f"{refused} of {len(self.waits)}"
        yield "new requests refused", figure, refused == 0
        sent = sorted(WORD * count + SHORT for count in self.words_sent)
        streams = sorted(self.streams, key=lambda seen: seen.text)
        whole = sum(map(_is, streams, sent))
        yield "streams cut", f"{STREAMS - whole} of {STREAMS}", whole == STREAMS
        again = upstream_requests - asked
        yield "asked of the provider again", str(again), again == 0
        wait, pause = max(self.waits), max(map(_longest_pause, self.streams))
        yield "longest new request", f"{wait:.2f} s", wait <= LONGEST_WAIT
        yield "longest pause in a stream", f"{pause:.2f} s", pause <= LONGEST_WAIT


def _is(seen, text):
    if seen.status != 200 or violations(seen, model="claude-test", keepalive=None):
        return False
    return seen.text == text


def _longest_pause(seen):
    times = [at for at, data in seen.chunks if WORD.encode() in data]
    return max((b - a for a, b in itertools.pairwise(times)), default=0)


@contextmanager
def one_gateway(scratch, settings):
    """The gateway to upgrade, and the address for clients."""
    with serve(scratch, settings) as gateway:
        yield gateway, gateway.url


@contextmanager
def far_end(scratch, settings):
    far_settings, near_settings = paired(scratch / "far", settings, free_port())
    with (
        serve(scratch / "far", far_settings) as far,
        serve(scratch / "near", near_settings) as near,
    ):
        yield far, near.url


def measure(set_up):
    """An upgrade that fails, and then three in a row."""
    load, workers = Load(), []

    def upgrades():
        settings = gateway.config.read_text()
        gateway.config.write_text("slip = 1")
        failed_upgrade(gateway)
        gateway.config.write_text(settings)
        for _ in range(3):
            workers.append(upgrade(gateway))
        time.sleep(2)

    with (
        scratch_home() as scratch,
        upstream(load.script) as provider,
        set_up(scratch, settings_for(provider.url, more=NO_DRAIN)) as (gateway, url),
    ):
        load.url = url
        trio.run(load.around, upgrades)
        wait_for(lambda: not any(map(is_running, workers[:-1])), "old ones to exit")
        gateway.process.terminate()
        gateway.process.wait()
    return load.rows(len(provider.requests))


def main():
    raise_descriptor_limit()
    failed = False
    for name, set_up in (("one gateway", one_gateway), ("a relay's far end", far_end)):
        print(name)
        for what, figure, is_good in measure(set_up):
            print(f"{'ok' if is_good else 'FAIL':5}{what:30}{figure}", flush=True)
            failed |= not is_good
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
