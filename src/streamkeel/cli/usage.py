"""`streamkeel usage`: tokens and money from the ledger, and what recovery cost."""

import argparse
import json
import re
import sys
from contextlib import closing, suppress
from datetime import date, timedelta
from pathlib import Path

from streamkeel.config.settings import SettingsError
from streamkeel.observe.ledger import report
from streamkeel.observe.ledger.books import GROUPS, Books
from streamkeel.observe.ledger.file import LedgerError
from streamkeel.observe.ledger.place import ledger_path
from streamkeel.observe.ledger.prices import table_source
from streamkeel.platforms.folders import USUAL_STATE


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    path = arguments.file or ledger_path()
    if path is None:
        raise SettingsError("there is no home folder for the ledger; use --file FILE")
    since, until = arguments.since.isoformat(), arguments.until.isoformat()
    try:
        with closing(Books(path)) as books:
            _catch_up_on_prices(books)
            spends = books.spend_by(arguments.by, since, until)
    except LedgerError as error:
        print(f"streamkeel: cannot read the ledger {path}: {error}", file=sys.stderr)
        return 1
    if arguments.file and not path.exists():
        raise SettingsError(f"{path}: no such file")
    if arguments.json:
        print(json.dumps(report.as_json(arguments.by, spends)))
    elif spends:
        print(report.as_table(arguments.by, spends))
    elif path.exists():
        print(f"{path} has no requests from those days.")
    else:
        print(f"Nothing yet: `streamkeel run` and `serve` will write {path}.")
    return 0


def _catch_up_on_prices(books: Books) -> None:
    """For what a gateway had no time to price, and what an older table lacked."""
    for source in books.failed_sources():
        if source == table_source():
            continue
        from streamkeel.observe.ledger.price_table import tariff_of

        tariffs = {listing: tariff_of(listing) for listing in books.unpriced(source)}
        with suppress(LedgerError):  # one that we may only read still has its totals
            books.reprice(tariffs, source)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="streamkeel usage",
        description="Show tokens and money spent, and what recovery cost.",
        epilog="A DAY is a date such as 2027-01-31, today, yesterday, "
        "or 7d for seven days ago. Both ends are included.",
    )
    parser.add_argument(
        "--by", choices=GROUPS, default="day", help="what a row is (default: day)"
    )
    parser.add_argument("--since", type=_day, default=date.min, metavar="DAY")
    parser.add_argument("--until", type=_day, default=date.max, metavar="DAY")
    parser.add_argument("--json", action="store_true", help="print all the figures")
    parser.add_argument(
        "--file", type=Path, help=f"instead of {USUAL_STATE / 'ledger.db'}"
    )
    arguments = parser.parse_args(argv)
    if arguments.since > arguments.until:
        parser.error("--since is later than --until")
    return arguments


def _day(text: str) -> date:
    text = text.strip().lower()
    text = {"today": "0d", "yesterday": "1d"}.get(text, text)
    if ago := re.fullmatch(r"(\d{1,5})d", text):
        return date.today() - timedelta(int(ago[1]))
    try:
        return date.fromisoformat(text)
    except ValueError:
        forms = "use 2027-01-31, today, yesterday or 7d"
        raise argparse.ArgumentTypeError(f"{text!r} is not a day; {forms}") from None
