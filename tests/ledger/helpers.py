"""A gateway with a ledger, and short ways to fill and to read one."""

import sqlite3
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from itertools import count

import trio

from streamkeel.config import settings
from streamkeel.lab.rig import KEY, open_rig
from streamkeel.lab.upstream import in_turn
from streamkeel.observe.ledger.books import Books
from streamkeel.observe.ledger.entry import LedgerEntry
from streamkeel.observe.ledger.keeper import Ledger
from streamkeel.observe.ledger.spend import sum_of
from streamkeel.routing.config import Config

SESSION = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1.358"}
# At the vendors' own addresses, so that the price table knows them.
CLAUDE = """
    upstreams.claude = { kind = "anthropic", api_key_env = "KEY" }
    routes = [{ match = "*", targets = ["claude/claude-sonnet-4-5"] }]
"""
CLAUDE_THEN_GPT = """
    upstreams.claude = { kind = "anthropic", api_key_env = "KEY" }
    upstreams.gpt = { kind = "openai", api_key_env = "KEY" }
    routes = [{ match = "*", targets = ["claude/claude-sonnet-4-5", "gpt/gpt-4o"] }]
"""
_requests = count()


def milliseconds(moment):
    return int(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp() * 1000)


def entry(at="2026-12-01T12:00", **fields):
    """Of Claude Sonnet 4.5, whose tokens cost $3 a million in and $15 out."""
    usual = {
        "time": milliseconds(at),
        "request": f"{next(_requests):020x}",
        "number": 1,
        "day": at[:10],
        "conversation": "s1",
        "upstream": "claude",
        "address": "https://api.anthropic.com",
        "model": "claude-sonnet-4-5",
    }
    return LedgerEntry(**{**usual, **fields})


def write(path, *entries):
    with closing(Books(path)) as books:
        books.write(entries, {})


def total(path):
    with closing(Books(path)) as books:
        return sum_of(books.spend_by("day").values())


def rows(path):
    """As any other program would read them."""
    if not path.exists():
        return []
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        if not connection.execute("SELECT * FROM sqlite_master").fetchall():
            return []
        return [dict(row) for row in connection.execute("SELECT * FROM attempts")]


def column(path, name):
    return [row[name] for row in rows(path)]


async def until(condition):
    with trio.fail_after(60):
        while not condition():
            await trio.sleep(0.02)


@asynccontextmanager
async def booked(path, text, *plays, keeps=False, key=KEY):
    """A rig with a ledger, which is written at the end, or all along if it `keeps`."""
    config = Config(settings.parse(text), {"KEY": key})
    for provider in config.providers.values():
        provider.lend = _without_tls(provider.lend)
    async with open_rig(config, in_turn(*plays)) as rig, trio.open_nursery() as nursery:
        ledger = rig.gateway.monitor.ledger = Ledger(path, lambda: rig.gateway.config)
        if keeps:
            nursery.start_soon(ledger.keep)
        yield rig
        await trio.testing.wait_all_tasks_blocked()
        if not keeps:
            await ledger.spend_of("")
        nursery.cancel_scope.cancel()


def _without_tls(lend):
    """The rig leads every address to its scripted upstream, which speaks no TLS."""

    async def plain(*arguments, **options):
        access = await lend(*arguments, **options)
        return access._replace(
            base_url=access.base_url.replace("https:", "http:"),
            url=access.url.replace("https:", "http:"),
        )

    return plain
