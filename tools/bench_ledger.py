"""The ledger's speed: `python -m tools.bench_ledger [--rows N]`.

It times the commands on a large ledger, and a tiny request with and without one.
"""

import argparse
import http.client
import json
import random
import resource
import statistics
import subprocess
import time
from contextlib import closing

from rig.children import HOST, isolated, scratch_home
from rig.processes import STREAMKEEL, serve_for_load, upstream
from streamkeel.lab.client import question
from streamkeel.lab.frames import frames
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play
from streamkeel.observe.ledger.books import GROUPS, Books
from streamkeel.observe.ledger.entry import LedgerEntry

DAYS = 365
BATCH = 10_000
ROUNDS, REQUESTS = 30, 500
SESSION = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1.358"}
STATUS = json.dumps({"session_id": "s1", "model": {"id": "m"}}).encode()


def made_up(number, rows, turns, chance):
    moment = time.time() - 86400 * DAYS * (1 - number / rows)
    return LedgerEntry(
        int(moment * 1000),
        chance.randbytes(10).hex(),
        1,
        time.strftime("%Y-%m-%d", time.localtime(moment)),
        f"{number // turns * 0x9E3779B97F4A7C15 % 2**64:036x}",
        "openrouter",
        "https://openrouter.ai",
        f"vendor/model-{chance.randrange(3)}",
        key="OPENROUTER_API_KEY",
        input=chance.randrange(2000),
        cache_read=chance.randrange(200_000),
        output=chance.randrange(2000),
        billed=chance.randrange(10**8),
    )


def cpu_of(home, *arguments, env=None):
    """The least of three runs, in milliseconds."""
    times = []
    options = {**isolated(home, env), "stdin": None, "stdout": subprocess.DEVNULL}
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*STREAMKEEL, *arguments], input=STATUS, check=True, **options)
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return f"{min(times) * 1000:.0f} ms"


def time_reports(home, rows, turns):
    path, chance = home / "large.db", random.Random(1)
    with closing(Books(path)) as books:
        for start in range(0, rows, BATCH):
            numbers = range(start, min(start + BATCH, rows))
            books.write([made_up(n, rows, turns, chance) for n in numbers], {})
    size = path.stat().st_size
    print(f"{rows:,} attempts, {turns} a conversation: {size / 2**20:.0f} MB")
    for group in GROUPS:
        took = cpu_of(home, "usage", "--file", path, "--by", group)
        print(f"  usage --by {group}: {took}")
    with closing(Books(path)) as books:
        before = time.process_time()
        books.trim(size - 2**20)
        print(f"  trimming a tenth: {(time.process_time() - before) * 1000:.0f} ms")


def cpu_a_request(gateway):
    body, before = json.dumps(question()), gateway.cpu_seconds()
    for _ in range(REQUESTS):
        with closing(http.client.HTTPConnection(HOST, gateway.port)) as connection:
            connection.request("POST", "/v1/messages", body, SESSION)
            assert b"message_stop" in connection.getresponse().read()
    time.sleep(0.3)  # for the last batch
    return (gateway.cpu_seconds() - before) / REQUESTS


def time_requests(home):
    reply = Play([b"".join(frames("gemini", ["Hi"]))])
    with upstream(lambda request: reply, remember=False) as up:
        disabled = settings_for(up.url, top="ledger.enabled = false")
        with (
            serve_for_load(home / "on", settings_for(up.url)) as on,
            serve_for_load(home / "off", disabled) as off,
        ):
            rounds = [(cpu_a_request(on), cpu_a_request(off)) for _ in range(ROUNDS)]
            with_it, without = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"a tiny request: {with_it * 1e6:.0f} µs, {without * 1e6:.0f} without"
            )
            print(f"resident: {on.resident_kb():,} KB, {off.resident_kb():,} without")
            env = {"ANTHROPIC_BASE_URL": on.url}
            print(f"statusline: {cpu_of(home, 'statusline', env=env)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--turns", type=int, default=100, help="in a conversation")
    arguments = parser.parse_args()
    print("All times are CPU time.")
    with scratch_home() as home:
        time_requests(home)
        time_reports(home, arguments.rows, arguments.turns)


if __name__ == "__main__":
    main()
