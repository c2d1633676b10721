"""Version 1 of the ledger's file. A change of these tables needs a new version.

Triggers keep `totals` in step with `attempts`, so a report reads few rows. Deleting
an attempt sets off none, which is how the file is trimmed with its totals intact.
"""

APPLICATION_ID = 0x534B4C47  # "SKLG"
VERSION = 1

_ATTEMPTS = """CREATE TABLE attempts (
    time INTEGER NOT NULL,
    request TEXT NOT NULL,
    number INTEGER NOT NULL,
    day TEXT NOT NULL,
    conversation TEXT NOT NULL,
    upstream TEXT NOT NULL,
    address TEXT NOT NULL,
    model TEXT NOT NULL,
    billing TEXT NOT NULL,
    key TEXT NOT NULL,
    outcome TEXT NOT NULL,
    open INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    waste TEXT NOT NULL,
    mode TEXT NOT NULL,
    input INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    searches INTEGER NOT NULL,
    billed INTEGER,
    priced_by TEXT NOT NULL,
    cost INTEGER,
    recovery_cost INTEGER,
    PRIMARY KEY (time, request, number)
) WITHOUT ROWID"""

# The rows that a price table, or a newer one, may yet price.
REPRICEABLE = "(priced_by = '' OR (cost IS NULL AND priced_by != 'none'))"

_PAID = "(@billing != 'subscription')"
_COVERED = "(@billing = 'subscription')"
_PROMPT = "(@input + @cache_read + @cache_write)"
# What an attempt adds to each column of `totals`. "@" stands for its row.
_SHARES = {
    "attempts": "1",
    "failed": "(@outcome NOT IN ('ok', 'open', 'client_left'))",
    "estimated": "@estimated",
    "input": "@input",
    "cache_read": "@cache_read",
    "cache_write": "@cache_write",
    "output": "@output",
    "reasoning": "@reasoning",
    "searches": "@searches",
    "cost": f"{_PAID} * ifnull(@cost, 0)",
    "unpriced": f"{_PAID} * (@cost IS NULL)",
    "subscribed": _COVERED,
    "subscribed_value": f"{_COVERED} * ifnull(@cost, 0)",
    "recovery_tokens": f"((@waste != '') * {_PROMPT} + (@waste = 'all') * @output)",
    "recovery_cost": f"{_PAID} * ifnull(@recovery_cost, 0)",
    "recovery_unpriced": f"{_PAID} * (@recovery_cost IS NULL)",
    "recovery_subscribed": f"{_COVERED} * (@waste != '')",
}
SUMS = ", ".join(f"sum({name})" for name in _SHARES)
ADD_TO_TOTALS = "ON CONFLICT (day, conversation, upstream, model) DO UPDATE SET " + (
    ", ".join(f"{name} = {name} + excluded.{name}" for name in _SHARES)
)

_TOTALS = f"""CREATE TABLE totals (
    day TEXT NOT NULL,
    conversation TEXT NOT NULL,
    upstream TEXT NOT NULL,
    model TEXT NOT NULL,
    {", ".join(f"{name} INTEGER NOT NULL" for name in _SHARES)},
    PRIMARY KEY (day, conversation, upstream, model)
) WITHOUT ROWID"""


def _book(row: str, sign: str = "") -> str:
    shares = ", ".join(sign + share for share in _SHARES.values())
    values = f"@day, @conversation, @upstream, @model, {shares}".replace("@", f"{row}.")
    return f"INSERT INTO totals VALUES ({values}) {ADD_TO_TOTALS};"


STATEMENTS = (
    _ATTEMPTS,
    _TOTALS,
    f"CREATE INDEX repriceable ON attempts (priced_by) WHERE {REPRICEABLE}",
    "CREATE INDEX conversations ON totals (conversation)",
    f"CREATE TRIGGER added AFTER INSERT ON attempts BEGIN {_book('new')} END",
    "CREATE TRIGGER changed AFTER UPDATE ON attempts "
    f"BEGIN {_book('old', '-')} {_book('new')} END",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
