"""What is measured. Each scenario loads one subject once, and returns its figures."""

import asyncio
import contextlib
import functools
import math
import resource
import statistics
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import NamedTuple

import wsproto
from msgspec.json import decode
from wsproto.events import AcceptConnection, Message, Ping, Request

from rig.children import HOST, isolated
from streamkeel.protocols.relay import names

from . import dialects, gateways, prompts, replies
from .client import Client, Reply
from .load import Subject, cpu_per_request, held_streams, repeat, until_at_rest
from .routes import CLAUDE, DIALECTS, ROUTES
from .script import Script

Figures = dict[str, float]

BURST_EVENTS = 2000
PACED_EVENTS = 150
GAP_MS = 20
HELD_STREAMS = 500
FEW_STREAMS, MANY_STREAMS = 10, 5000
KEEPALIVE_SECONDS = 3  # streamkeel's default

# The figures that have targets.
PER_EVENT = "CPU per event, µs"
PER_REQUEST = "CPU per request, ms"
IDLE_MEMORY = "idle memory, MB"
HELD_MEMORY = "memory per held stream, KB"
AMONG_FEW = f"CPU per request among {FEW_STREAMS} streams, ms"
AMONG_MANY = f"CPU per request among {MANY_STREAMS:,} streams, ms"


async def burst(subject: Subject) -> Figures:
    cpu = await cpu_per_request(subject, lambda: prompts.short(events=BURST_EVENTS))
    return {PER_EVENT: cpu / BURST_EVENTS * 1e6}


async def paced(subject: Subject, streams: int | None = None) -> Figures:
    streams = streams or subject.gateway.paced_streams
    if subject.gateway.has_tls:
        # Just now, as its connections may have expired during the others' turns.
        async with held_streams(subject, streams):
            pass
        await until_at_rest(subject)
    return await _paced(subject, streams)


async def paced_cold(subject: Subject) -> Figures:
    """Each of a relay's streams pays for a handshake."""
    await asyncio.sleep(names.IDLE_SECONDS)
    return await _paced(subject, subject.gateway.paced_streams)


async def _paced(subject: Subject, streams: int) -> Figures:
    cpu = await cpu_per_request(
        subject,
        lambda: prompts.short(events=PACED_EVENTS, gap_ms=GAP_MS),
        at_once=streams,
        seconds=0,
        # Not a multiple of the gap: streams in step are cheaper than real ones.
        stagger=0.317,
    )
    return {PER_EVENT: cpu / PACED_EVENTS * 1e6}


async def tiny(subject: Subject, seconds: float = 1) -> Figures:
    cpu = await cpu_per_request(subject, prompts.short, at_once=4, seconds=seconds)
    return {PER_REQUEST: cpu * 1e3}


async def large(subject: Subject) -> Figures:
    return {PER_REQUEST: await cpu_per_request(subject, prompts.conversation) * 1e3}


async def delay(subject: Subject, streams: int = 4, events: int = 7) -> Figures:
    """One load goes through the gateway, and at the same time around it."""

    async def stream(client: Client) -> list[Reply]:
        with client:
            prompt = functools.partial(
                prompts.short, events=events, gap_ms=GAP_MS, timed=1
            )
            return await repeat(
                lambda: client.ask(prompt()), at_once=streams, seconds=3, stagger=0.13
            )

    async def direct_stream() -> list[Reply]:
        # Out of step, so that neither queues behind the other.
        await asyncio.sleep(GAP_MS / 2000)
        return await stream(Client(subject.upstream.port, CLAUDE))

    through, direct = await asyncio.gather(stream(subject.client()), direct_stream())
    for reply in through:
        subject.check(reply)
    sent_at = decode(
        await subject.tell_upstream("/sent-at"), type=dict[int, list[float]]
    )

    def per_event(reply: Reply) -> list[float]:
        times = zip(sent_at[reply.script.seed], replies.arrivals(reply), strict=True)
        return [arrived - sent for sent, arrived in times][1:]

    def to_first_token(reply: Reply) -> list[float]:
        return [replies.arrivals(reply)[0] - reply.asked_at]

    figures = {}
    for name, waits in (("per event", per_event), ("to first token", to_first_token)):
        theirs = _percentiles(through, waits)
        floor = _percentiles(direct, waits)
        for rank in (50, 99):
            added = theirs[rank - 1] - floor[rank - 1]
            figures[f"added {name}, p{rank}, ms"] = added * 1e3
    return figures


def _percentiles(
    answered: list[Reply], waits: Callable[[Reply], list[float]]
) -> list[float]:
    values = [wait for reply in answered for wait in waits(reply)]
    return statistics.quantiles(values, n=100, method="inclusive")


