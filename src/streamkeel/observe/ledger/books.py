"""What is done with the ledger's tables. All of this blocks."""

import sqlite3
import time
from collections.abc import Sequence
from functools import cache
from itertools import chain
from pathlib import Path

from msgspec import structs

from streamkeel.observe.ledger.entry import LedgerEntry
from streamkeel.observe.ledger.file import LedgerFile
from streamkeel.observe.ledger.prices import MS_A_DAY, Listing, Tariffs, price
from streamkeel.observe.ledger.schema import ADD_TO_TOTALS, REPRICEABLE, SUMS
from streamkeel.observe.ledger.spend import Spend

GROUPS = {
    "day": "day",
    "model": "upstream || '/' || model",
    "upstream": "upstream",
    "conversation": "conversation",
}
FIRST_DAY, LAST_DAY = "0001-01-01", "9999-12-31"
# One statement for many rows, as a busy gateway's thread must win the interpreter's
# lock again after each. This many stay within any SQLite's limit on parameters.
_ROWS_AT_ONCE = 32
_PRICED_AT_ONCE = 2000  # in one transaction, for which other gateways wait
_LONGEST_REQUEST_MS = 10**10  # the most that `timeouts.total` can be
_LISTING = f"address, model, mode, time / {MS_A_DAY}"


class Books:
    """Each method raises `LedgerError` if the file cannot be used."""

    def __init__(self, path: Path) -> None:
        self._file = LedgerFile(path)

    def close(self) -> None:
        self._file.close()

    def write(self, entries: Sequence[LedgerEntry], tariffs: Tariffs) -> int:
        """Returns the file's size. An entry replaces an earlier one of its attempt."""
        with self._file.writing() as connection:
            _put(connection, entries, tariffs)
            return _size(connection)

    def spend_by(
        self, group: str, since: str = FIRST_DAY, until: str = LAST_DAY
    ) -> dict[str, Spend]:
        rows = self._file.read(
            f"SELECT {GROUPS[group]}, {SUMS} FROM totals "
            "WHERE day BETWEEN ? AND ? GROUP BY 1",
            since,
            until,
        )
        return {row[0]: Spend(*row[1:]) for row in rows}

    def spend_of(self, group: str, name: str) -> Spend:
        column = GROUPS[group]
        query = f"SELECT {SUMS} FROM totals WHERE {column} = ? GROUP BY {column}"
        for row in self._file.read(query, name):
            return Spend(*row)
        return Spend()

    def unpriced(self, source: str = "") -> list[Listing]:
        """What the entries need that await a tariff, or that `source` did not know."""
        rows = self._file.read(
            f"SELECT DISTINCT {_LISTING} FROM attempts "
            f"WHERE {REPRICEABLE} AND priced_by = ?",
            source,
        )
        return [Listing(*row) for row in rows]

    def failed_sources(self) -> list[str]:
        """The price tables that lacked some entry's model, and "" if any is pending."""
        query = f"SELECT DISTINCT priced_by FROM attempts WHERE {REPRICEABLE}"
        return [row[0] for row in self._file.read(query)]

    def reprice(self, tariffs: Tariffs, source: str = "") -> None:
        after = (-1, "", 0)
        while True:
            with self._file.writing() as connection:
                rows = connection.execute(
                    f"SELECT * FROM attempts INDEXED BY repriceable WHERE {REPRICEABLE}"
                    " AND priced_by = ? AND (time, request, number) > (?, ?, ?)"
                    f" ORDER BY time, request, number LIMIT {_PRICED_AT_ONCE}",
                    (source, *after),
                ).fetchall()
                _put(connection, [LedgerEntry(*row) for row in rows], tariffs)
            if len(rows) < _PRICED_AT_ONCE:
                return
            after = rows[-1][:3]

    def trim(self, max_bytes: int) -> None:
        """Gives up the oldest detail until the file fits. The totals stay the same."""
        while True:
            with self._file.writing() as connection:
                if _size(connection) <= max_bytes:
                    return
                dropped = _drop_oldest_attempts(connection)
                _merge_conversations(connection)
                for _ in range(_pragma(connection, "freelist_count")):
                    # Python takes one step of it, whatever number it is given.
                    connection.execute("PRAGMA incremental_vacuum(1)")
            if not dropped:
                return


def _size(connection: sqlite3.Connection) -> int:
    return _pragma(connection, "page_count") * _pragma(connection, "page_size")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _put(
    connection: sqlite3.Connection, entries: Sequence[LedgerEntry], tariffs: Tariffs
) -> None:
    for entry in entries:
        price(entry, tariffs)
    start = 0
    while left := len(entries) - start:
        # Only a few sizes, as each is a statement that SQLite compiles and keeps.
        size = next(size for size in (_ROWS_AT_ONCE, 4, 1) if size <= left)
        rows = map(structs.astuple, entries[start : start + size])
        connection.execute(_upsert(size), tuple(chain.from_iterable(rows)))
        start += size


@cache
def _upsert(rows: int) -> str:
    columns = LedgerEntry.__struct_fields__
    row = f"({', '.join('?' * len(columns))})"
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns[3:])
    return (
        f"INSERT INTO attempts VALUES {', '.join([row] * rows)} "
        f"ON CONFLICT (time, request, number) DO UPDATE SET {changes}"
    )


def _drop_oldest_attempts(connection: sqlite3.Connection) -> int:
    """A tenth. An open request's stay, since they would be written and counted anew."""
    long_ago = int(time.time() * 1000) - _LONGEST_REQUEST_MS
    return connection.execute(
        """DELETE FROM attempts WHERE (NOT open OR time < :long_ago) AND time <= (
            SELECT time FROM attempts WHERE NOT open OR time < :long_ago
            ORDER BY time LIMIT 1
            OFFSET (SELECT count(*) FROM attempts WHERE NOT open) / 10
        )""",
        {"long_ago": long_ago},
    ).rowcount


def _merge_conversations(connection: sqlite3.Connection) -> None:
    """Those with no attempt left lose their names, and so do models that never ran."""
    gone = (
        "conversation != '' AND conversation NOT IN (SELECT conversation FROM attempts)"
    )
    model = "CASE WHEN input + cache_read + cache_write + output THEN model ELSE '' END"
    connection.execute(
        f"INSERT INTO totals SELECT day, '', upstream, {model}, {SUMS} FROM totals "
        f"WHERE {gone} GROUP BY 1, 3, 4 {ADD_TO_TOTALS}"
    )
    connection.execute(f"DELETE FROM totals WHERE {gone}")
