"""Opening the ledger's file, and never one that is not ours. All of this blocks."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamkeel.observe.ledger import schema

_LOCK_SECONDS = 4  # longer than another gateway takes to trim it
_CACHE_KB = 512
_JOURNAL_BYTES = 2**20


class LedgerError(Exception):
    """The file cannot be used for now. The message says why, for a person."""


class LedgerFile:
    """A connection that is made when it is needed, and again after any failure.

    So a file that is mended, moved away or deleted needs no restart. One thread at a
    time may use it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._can_write = False

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction. The file is made if there is none."""
        with self._explaining():
            if not self._can_write:
                self.close()  # it may have been opened as read-only
            connection = self._connect() or self._create()
            if not self._can_write:
                _prepare(connection)
                self._can_write = True
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                _check_version(connection)  # a later release may have changed it since
                yield connection

    def read(self, query: str, *values: object) -> list[sqlite3.Row]:
        """It makes no file, and changes none."""
        with self._explaining():
            connection = self._connect()
            if connection is None or not _has_tables(connection):
                return []
            return connection.execute(query, values).fetchall()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        self._can_write = False
        if connection:
            connection.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, LedgerError) as error:
            self.close()
            raise LedgerError(_reason(error)) from None

    def _connect(self) -> sqlite3.Connection | None:
        try:
            inode = self.path.stat().st_ino
        except FileNotFoundError:
            self.close()
            return None
        if inode != self._inode:
            self.close()
        if self._connection is None:
            self._connection = sqlite3.connect(
                f"{_uri_of(self.path)}?{self._access()}",
                uri=True,
                timeout=_LOCK_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self._inode = inode
        return self._connection

    def _access(self) -> str:
        """Reading needs side files, which cannot be made, or would stay read-only."""
        if os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK):
            return "mode=rw"
        if os.path.exists(f"{self.path}-wal"):
            return "mode=ro"
        return "immutable=1"

    def _create(self) -> sqlite3.Connection:
        """SQLite would make it readable for all. Its side files take this mode."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        connection = self._connect()
        if connection is None:
            raise LedgerError("it is a link to nothing")
        return connection


def _uri_of(path: Path) -> str:
    """SQLite takes no host, so a Windows share's server must be part of the path."""
    uri = path.absolute().as_uri()
    if uri.startswith("file:///"):
        return uri
    return uri.replace("file://", "file:////", 1)


def _has_tables(connection: sqlite3.Connection) -> bool:
    """False for an empty file. Raises for one that we must leave alone."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return False
    if application != schema.APPLICATION_ID:
        raise LedgerError("it is another program's database; move it away")
    if version != schema.VERSION:
        raise LedgerError(f"it is from a later release (version {version}); upgrade")
    return True


def _check_version(connection: sqlite3.Connection) -> None:
    """The full check takes longer than a small write."""
    [version] = connection.execute("PRAGMA user_version").fetchone()
    if version != schema.VERSION:
        _has_tables(connection)


def _prepare(connection: sqlite3.Connection) -> None:
    if not _has_tables(connection):
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    # A commit then survives `kill -9` without waiting for the disk.
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        # Of two that switch a new file at once, SQLite lets one give way unasked.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute(f"PRAGMA journal_size_limit = {_JOURNAL_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")  # a sandbox may have no /tmp
    connection.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        if not _has_tables(connection):  # another gateway may have been quicker
            for statement in schema.STATEMENTS:
                connection.execute(statement)


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return error.strerror or str(error)
    code = getattr(error, "sqlite_errorcode", None)
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return "it is damaged; move it away, and a new one is begun"
    return str(error)