async def start_up(subject: Subject) -> Figures:
    return {
        "until ready, s": subject.server.start_seconds,
        "CPU, s": subject.server.cpu_seconds(),
    }


async def memory(subject: Subject) -> Figures:
    await load_lazy_code(subject)
    await asyncio.sleep(subject.gateway.quiet_seconds)
    idle = subject.server.resident_kb()
    async with held_streams(subject, HELD_STREAMS):
        await asyncio.sleep(subject.gateway.quiet_seconds)
        grown = subject.server.resident_kb() - idle
    return {IDLE_MEMORY: idle / 1024, HELD_MEMORY: grown / HELD_STREAMS}


async def crowd(subject: Subject) -> Figures:
    """The requests also pay for one whole period of the open streams' keepalives."""
    await tiny(subject)
    figures = {}
    for name, count in ((AMONG_FEW, FEW_STREAMS), (AMONG_MANY, MANY_STREAMS)):
        async with held_streams(subject, count):
            figures[name] = (await tiny(subject, KEEPALIVE_SECONDS))[PER_REQUEST]
            if count == MANY_STREAMS:
                before = subject.server.cpu_seconds()
                await asyncio.sleep(KEEPALIVE_SECONDS)
                share = (subject.server.cpu_seconds() - before) / KEEPALIVE_SECONDS
                figures[f"CPU of {count:,} waiting streams alone, % of a core"] = (
                    share * 100
                )
    return figures


async def unstreamed(subject: Subject) -> Figures:
    async def cpu(events: int) -> float:
        def prompt() -> prompts.Prompt:
            script, fields = prompts.short(events=events)
            return prompts.Prompt(script, fields | {"stream": False})

        return await cpu_per_request(subject, prompt, check=replies.check_message)

    return {
        PER_EVENT: await cpu(BURST_EVENTS) / BURST_EVENTS * 1e6,
        PER_REQUEST: await cpu(3) * 1e3,
    }


async def count_tokens(subject: Subject) -> Figures:
    async def cpu(make_prompt: Callable[[], prompts.Prompt]) -> float:
        def prompt() -> prompts.Prompt:
            made = make_prompt()
            del made.fields["stream"], made.fields["max_tokens"]
            return made

        path = "/v1/messages/count_tokens"
        return (
            await cpu_per_request(subject, prompt, path=path, check=replies.check_count)
            * 1e3
        )

    return {
        PER_REQUEST: await cpu(prompts.short),
        "CPU per 400 KB request, ms": await cpu(prompts.conversation),
    }


async def resume(subject: Subject) -> Figures:
    figures = {}
    for name, cut_after in (("uncut", 0), ("cut halfway", 100)):
        durations = []

        def check(reply: Reply, durations: list[float] = durations) -> None:
            subject.check(reply)
            durations.append(reply.reads[-1][0] - reply.asked_at)

        prompt = functools.partial(prompts.short, events=200, cut_after=cut_after)
        cpu = await cpu_per_request(subject, prompt, at_once=10, check=check)
        figures[f"CPU per 200-event reply, {name}, ms"] = cpu * 1e3
        figures[f"time per 200-event reply, {name}, ms"] = (
            statistics.median(durations) * 1e3
        )
    return figures


async def recording(subject: Subject) -> Figures:
    await load_lazy_code(subject)
    figures = await burst(subject) | await tiny(subject)
    if not any(
        path.is_file()
        for path in (subject.server.home / gateways.RECORDINGS).rglob("*")
    ):
        raise replies.Broken("nothing was recorded")
    return figures


async def status_page(subject: Subject) -> Figures:
    async with _watching_events(subject.server.port):
        return await burst(subject) | await tiny(subject)


async def replay(subject: Subject) -> Figures:
    script = Script.new(events=BURST_EVENTS)
    file = subject.server.home / "gemini.sse"
    file.write_bytes(b"".join(dialects.gemini(script, prompt_tokens=1000).texts))
    command = [subject.gateway.python, "-m", "streamkeel", "replay", file]
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        command, capture_output=True, timeout=60, **isolated(subject.server.home)
    )
    took, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise replies.Broken(f"exit status {done.returncode}: {done.stderr[-300:]!r}")
    replies.check_transcript(script, done.stdout.decode())
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {f"time for {BURST_EVENTS:,} events, s": took, "CPU, s": cpu}


