"""A surge's memory goes back, and what the gateway knew stays."""

import gc
import subprocess
import sys
import textwrap
import weakref
from types import SimpleNamespace

import pytest
import trio
from core.helpers import cut_after, gateway
from plays import error, says

from rig.children import WITH_TOOLS, isolated
from rig.processes import PATIENCE
from streamkeel.core.events import Usage
from streamkeel.daemon import surges
from streamkeel.daemon.surges import Surges
from streamkeel.daemon.tidying import tidy_up
from streamkeel.lab.client import question
from streamkeel.platforms.heap import glibc
from streamkeel.routing.health import COOLDOWN, DOUBT

on_glibc = pytest.mark.skipif(not glibc(), reason="the detour is only for glibc")
FAILING = (cut_after("It began"), error(500))
BEGINNING = """
import gc, re, sys, tracemalloc
from streamkeel.platforms import allocator, heap
from streamkeel.platforms.allocator import DETOUR

def megabytes():
    status = open("/proc/self/status").read()
    return int(re.search(r"VmRSS:\\s*(\\d+)", status)[1]) / 1024

def allocators():
    return [bytes(allocator._get(domain)) for domain in range(3)]
"""


@pytest.fixture
def python(tmp_path):
    def run(program, **env):
        result = subprocess.run(
            [sys.executable, "-c", BEGINNING + textwrap.dedent(program)],
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **isolated(tmp_path, WITH_TOOLS | env),
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@on_glibc
def test_a_few_survivors_keep_the_peak_only_without_the_detour(python):
    program = """
        before = megabytes()
        {}
        surge = [str(number) * 50 for number in range(100_000)]
        survivors = surge[::1000]
        del surge
        DETOUR.close()
        heap.renew_cache()
        heap.give_back_pages()
        print(megabytes() - before)
    """
    assert float(python(program.format("pass"))) > 20
    assert float(python(program.format("DETOUR.open()"))) < 3


@on_glibc
def test_blocks_of_either_allocator_grow_and_are_freed_under_the_other(python):
    python("""
        usual, kept = allocators(), []
        for turn in range(60):
            DETOUR.close() if turn % 2 else DETOUR.open()
            assert (allocators() == usual) == bool(turn % 2)
            kept += [(bytearray(b"a"), ["a"], {0: 0}, turn) for _ in range(100)]
            del kept[::7]
            for data, words, table, born in kept:
                data += b"a" * 20
                words.append(str(turn))
                table[turn + 1] = turn
        for data, words, table, born in kept:
            assert data == b"a" * (1 + 20 * (60 - born))
            assert words[1:] == [str(turn) for turn in range(born, 60)]
            assert list(table.values())[1:] == list(range(born, 60))
        DETOUR.open()  # the interpreter also ends well like this
    """)


@on_glibc
@pytest.mark.parametrize(
    "env",
    [{"PYTHONMALLOC": "debug"}, {"PYTHONMALLOC": "malloc"}, {"PYTHONTRACEMALLOC": "1"}],
    ids=str,
)
def test_any_other_allocator_is_left_alone(python, env):
    python("usual = allocators(); DETOUR.open(); assert allocators() == usual", **env)


@on_glibc
def test_a_tracer_that_starts_meanwhile_stays_in_front(python):
    python("""
        DETOUR.open()
        tracemalloc.start()
        hooked = allocators()
        DETOUR.close()
        assert allocators() == hooked
    """)


@on_glibc
def test_a_late_import_is_kept_out_of_a_surges_heap(python):
    python("""
        from streamkeel.daemon.pinned import pin_own_modules
        pin_own_modules()
        usual, during = allocators(), []
        DETOUR.open()
        sys.addaudithook(lambda name, _: name == "exec" and during.append(allocators()))
        import streamkeel.daemon.memory
        assert during and all(each == usual for each in during)
        assert allocators() != usual
    """)


@on_glibc
def test_the_load_check_counts_a_leak_in_either_allocator(python):
    python("""
        from tools.load import blocks
        for switch in (DETOUR.close, DETOUR.open):
            switch()
            before = blocks.in_use()
            leak = [object() for _ in range(20_000)]
            assert 19_000 < blocks.in_use() - before < 21_000
            del leak
            assert abs(blocks.in_use() - before) < 1000
    """)


@pytest.fixture
def detour(monkeypatch):
    """This process keeps its own allocator."""
    detour = SimpleNamespace(is_open=False)
    detour.open = lambda: setattr(detour, "is_open", True)
    detour.close = lambda: setattr(detour, "is_open", False)
    monkeypatch.setattr(surges, "DETOUR", detour)
    return detour


def arrive(watch):
    watch.handle(None).close()


async def test_a_surge_lasts_while_connections_arrive_or_are_very_many(
    autojump_clock, detour, nursery
):
    usual, connections = gc.get_threshold(), 10
    async with gateway("gemini", says("Hello.")) as rig:
        watch = Surges(rig.gateway, lambda: connections)
        nursery.start_soon(watch.tend)
        arrive(watch)
        assert not detour.is_open
        connections = 100
        for _ in range(10):
            arrive(watch)
            await trio.sleep(0.15)
            assert detour.is_open and gc.get_threshold() != usual
        await trio.sleep(1)
        assert not detour.is_open and gc.get_threshold() == usual

        connections = 1000
        arrive(watch)
        await trio.sleep(100)
        assert detour.is_open
        connections = 100
        await trio.sleep(1)
        assert not detour.is_open and gc.get_threshold() == usual


async def test_tidying_up_moves_what_is_remembered_and_changes_none_of_it(
    autojump_clock, detour, nursery
):
    async with gateway("gemini", says("Hello."), *FAILING) as rig:
        monitor, health = rig.gateway.monitor, rig.gateway.health
        for _ in range(2):
            await rig.send(question(), {"x-claude-code-session-id": "one"})
        tables = [*monitor.tables(), *health.tables()]
        before, trace = repr(tables), monitor.recent[-1]
        assert monitor.troubled and health.struggles.latest
        with trio.move_on_after(3000) as scope:
            await trio.sleep(1)
        ended_scope = weakref.ref(scope)
        del scope
        emptied = set(range(10_000))
        while len(emptied) > 1:
            emptied.pop()
        members = set(emptied)

        connections = 100
        watch = Surges(rig.gateway, lambda: connections)
        nursery.start_soon(watch.tend)
        arrive(watch)
        connections = 0
        await trio.sleep(surges.TICK_SECONDS + 1)
        assert repr(tables) == before
        assert monitor.recent[-1] is not trace
        assert ended_scope() is None
        assert emptied == members and sys.getsizeof(emptied) < 1000


async def test_a_failed_conversation_is_dropped_once_it_no_longer_counts(
    autojump_clock, nursery
):
    async with gateway("gemini", *FAILING) as rig:
        await rig.send(question())
        _, private, _, struggles = rig.gateway.health.tables()
        nursery.start_soon(Surges(rig.gateway, lambda: 0).tend)
        await trio.sleep(100)
        assert private and struggles
        await trio.sleep(COOLDOWN + DOUBT - 100 + surges.TICK_SECONDS)
        assert not private and not struggles


async def test_counts_too_deep_to_copy_are_left_where_they_are(autojump_clock):
    async with gateway("gemini", says("Hello.")) as rig:
        await rig.send(question())
        trace, nested = rig.gateway.monitor.recent[-1], []
        for _ in range(20_000):  # an upstream needs only 500 on Python 3.11
            nested = [nested]
        trace.usage = Usage(extras={"unknown": nested})
        await tidy_up(rig.gateway)
        assert rig.gateway.monitor.recent[-1].id == trace.id
