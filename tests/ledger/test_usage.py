"""`streamkeel usage`."""

import sqlite3
from contextlib import closing
from datetime import date, timedelta

import pytest
from ledger.helpers import entry, write

from streamkeel.cli.usage import main
from streamkeel.config.settings import SettingsError
from streamkeel.observe.ledger.spend import Spend

CENT = 10**7


def test_the_table(path, usage):
    cut = {"outcome": "reset", "estimated": 1, "waste": "all"}
    write(
        path,
        entry("2026-12-01T12:00", input=100_000, cache_read=100_000, output=2_000),
        entry("2026-12-02T12:00", input=50_000, output=1_000, **cut),
        entry("2026-12-02T12:01", input=50_000, output=4_000),
        entry("2026-12-03T12:00", input=7, address="http://localhost:11434"),
    )
    table, notes = usage().split("\n\n")
    assert table == (
        """\
day         attempts  failed    input  cache read  cache write  output              cost  of it recovery
2026-12-01         1       0  100,000     100,000            0   2,000             $0.36           $0.00
2026-12-02         2       1  100,000           0            0   5,000            ~$0.38          ~$0.17
2026-12-03         1       0        7           0            0       0           unknown           $0.00
total              4       1  200,007     100,000            0   7,000  ~$0.73 + unknown          ~$0.17"""  # noqa: E501
    )
    assert [note.partition(":")[0] for note in notes.splitlines()] == [
        *("recovery", "~", "unknown")
    ]


@pytest.mark.parametrize(
    ("group", "names"),
    [
        ("model", ["a/y", "b/x", "a/x"]),
        ("upstream", ["b", "a"]),
        ("conversation", ["one", "two"]),
    ],
)
def test_groups_end_with_the_dearest(group, names, path, usage):
    write(
        path,
        entry(upstream="a", model="x", conversation="two", billed=4 * CENT),
        entry(upstream="b", model="x", conversation="one", billed=2 * CENT),
        entry(upstream="a", model="y", conversation="one", billed=1 * CENT),
    )
    report = usage("--by", group, "--json")
    assert [row[group] for row in report["rows"]] == names
    assert report["total"]["dollars"] == 0.07


def test_a_range_includes_both_ends(path, usage):
    days = [(date.today() - timedelta(ago)).isoformat() for ago in (8, 7, 1, 0)]
    write(path, *(entry(f"{day}T12:00") for day in days))

    def shown(*arguments):
        return [row["day"] for row in usage("--json", *arguments)["rows"]]

    assert shown() == days
    assert shown("--since", "7d", "--until", "yesterday") == days[1:3]
    assert shown("--since", "today") == days[3:]
    assert shown("--until", days[0]) == days[:1]
    assert "no requests" in usage("--until", "2001-01-01")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--since", "last week"], "is not a day"),
        (["--since", "today", "--until", "3d"], "later than"),
    ],
)
def test_a_bad_range_is_named(arguments, words, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert words in capsys.readouterr().err


def test_a_newer_table_prices_what_an_older_lacked(path, usage):
    write(path, *(entry(input=1000) for _ in range(4500)), entry(input=1, model="new"))
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE attempts SET priced_by = 'genai-prices 0.0.1'")
    spent = usage("--json")["total"]
    assert (spent["known_dollars"], spent["unpriced_attempts"]) == (13.5, 1)


def test_a_missing_file_is_named_and_not_made(path):
    with pytest.raises(SettingsError, match="no such file"):
        main(["--file", str(path)])
    assert not path.parent.exists()


def test_a_damaged_file_is_named(tmp_path, capsys):
    (tmp_path / "x").write_text("Dear diary, " * 100)
    assert main(["--file", str(tmp_path / "x")]) == 1
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spend", "words"),
    [
        (Spend(), "$0.00"),
        (Spend(cost=1), "<$0.0001"),
        (Spend(cost=CENT // 4), "$0.0025"),
        (Spend(cost=123_456 * CENT), "$1,234.56"),
        (Spend(unpriced=1), "unknown"),
        (Spend(cost=CENT, unpriced=1, subscribed=1), "$0.01 + unknown + subscription"),
    ],
)
def test_money_in_words(spend, words):
    assert spend.cost_in_words == words