def sized(
    make_prompt: Callable[[int], prompts.Prompt], size: int
) -> Callable[[Subject], Awaitable[Figures]]:
    """One request, over and over, while 20 bystanders' keepalives fall due in turn."""

    async def measure(subject: Subject) -> Figures:
        prompt = make_prompt(size)
        await load_lazy_code(subject)
        before = subject.server.resident_kb()
        # Checking big replies stalls this client, so that waits for the end.
        answered: list[Reply] = []
        async with held_streams(subject, 20, apart=0.025) as bystanders:
            cpu = await cpu_per_request(
                subject,
                lambda: prompt,
                seconds=KEEPALIVE_SECONDS + 0.2,
                check=answered.append,
            )
        for reply in answered:
            subject.check(reply)
        return {
            PER_REQUEST: cpu * 1e3,
            "peak memory above idle, MB": (subject.server.peak_kb() - before) / 1024,
            "longest silence for a bystander, s": max(
                map(replies.longest_silence, bystanders)
            ),
        }

    return measure


async def load_lazy_code(subject: Subject, count: int = 20) -> None:
    with subject.client() as client:
        for _ in range(count):
            subject.check(await client.ask(prompts.short()))
    await until_at_rest(subject)


@contextlib.asynccontextmanager
async def _watching_events(port: int) -> AsyncIterator[None]:
    """Read the status page's WebSocket, as a browser would."""
    reader, writer = await asyncio.open_connection(HOST, port)
    socket = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    origin = [(b"origin", f"http://{HOST}:{port}".encode())]
    writer.write(
        socket.send(
            Request(host=f"{HOST}:{port}", target="/events", extra_headers=origin)
        )
    )
    seen = set()

    async def read() -> None:
        while data := await reader.read(65536):
            socket.receive_data(data)
            for event in socket.events():
                seen.add(Message if isinstance(event, Message) else type(event))
                if isinstance(event, Ping):
                    writer.write(socket.send(event.response()))

    reading = asyncio.create_task(read())
    try:
        yield
        if reading.done() or not seen >= {AcceptConnection, Message}:
            raise replies.Broken("/events did not stay open and send messages")
    finally:
        reading.cancel()
        writer.close()


class Scenario(NamedTuple):
    measure: Callable[[Subject], Awaitable[Figures]]
    routes: Collection[str] = ("gemini",)
    peers: bool = False
    variants: bool = False
    # A new process each round, where an earlier load would blur the figure.
    fresh: bool = False
    one_route_each: bool = False  # of a peer's routes, only the first
    start_options: dict | None = None
    most_rounds: float = math.inf


class Size(NamedTuple):
    make_prompt: Callable[[int], prompts.Prompt]
    usual: int
    unit: str
    route: str = "gemini"


TWO_ROUTES = ("gemini", "anthropic")
# What a run against a baseline measures, unless it is told otherwise.
BASELINE_SCENARIOS = ("burst", "paced", "tiny", "large", "memory", "unstreamed")
SIZES = {
    "history": Size(lambda kb: prompts.conversation(kb=kb), 400, "KB of history"),
    "messages": Size(
        lambda count: prompts.conversation(kb=count // 2, messages=count),
        200,
        "messages",
    ),
    "images": Size(prompts.images, 3, "MB of images"),
    # Anthropic sends a call in fragments. Gemini's one frame is the next case.
    "tool-call": Size(
        lambda mb: prompts.tool_call(mb * 10**6), 1, "MB tool call", "anthropic"
    ),
    "frame": Size(
        lambda mb: prompts.short(frame_chars=mb * 10**6, gap_ms=1),
        1,
        "MB frame in 4 KB pieces",
    ),
}
SCENARIOS = {
    "burst": Scenario(burst, ROUTES, peers=True, variants=True),
    "paced": Scenario(paced, ROUTES, peers=True, variants=True),
    "paced-cold": Scenario(paced_cold, variants=True),
    # Too few streams for the beat.
    "paced-few": Scenario(
        functools.partial(paced, streams=FEW_STREAMS), ROUTES, peers=True
    ),
    "tiny": Scenario(tiny, ROUTES, peers=True, variants=True),
    "large": Scenario(large, ROUTES, peers=True, variants=True),
    "delay": Scenario(delay, TWO_ROUTES, peers=True),
    "delay-busy": Scenario(functools.partial(delay, streams=50, events=50), TWO_ROUTES),
    "memory": Scenario(
        memory, DIALECTS, peers=True, fresh=True, one_route_each=True, most_rounds=2
    ),
    "crowd": Scenario(crowd, fresh=True, most_rounds=1),
    "start-up": Scenario(start_up, fresh=True),
    "unstreamed": Scenario(unstreamed, DIALECTS),
    "count-tokens": Scenario(count_tokens),
    "resume": Scenario(resume),
    "recording": Scenario(recording, fresh=True, start_options={"record": True}),
    "status-page": Scenario(status_page),
    "replay": Scenario(replay),
} | {
    f"size-{name}-{factor}x": Scenario(
        sized(size.make_prompt, size.usual * factor), (size.route,), fresh=True
    )
    for name, size in SIZES.items()
    for factor in (1, 10)
}
