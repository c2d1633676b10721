"""The stored format, its size, and files that cannot be used."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest
import trio
from ledger.helpers import (
    CLAUDE,
    SESSION,
    booked,
    column,
    entry,
    rows,
    total,
    until,
    write,
)
from msgspec import structs
from plays import says

from streamkeel.lab.client import question
from streamkeel.lab.upstream import Play
from streamkeel.observe.ledger import account, file, keeper, place, pricer
from streamkeel.observe.ledger.books import Books
from streamkeel.observe.ledger.entry import LedgerEntry
from streamkeel.observe.ledger.spend import Spend

VERSION_1 = Path(__file__).with_name("version-1.sql")


def run_sql(path, script):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def ask_sql(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchall()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(keeper, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(keeper, "BATCH_SECONDS", 0.01)
    monkeypatch.setattr(file, "_LOCK_SECONDS", 0.02)


def complaints(caplog):
    return [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]


def test_a_file_of_version_1_is_read_and_added_to(path, usage):
    run_sql(path, VERSION_1.read_text())
    write(path, entry(input=1_000, output=100))
    assert usage("--json")["total"] == {
        "attempts": 5,
        "failed_attempts": 1,
        "estimated_attempts": 1,
        "unpriced_attempts": 1,
        "subscription_attempts": 1,
        "input_tokens": 5_000,
        "cache_read_tokens": 2_000,
        "cache_write_tokens": 300,
        "output_tokens": 500,
        "reasoning_tokens": 40,
        "searches": 2,
        "dollars": None,
        "known_dollars": 0.016,
        "subscription_list_dollars": 0.007,
        "recovery_tokens": 1_100,
        "recovery_dollars": 0.005,
        "known_recovery_dollars": 0.005,
    }


def test_a_new_file_is_version_1(path, tmp_path):
    write(path, entry())
    run_sql(tmp_path / "pinned.db", VERSION_1.read_text())
    for query in (
        "SELECT sql FROM sqlite_master ORDER BY name",
        "SELECT * FROM pragma_application_id, pragma_user_version",
    ):
        assert ask_sql(path, query) == ask_sql(tmp_path / "pinned.db", query)
    assert tuple(rows(path)[0]) == LedgerEntry.__struct_fields__
    totals = ask_sql(path, "SELECT name FROM pragma_table_info('totals')")
    assert tuple(name for (name,) in totals[4:]) == Spend.__struct_fields__


def test_it_is_private_and_so_are_its_side_files(path):
    with closing(Books(path)) as books:
        books.write([entry()], {})
        modes = [stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()]
    assert modes == [0o600] * 3
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


def test_a_later_entry_of_an_attempt_replaces_the_earlier(path):
    first = entry(outcome="open", open=1, estimated=1, input=10, output=5)
    last = structs.replace(first, outcome="ok", open=0, estimated=0, output=9, billed=7)
    for one in (first, last, last):
        write(path, one)
    assert total(path) == Spend(attempts=1, input=10, output=9, cost=7)


def test_trimming_keeps_the_size_and_every_total(path):
    limit, expected = 2**19, {}
    still_open = entry("2026-11-01T00:00", conversation="long", open=1, input=1)
    with closing(Books(path)) as books:
        books.write([still_open], {})
        for day in range(1, 29):
            at = f"2026-12-{day:02}T12:00"
            batch = [
                entry(at, conversation=f"{day}-{n // 2}", input=n, billed=n)
                for n in range(1, 400)
            ]
            batch += [entry(at, model=f"typo-{day}-{n}") for n in range(100)]
            batch.append(entry(at, conversation="long", input=1, billed=0))
            books.write(batch, {})
            expected[at[:10]] = books.spend_by("day")[at[:10]]
            books.trim(limit)
        books.write([structs.replace(still_open, open=0)], {})
        assert books.spend_by("day", since="2026-12-01") == expected
        conversations = books.spend_by("conversation")
    assert path.stat().st_size <= limit
    assert conversations["long"].attempts == 29
    assert "28-7" in conversations and "1-7" not in conversations


def test_a_deleted_file_is_begun_again(path):
    with closing(Books(path)) as books:
        books.write([entry(input=1)], {})
        path.unlink()
        books.write([entry(input=2)], {})
    assert column(path, "input") == [2]


def from_a_later_release(path):
    write(path, entry())
    run_sql(path, "PRAGMA user_version = 2")


def of_another_program(path):
    run_sql(path, "CREATE TABLE attempts (mine)")


def not_a_database(path):
    path.parent.mkdir()
    path.write_bytes(b"Dear diary, " * 1000)


def half_overwritten(path):
    write(path, *(entry() for _ in range(500)))
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\xff" * (len(data) - 4096))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (from_a_later_release, "later release"),
        (of_another_program, "another program"),
        (not_a_database, "damaged"),
        (half_overwritten, "damaged"),
    ],
)
async def test_a_file_that_is_not_usable_is_left_alone(
    spoil, reason, path, caplog, impatient
):
    spoil(path)
    before = path.read_bytes()
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        for _ in range(3):
            assert (await rig.send(question())).text == "Hi"
            await trio.sleep(0.05)
        await until(lambda: complaints(caplog))
        assert path.read_bytes() == before
        path.rename(path.with_name("aside"))
        await until(lambda: len(rows(path)) == 3)
    [complaint] = complaints(caplog)
    assert reason in complaint and str(path) in complaint


async def test_a_locked_file_delays_no_reply_and_loses_nothing(path, caplog, impatient):
    write(path, entry())
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
            for _ in range(3):
                assert (await rig.send(question())).text == "Hi"
                await until(lambda: rig.gateway.monitor.ledger.problem)
            other.execute("ROLLBACK")
            await until(lambda: len(rows(path)) == 4)
    [complaint] = complaints(caplog)
    assert "locked" in complaint


async def test_a_disk_that_hangs_delays_no_reply(path, monkeypatch):
    reached, goes_on, real = [], trio.Event(), Books.write

    def hang(*arguments):
        reached.append(True)
        trio.from_thread.run(goes_on.wait, trio_token=token)
        return real(*arguments)

    token = trio.lowlevel.current_trio_token()
    monkeypatch.setattr(Books, "write", hang)
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        for _ in range(3):
            assert (await rig.send(question())).text == "Hi"
            await until(lambda: reached)
        goes_on.set()
    assert len(rows(path)) == 3


@pytest.mark.provokes_bug
async def test_a_bug_in_the_ledger_stops_no_gateway(path, caplog, monkeypatch):
    monkeypatch.setattr(Books, "write", lambda *_: 1 / 0)
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        for _ in range(2):
            assert (await rig.send(question())).text == "Hi"
            await until(lambda: rig.gateway.monitor.ledger.problem)
    assert "lacks 2 attempts" in complaints(caplog)[-1]


async def test_open_requests_take_turns_and_a_slow_head_is_no_unknown(
    path, monkeypatch
):
    monkeypatch.setattr(keeper, "OPEN_AT_ONCE", 2)
    monkeypatch.setattr(keeper, "OPEN_SECONDS", 0.01)
    monkeypatch.setattr(account, "_REACHED_SECONDS", 0)
    async with (
        booked(path, CLAUDE, Play([], "stall", None), keeps=True) as rig,
        trio.open_nursery() as clients,
    ):
        for _ in range(5):
            clients.start_soon(rig.send, question())
        await until(lambda: column(path, "outcome") == ["open"] * 5)
        await until(lambda: total(path).cost_in_words.startswith("~$"))
        assert total(path).unpriced == 0
        clients.cancel_scope.cancel()


async def test_the_page_gets_no_figure_from_an_earlier_visit(path, monkeypatch):
    monkeypatch.setattr(keeper, "OPEN_SECONDS", 0.01)
    monkeypatch.setattr(keeper, "_UNWATCHED_SECONDS", 0.1)
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        monitor = rig.gateway.monitor
        await until(monitor.spend_today)
        await until(lambda: monitor.ledger._today is None)
        assert monitor.spend_today() is None
        await until(monitor.spend_today)


async def test_the_page_is_told_of_a_file_that_cannot_be_read(path):
    not_a_database(path)
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        await rig.send(question())
        await until(lambda: rig.gateway.monitor.ledger.problem)
        spend = rig.gateway.monitor.spend_today()
    assert spend["cost"] == "unknown" and "tokens" not in spend
    assert "damaged" in spend["problem"]


async def test_what_waits_is_bounded_and_the_loss_is_told(
    path, caplog, impatient, monkeypatch
):
    monkeypatch.setattr(keeper, "MOST_WAITING", 2)
    not_a_database(path)
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        for _ in range(5):
            await rig.send(question())
    assert "lacks 5 attempts" in complaints(caplog)[-1]


async def test_a_gateway_prices_its_entries_and_tells_the_page(path):
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        monitor = rig.gateway.monitor
        await rig.send(question(), SESSION)
        await until(lambda: (monitor.spend_today() or {}).get("cost") == "$0.0003")
        assert monitor.spend_today()["tokens"] == 101
    assert column(path, "cost") == [100 * 3000 + 15_000]


async def test_without_a_price_table_the_tokens_are_kept(path, caplog, monkeypatch):
    monkeypatch.setattr(pricer, "_COMMAND", ("false",))
    async with booked(path, CLAUDE, says("Hi"), keeps=True) as rig:
        await rig.send(question())
        await until(lambda: complaints(caplog))
    assert "price table" in complaints(caplog)[0]
    assert (total(path).input, total(path).cost_in_words) == (100, "unknown")


@pytest.mark.parametrize(
    ("state", "folder"),
    [
        ("", "/h/.local/state/streamkeel"),
        ("/var/lib/streamkeel", "/var/lib/streamkeel"),
        ("/var/lib/other:/var/lib/streamkeel", "/var/lib/streamkeel"),
        ("/var/lib/code-server", "/h/.local/state/streamkeel"),
    ],
)
def test_its_place(state, folder, monkeypatch):
    monkeypatch.setenv("HOME", "/h")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("STATE_DIRECTORY", state)
    assert place.ledger_path() == Path(folder, "ledger.db")
