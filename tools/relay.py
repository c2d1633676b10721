"""What a relay pair costs, with real processes and TLS on loopback.

It takes about four minutes. A row that misses its limit gives exit status 1.
"""

import argparse
import itertools
import statistics
import sys
import time
from contextlib import contextmanager

import trio

from rig.children import free_port, raise_descriptor_limit, scratch_home
from rig.processes import connect, serve, upstream
from rig.relay import paired, real_pair
from streamkeel.lab import client
from streamkeel.lab.faults import paced
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play

NO_LEDGER = "[ledger]\nenabled = false\n"
STREAMS = 2000
OPENED_AT_ONCE = 20
GRACE = 20
LIMIT_MB = 64
SETTLING = 110  # idle connections close after 75 s, and pages go back every 30 s


def says(words, every):
    play = Play(paced(frames("gemini", words), every))
    return lambda request: play


def numbered(count, width=8):
    return [f"{number:{width}}" for number in range(count)]


def longest_pauses(kind, trials):
    """In a stream of an event every 5 ms, whose link dies once."""
    words = numbered(200)
    mishaps = itertools.cycle([Mishap(kind, seconds=0.5), Mishap()]).__next__
    pauses = []
    with (
        scratch_home() as scratch,
        upstream(says(words, 0.005)) as provider,
        real_pair(scratch, settings_for(provider.url), mishaps) as ends,
    ):
        for _ in range(trials):
            seen = ends.near.send(client.question())
            assert seen.text == "".join(words)
            times = [at for at, data in seen.chunks if b"keepalive" not in data]
            pauses.append(max(b - a for a, b in itertools.pairwise(times)))
    assert len(provider.requests) == len(ends.link.deaths) == trials
    return pauses


def faults():
    for kind, trials, limit in (("cut", 20, 0.1), ("silence", 3, 8)):
        pauses = longest_pauses(kind, trials)
        middle, worst = statistics.median(pauses) * 1000, max(pauses) * 1000
        figure = f"median {middle:.0f} ms, worst {worst:.0f} ms of {trials}"
        yield f"longest pause at a {kind}", figure, max(pauses) < limit


@contextmanager
def far_end(scratch, provider, more=""):
    """The far end, and a function that starts a near end for it."""
    settings = settings_for(provider.url, more=NO_LEDGER + more)
    far_settings, near_settings = paired(scratch / "far", settings, free_port())
    with serve(scratch / "far", far_settings) as far:
        yield far, lambda name: serve(scratch / name, near_settings + NO_LEDGER)


def held_mb(far):
    lines = far.get("/metrics").body.decode().splitlines()
    [line] = [line for line in lines if line.startswith("streamkeel_buffered_bytes ")]
    return float(line.split()[1]) / 2**20


class Talker:
    """A script whose replies bring 1 kB every 10 s, until they are told to end."""

    def __init__(self):
        self.is_to_end = False
        self._words = numbered(200, width=1000)
        self._frames = frames("gemini", self._words)

    def __call__(self, request):
        return Play(self._steps())

    def said(self, seen):
        """Whether that is one whole reply."""
        words = self._words[: len(seen.text) // 1000 or 1]
        return (seen.text, seen.stop_reason) == ("".join(words), "end_turn")

    def _steps(self):
        for frame in self._frames[:-1]:
            yield from (frame, 10)
            if self.is_to_end:
                break
        yield self._frames[-1]


async def until(condition):
    with trio.fail_after(180):
        while not condition():
            await trio.sleep(0.02)


def memory():
    """Three near ends, of which one is killed when all the streams are under way."""
    more = f"[relay]\ngrace = {GRACE}\n[limits]\nbuffered_mb = {LIMIT_MB}\n"
    talker, samples = Talker(), []
    streams = [client.Seen() for _ in range(STREAMS)]
    living = [seen for number, seen in enumerate(streams) if number % 3]
    request = client.request_bytes(client.question())

    async def sample():
        while True:
            samples.append(await trio.to_thread.run_sync(held_mb, far))
            await trio.sleep(1)

    async def run(nears):
        """Returns the seconds from the kill until the provider is rid of that third."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sample)
            for number, seen in enumerate(streams):
                sock = connect(nears[number % 3].url)
                nursery.start_soon(client.exchange, sock, request, seen)
                if number % OPENED_AT_ONCE == 0:
                    await until(lambda seen=seen: seen.status)
            await until(lambda: all(seen.status for seen in streams))
            nears[0].process.kill()
            killed = trio.current_time()
            await until(lambda: provider.open_connections <= len(living))
            seconds, talker.is_to_end = trio.current_time() - killed, True
            await until(lambda: all(seen.end_time for seen in living))
            nursery.cancel_scope.cancel()
        return seconds

    with (
        scratch_home() as scratch,
        upstream(talker) as provider,
        far_end(scratch, provider, more) as (far, near_end),
    ):
        before = far.resident_kb() / 1024
        with near_end("a") as a, near_end("b") as b, near_end("c") as c:
            seconds = trio.run(run, [a, b, c])
        time.sleep(SETTLING)
        held, after = held_mb(far), far.resident_kb() / 1024
        peak = far.peak_kb() / 1024
    whole, asked = sum(map(talker.said, living)), len(provider.requests)
    yield "whole at the other two", f"{whole} of {len(living)}", whole == len(living)
    yield "requests to the provider", asked, asked == STREAMS
    yield "the third cancelled after", f"{seconds:.1f} s", GRACE <= seconds < GRACE + 10
    yield "held at most", f"{max(samples):.1f} MB", max(samples) <= LIMIT_MB
    yield "held after the grace", f"{held:.1f} MB", held == 0
    figure = f"{before:.0f} MB before, {peak:.0f} at most, {after:.0f} after"
    yield "resident", figure, after < peak


def main():
    parts = {"faults": faults, "memory": memory}
    parser = argparse.ArgumentParser(prog="python -m tools.relay", description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default both")
    chosen = parser.parse_args().part
    raise_descriptor_limit()
    failed = False
    for name in [chosen] if chosen else parts:
        for what, figure, is_good in parts[name]():
            print(f"{'ok' if is_good else 'FAIL':5}{what:28}{figure}", flush=True)
            failed |= not is_good
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
