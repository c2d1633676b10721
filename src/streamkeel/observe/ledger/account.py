"""A request's attempts as entries: what each used, and how much was waste."""

import hashlib
import time
from functools import cached_property, lru_cache
from urllib.parse import urlsplit

from streamkeel.core.attempt import Record
from streamkeel.core.events import Usage
from streamkeel.core.failure import Cause
from streamkeel.core.prompt import Prompt
from streamkeel.core.resume import Way
from streamkeel.core.turn import Turn
from streamkeel.observe.ledger.cache_shares import CacheShares
from streamkeel.observe.ledger.entry import NANO, Billing, LedgerEntry
from streamkeel.observe.summary import LONGEST_NAME
from streamkeel.observe.trace import Trace
from streamkeel.protocols.decoding import count_in
from streamkeel.providers.base import Provider
from streamkeel.routing.config import Config

# Figures beyond these are an upstream's mistake, and could overflow the sums.
_MOST_TOKENS = 10**9
_MOST_DOLLARS = 10**5
# A request that breaks sooner, with no response, met a stale or refused connection.
_REACHED_SECONDS = 3
_TIMED_OUT = (504, 524)  # a proxy stopped waiting, and the model may have gone on
_LOGIN_TOKEN = "sk-ant-oat"  # how the token of a Claude subscription begins
# With these the upstream has turned nothing down, so it may have been at work.
_NO_REFUSAL = {
    *(None, Cause.RESET, Cause.EOF, Cause.STALL),
    *(Cause.MALFORMED, Cause.OVERSIZED, Cause.EMPTY),
    *(Cause.CLIENT_LEFT, Cause.DEADLINE, Cause.SHUTDOWN, Cause.BUG),
}


