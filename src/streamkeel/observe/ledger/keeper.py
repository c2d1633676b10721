"""The ledger as a gateway keeps it: beside the requests, and never in their way."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from math import inf
from pathlib import Path
from typing import TypeVar

import trio

from streamkeel.core.bounded import Bounded
from streamkeel.core.turn import Turn
from streamkeel.observe.bugs import log_bug
from streamkeel.observe.ledger import pricer
from streamkeel.observe.ledger.account import Account
from streamkeel.observe.ledger.books import Books
from streamkeel.observe.ledger.cache_shares import CacheShares
from streamkeel.observe.ledger.entry import PENDING, LedgerEntry
from streamkeel.observe.ledger.file import LedgerError
from streamkeel.observe.ledger.prices import Listing, Tariff
from streamkeel.observe.ledger.spend import Spend
from streamkeel.observe.trace import Trace
from streamkeel.routing.config import Config

T = TypeVar("T")
BATCH_SECONDS = 0.1  # under load it writes this often, and not once a request
OPEN_SECONDS = 1  # between two entries of a request that is still open
OPEN_AT_ONCE = 250  # more take turns, or the replies would wait for their entries
RETRY_SECONDS = 5
MOST_WAITING = 50_000  # entries, of about 400 bytes each
_TABLE_RETRY_SECONDS = 600
_LAST_WRITE_SECONDS = 5
_UNWATCHED_SECONDS = 5
logger = logging.getLogger("streamkeel")


class Ledger:
    """Requests leave entries in memory, and `keep` writes them from a thread.

    While the file cannot be written they wait, up to a limit. An entry whose tariff is
    not yet known is written at once, and priced when the table has answered.
    """

    def __init__(self, path: Path, current_config: Callable[[], Config]) -> None:
        self.problem = ""  # why the latest write failed
        self._path = path
        self._books = Books(path)
        self._thread = trio.CapacityLimiter(1)
        self._one_write = trio.Lock()
        self._current_config = current_config
        self._accounts: dict[str, Account] = {}  # of the open requests
        self._shares = CacheShares()
        self._waiting: dict[tuple[str, int], LedgerEntry] = {}
        self._dropped = 0
        self._tariffs: Bounded[Listing, Tariff] = Bounded()
        self._reported: set[str] = set()
        self._today: Spend | None = None
        self._has_news = trio.Event()
        self._lacks_tariff = trio.Event()
        self._is_watched = trio.Event()

    def began(self, trace: Trace, turn: Turn, config: Config) -> None:
        if config.settings.ledger.enabled:
            now = trio.current_time()
            self._accounts[trace.id] = Account(trace, turn, config, self._shares, now)
            self._has_news.set()

    def ended(self, trace: Trace, now: float) -> None:
        if account := self._accounts.pop(trace.id, None):
            self._queue(account.entries(now, is_open=False))
            self._has_news.set()

    def today(self) -> Spend | None:
        """As read a moment ago, or else None. A call has it read again."""
        if not self._current_config().settings.ledger.enabled:
            return None
        self._is_watched.set()
        return self._today

    async def spend_of(self, conversation: str) -> Spend | None:
        """With all that has ended by now. None if the file cannot be used."""
        if not self.problem:
            await self._write()
        if not self.problem:
            with suppress(LedgerError):
                books = self._books
                return await self._in_thread(
                    books.spend_of, "conversation", conversation
                )
        return None

    async def let_go(self) -> None:
        """Closes the file, and so frees SQLite's memory. The next use opens it."""
        with self._surviving_bugs():
            await self._in_thread(self._books.close)

    async def keep(self) -> None:
        """Until it is cancelled, when it writes what is left."""
        try:
            with self._surviving_bugs():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write_forever)
                    nursery.start_soon(self._price_forever)
                    nursery.start_soon(self._read_today_forever)
            await trio.sleep_forever()
        finally:
            with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                with self._surviving_bugs():
                    await self._write()
                    await self._in_thread(self._books.close)
            if lost := self._dropped + len(self._waiting):
                logger.warning("the ledger lacks %d attempts of this process", lost)

    @contextmanager
    def _surviving_bugs(self) -> Iterator[None]:
        """Replies matter more than their ledger."""
        try:
            yield
        except Exception as error:
            log_bug(error, "-")
            self.problem = "an internal error stopped it"

    def _queue(self, entries: list[LedgerEntry]) -> None:
        for entry in entries:
            key = entry.request, entry.number
            if len(self._waiting) < MOST_WAITING or key in self._waiting:
                self._waiting[key] = entry
            elif not entry.open:
                self._dropped += 1

    def _queue_open(self, now: float) -> None:
        for request in list(islice(self._accounts, OPEN_AT_ONCE)):
            account = self._accounts.pop(request)
            self._accounts[request] = account  # to the back of the line
            self._queue(account.entries(now, is_open=True))

    async def _write_forever(self) -> None:
        open_due = inf
        while True:
            with trio.move_on_at(open_due):
                await self._has_news.wait()
            self._has_news = trio.Event()
            now = trio.current_time()
            if now >= open_due:
                open_due = inf
                self._queue_open(now)
            if self._accounts:
                open_due = min(open_due, now + OPEN_SECONDS)
            if self._waiting:
                await self._write()
                await trio.sleep(BATCH_SECONDS)
            if self.problem:
                await trio.sleep(RETRY_SECONDS)
                self._has_news.set()

    async def _write(self) -> None:
        """Entries wait until they are known to be written, whatever interrupts this."""
        async with self._one_write:
            if not self._waiting:
                return
            entries = list(self._waiting.values())
            try:
                size = await self._in_thread(self._books.write, entries, self._tariffs)
                self._cross_off(entries)
                max_bytes = self._current_config().settings.ledger.max_mb * 2**20
                if size > max_bytes:
                    await self._in_thread(self._books.trim, max_bytes)
            except LedgerError as error:
                self.problem = str(error)
                self._report(f"the ledger {self._path} cannot be written: {error}")

    def _cross_off(self, entries: list[LedgerEntry]) -> None:
        for entry in entries:
            key = entry.request, entry.number
            if self._waiting[key] is entry:  # or else a later one has come meanwhile
                del self._waiting[key]
            if entry.priced_by == PENDING:
                self._lacks_tariff.set()
        self.problem = ""
        if self._dropped:
            logger.warning(
                "the ledger works again, but lacks %d attempts", self._dropped
            )
            self._dropped = 0

    async def _price_forever(self) -> None:
        """It also prices what another gateway left pending."""
        while True:
            await self._lacks_tariff.wait()
            self._lacks_tariff = trio.Event()
            try:
                await self._price()
            except LedgerError:
                await trio.sleep(RETRY_SECONDS)
                self._lacks_tariff.set()

    async def _price(self) -> None:
        listings = await self._in_thread(self._books.unpriced)
        if new := [listing for listing in listings if listing not in self._tariffs]:
            found = await pricer.look_up(new)
            if found is None:
                self._report("the price table cannot be read, so costs are unknown")
                await trio.sleep(_TABLE_RETRY_SECONDS)
                return
            for listing, tariff in found.items():
                self._tariffs.put(listing, tariff)
        await self._in_thread(self._books.reprice, self._tariffs)

    async def _read_today_forever(self) -> None:
        while True:
            with trio.move_on_after(_UNWATCHED_SECONDS):
                await self._is_watched.wait()
            if not self._is_watched.is_set():
                self._today = None  # the next viewer may come on another day
                await self._is_watched.wait()
            self._is_watched = trio.Event()
            day = time.strftime("%Y-%m-%d")
            try:
                self._today = await self._in_thread(self._books.spend_of, "day", day)
            except LedgerError:
                self._today = None
            await trio.sleep(OPEN_SECONDS)

    async def _in_thread(self, function: Callable[..., T], *arguments: object) -> T:
        """A disk that hangs holds up that thread, and nobody who is cancelled."""
        return await trio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._thread
        )

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            logger.warning("%s", message)