class Account:
    """Reads one request's records, while it runs and when it has ended.

    An attempt's entry keeps its time and number, so a later one replaces it.
    """

    def __init__(
        self, trace: Trace, turn: Turn, config: Config, shares: CacheShares, now: float
    ) -> None:
        self._shares = shares
        self._trace = trace
        self._turn = turn
        self._providers = config.providers
        self._conversation = conversation_of(turn.prompt, trace.session)
        self._clock_offset = time.time() - now

    def entries(self, now: float, *, is_open: bool) -> list[LedgerEntry]:
        records = self._trace.records
        entries = []
        for number, record in enumerate(records, 1):
            entry = self._entry(number, record)
            entry.open = int(is_open)
            self._count(entry, record, now)
            entries.append(entry)
        if len(entries) > 1:
            _mark_waste(entries, records)
        if entries and not entries[-1].estimated and entries[-1].prompt:
            self._shares.learn(entries[-1])
        return entries

    def _entry(self, number: int, record: Record) -> LedgerEntry:
        model = record.target.partition("/")[2]
        provider = self._providers[record.upstream].serving(model)
        began = record.began + self._clock_offset
        return LedgerEntry(
            int(began * 1000),
            self._trace.id,
            number,
            _day_of(int(began // 60)),
            self._conversation,
            record.upstream,
            _address_of(provider.base_url),
            plain_name(model),
            _billing_of(provider, self._turn.prompt),
            record.key,
            _outcome_of(record),
        )

    def _count(self, entry: LedgerEntry, record: Record, now: float) -> None:
        usage = record.usage
        if record.ended is None:
            usage = self._turn.usage_so_far()
        _copy_counts(usage, entry)
        if entry.billing == "relay":
            # The far gateway tells of one prompt, however often it was sent, and it
            # may have paid for several before it gave an error.
            entry.billed = None
            entry.estimated = int(record.status != 0)
        elif entry.billed is None and entry.used_anything:
            entry.estimated = int(usage.estimated or entry.outcome != "ok")
        if entry.billed is not None:
            return
        if usage.estimated:
            self._shares.estimate(entry, entry.prompt)
        elif not entry.prompt:
            self._count_unheard(entry, record, now)

    def _count_unheard(self, entry: LedgerEntry, record: Record, now: float) -> None:
        """With no count from the upstream, it costs nothing, an estimate or unknown."""
        if not _may_have_worked(record, now):
            return
        # Many a model thinks before its head is sent, so an open one is no mystery.
        if record.status == 200 or record.ended is None:
            self._shares.estimate(entry, self._estimated_prompt)
        else:
            entry.estimated = 1  # with no tokens, which makes its cost unknown

    @cached_property
    def _estimated_prompt(self) -> int:
        return self._turn.prompt.estimate_tokens()


def conversation_of(prompt: Prompt, session: str) -> str:
    """The client's name for it, or else a digest of how it began."""
    if session:
        return plain_name(session)
    opening = "".join(prompt.opening_words()).encode(errors="replace")
    return "#" + hashlib.sha256(opening).hexdigest()[:12]


def plain_name(text: str) -> str:
    """Text from outside, made short and safe to print."""
    text = text[:LONGEST_NAME]
    if text.isprintable():
        return text
    return text.encode("unicode_escape").decode()[:LONGEST_NAME]


@lru_cache(maxsize=4)
def _day_of(minute: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(minute * 60))


@lru_cache(maxsize=64)
def _address_of(base_url: str) -> str:
    """Without the path and the query, either of which may hold a secret."""
    url = urlsplit(base_url)
    return f"{url.scheme}://{url.netloc.lower()}"


def _billing_of(provider: Provider, prompt: Prompt) -> Billing:
    if provider.settings.kind == "streamkeel":
        return "relay"
    credential = provider.key or ""
    if provider.passes_credentials:
        credential = dict(prompt.headers).get(b"authorization", b"").decode("latin-1")
    if _LOGIN_TOKEN in credential or _is_a_plan(provider.base_url):
        return "subscription"
    return "metered"


@lru_cache(maxsize=64)
def _is_a_plan(base_url: str) -> bool:
    """Z.ai and Kimi serve their monthly plans under a path of that name."""
    url = urlsplit(base_url)
    if url.hostname not in ("api.z.ai", "open.bigmodel.cn", "api.kimi.com"):
        return False
    return "coding" in url.path.split("/")


def _may_have_worked(record: Record, now: float) -> bool:
    has_waited = (record.ended or now) - record.began >= _REACHED_SECONDS
    if record.status in _TIMED_OUT:
        return has_waited
    if record.cause not in _NO_REFUSAL:
        return False
    if record.status:
        return record.status == 200
    return has_waited


def _outcome_of(record: Record) -> str:
    if record.cause:
        return record.cause.label
    if record.ended is None:
        return "open"
    return "ok"


def _copy_counts(usage: Usage, entry: LedgerEntry) -> None:
    if usage.prompt + usage.output + usage.reasoning + usage.searches > _MOST_TOKENS:
        entry.estimated = 1
        return
    entry.input, entry.output = usage.input, usage.output
    entry.cache_read, entry.cache_write = usage.cache_read, usage.cache_write
    entry.reasoning, entry.searches = usage.reasoning, usage.searches
    if usage.dollars is not None and 0 <= usage.dollars < _MOST_DOLLARS:
        entry.billed = round(usage.dollars * NANO)
    # Anthropic's own fields, for two things that it charges more for.
    if usage.cache_write:
        written = usage.extras.get("cache_creation")
        for_an_hour = count_in(written, "ephemeral_1h_input_tokens")
        entry.cache_write_1h = min(for_an_hour, usage.cache_write)
    if usage.extras.get("speed") == "fast":
        entry.mode = "fast"


def _mark_waste(entries: list[LedgerEntry], records: list[Record]) -> None:
    """An unbroken request reads its prompt once, and throws no output away."""
    kept: list[LedgerEntry] = []  # those whose output the reply is made of, so far
    for entry, record in zip(entries, records, strict=True):
        if not (entry.used_anything or entry.estimated):
            continue
        if record.cause is Cause.DIVERGED:
            entry.waste = "all"
            continue
        if record.continued:
            pass  # the upstream would have asked for it anyway
        elif record.way in (Way.FRESH, Way.RESTART):
            while kept:
                kept.pop().waste = "all"
        elif kept:
            entry.waste = "prompt"
        kept.append(entry)
