"""What real requests leave in the ledger."""

import pytest
import trio
from core.helpers import cut_after, goes_on_with
from ledger.helpers import CLAUDE, CLAUDE_THEN_GPT, SESSION, booked, column, rows, total
from msgspec import structs
from plays import DIALECTS, NO_RECOVERY, error, says

from streamkeel.daemon.tidying import tidy_up
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import question
from streamkeel.lab.frames import (
    OPENAI_DONE,
    anthropic_ending,
    anthropic_event,
    anthropic_text,
    data_frame,
    error_frame,
    openai_chunk,
)
from streamkeel.lab.model import rest_of
from streamkeel.lab.rig import KEY, settings_for
from streamkeel.lab.upstream import Play

ANSWER = (
    "A keel is the long timber along the bottom of a hull. It keeps the boat "
    "upright, and stops it from sliding sideways when the wind is on the beam."
)


def claude_says(text, output=None, **counts):
    """Without `output`, it is cut after the text."""
    message = {"id": "m", "model": "m", "usage": {"output_tokens": 1, **counts}}
    sent = [anthropic_event("message_start", message=message)]
    sent += anthropic_text(0, [text])
    if output is None:
        return Play(sent[:-1], "reset")
    return Play([*sent, *anthropic_ending("end_turn", {"output_tokens": output})])


def gpt_says(text, **counts):
    ending = [openai_chunk({}, "stop"), data_frame({"choices": [], "usage": counts})]
    return Play([openai_chunk({"content": text}), *ending, OPENAI_DONE])


def local(dialect):
    return settings_for("http://localhost", dialect).replace("UPSTREAM_KEY", "KEY")


async def test_totals_equal_the_bills_across_a_cut_and_a_failover(
    path, usage, autojump_clock
):
    def gpt_goes_on(request):
        return gpt_says(
            rest_of(ANSWER, request),
            prompt_tokens=9000,
            completion_tokens=300,
            prompt_tokens_details={"cached_tokens": 1000},
        )

    cut = claude_says(
        ANSWER[:80],
        input_tokens=1000,
        cache_read_input_tokens=5000,
        cache_creation_input_tokens=2000,
        cache_creation={"ephemeral_1h_input_tokens": 500},
    )
    async with booked(path, CLAUDE_THEN_GPT, cut, error(401), gpt_goes_on) as rig:
        assert (await rig.send(question(), SESSION)).text == ANSWER

    # The vendors' list prices, in dollars a million.
    claude = 1000 * 3 + 5000 * 0.3 + 1500 * 3.75 + 500 * 6 + 20 * 15
    prompt_again = 8000 * 2.5 + 1000 * 1.25
    gpt = prompt_again + 300 * 10
    report = usage("--by", "model", "--json")
    assert {row["model"]: row["dollars"] for row in report["rows"]} == {
        "claude/claude-sonnet-4-5": pytest.approx(claude / 1e6),
        "gpt/gpt-4o": pytest.approx(gpt / 1e6),
    }
    assert report["total"]["recovery_dollars"] == pytest.approx(prompt_again / 1e6)
    assert report["total"]["recovery_tokens"] == 9000
    assert column(path, "outcome") == ["reset", "auth", "ok"]
    assert column(path, "estimated") == [1, 0, 0]
    assert column(path, "cost")[1] == 0


async def test_after_a_restart_all_that_came_before_is_recovery(
    path, usage, autojump_clock
):
    plays = (
        claude_says(ANSWER[:80], input_tokens=1000),
        claude_says("Something else entirely, with no overlap.", 10, input_tokens=1100),
        claude_says(ANSWER, 40, input_tokens=1000),
    )
    async with booked(path, CLAUDE, *plays) as rig:
        assert (await rig.send(question())).text == ANSWER
    assert column(path, "waste") == ["all", "all", ""]
    spent = usage("--json")["total"]
    unbroken = (1000 * 3 + 40 * 15) / 1e6
    assert spent["dollars"] - spent["recovery_dollars"] == pytest.approx(unbroken)


async def test_a_cut_that_is_not_mended_is_no_recovery(path, autojump_clock):
    cut = claude_says(ANSWER[:80], input_tokens=1000)
    async with booked(path, CLAUDE, cut, error(503)) as rig:
        await rig.send(question())
    spent = total(path)
    assert (spent.input, spent.recovery_tokens) == (1000, 0)
    assert spent.failed == spent.attempts == len(rig.upstream.requests)


@pytest.mark.parametrize(
    "refusal",
    [error(429), error(500), Play([error_frame("anthropic")]), Play([], "reset", None)],
)
async def test_a_refused_attempt_costs_nothing(refusal, path, usage, autojump_clock):
    async with booked(path, CLAUDE + NO_RECOVERY, refusal) as rig:
        await rig.send(question())
    spent = usage("--json")["total"]
    assert (spent["attempts"], spent["failed_attempts"]) == (1, 1)
    assert (spent["dollars"], spent["input_tokens"]) == (0, 0)


async def test_one_that_was_accepted_and_cut_in_silence_is_estimated(
    path, usage, autojump_clock
):
    async with booked(path, CLAUDE + NO_RECOVERY, Play([60.0], "reset")) as rig:
        await rig.send(question())
    assert total(path).input > 0
    assert "~" in usage().splitlines()[1]


async def test_one_that_was_never_answered_has_an_unknown_cost(
    path, usage, autojump_clock
):
    async with booked(path, CLAUDE + NO_RECOVERY, Play([], "stall", None)) as rig:
        await rig.send(question())
    assert usage("--json")["total"]["dollars"] is None


async def test_and_so_has_its_recovery(path, usage, autojump_clock):
    async with booked(path, CLAUDE, Play([], "stall", None), says("Hi")) as rig:
        assert (await rig.send(question())).text == "Hi"
    assert usage("--json")["total"]["recovery_dollars"] is None


async def test_a_proxy_that_stops_waiting_has_refused_nothing(
    path, usage, autojump_clock
):
    async def times_out(*_):
        await trio.sleep(60)
        return await send(*_)

    async with booked(path, CLAUDE + NO_RECOVERY, error(504)) as rig:
        await rig.send(question())
        send, rig.gateway.upstreams.send = rig.gateway.upstreams.send, times_out
        await rig.send(question())
    assert column(path, "cost") == [0, None]


@pytest.mark.parametrize("output", ["", ANSWER])
async def test_an_uncounted_prompt_is_as_cached_as_the_conversations_last(
    output, path, autojump_clock
):
    cached = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900}}
    whole = gpt_says("Hi", completion_tokens=1, **cached)
    cut = Play([openai_chunk({"content": output})], "reset")
    long = question(messages=[{"role": "user", "content": "keel " * 8000}])
    async with booked(path, local("openai") + NO_RECOVERY, whole, cut) as rig:
        await rig.send(question(), SESSION)
        await rig.send(long, SESSION)
        await rig.send(long)
    _, same, other = rows(path)
    assert other["cache_read"] == 0
    assert same["cache_read"] == int(other["input"] * 0.9) > 8000
    assert same["input"] + same["cache_read"] == other["input"]


@pytest.mark.parametrize("caller", CALLERS.values(), ids=CALLERS)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_each_client_protocol_is_booked(caller, dialect, path, autojump_clock):
    plays = cut_after(ANSWER[:80]), goes_on_with(ANSWER)
    posted = caller.ask(Question())
    async with booked(path, local(dialect), *plays) as rig:
        seen = await rig.send(posted.body, posted.headers, "POST", posted.path)
    assert caller.gist(seen).text == ANSWER
    first, second = rows(path)
    assert (first["output"], first["estimated"]) == (20, 1)
    assert first["input"] > 0
    assert (second["input"], second["estimated"], second["waste"]) == (100, 0, "prompt")


async def test_a_login_in_the_settings_is_a_subscription_too(path, autojump_clock):
    async with booked(path, CLAUDE, says("Hi"), key="sk-ant-oat01-abcdefgh") as rig:
        await rig.send(question())
    assert column(path, "billing") == ["subscription"]


async def test_a_local_server_is_not_priced_by_its_models_name(
    path, usage, autojump_clock
):
    async with booked(path, local("anthropic"), says("Hi")) as rig:
        await rig.send(question())
    assert column(path, "model") == ["claude-opus-5-6"]
    assert usage("--json")["total"]["dollars"] is None


@pytest.mark.parametrize("play", [says("Hi"), error(502)])
async def test_only_a_relays_far_end_knows_the_cost(play, path, usage, autojump_clock):
    async with booked(path, CLAUDE + NO_RECOVERY, play) as rig:
        provider = rig.gateway.config.providers["claude"]
        provider.settings = structs.replace(provider.settings, kind="streamkeel")
        await rig.send(question())
    spent = usage("--json")["total"]
    assert (spent["dollars"], spent["recovery_dollars"]) == (None, None)
    assert spent["estimated_attempts"] == 1


async def test_the_providers_own_figure_wins(path, usage, autojump_clock):
    text = CLAUDE_THEN_GPT.replace('"claude/claude-sonnet-4-5", ', "")
    play = gpt_says("Hi", prompt_tokens=10, completion_tokens=1, cost=0.25)
    async with booked(path, text, play) as rig:
        await rig.send(question())
    assert usage("--json")["total"]["dollars"] == 0.25


@pytest.mark.parametrize(
    ("token", "paid", "worth"),
    [("sk-ant-oat01-abcdefgh", 0, 3.15), ("sk-ant-api03-abcdefgh", 3.15, 0)],
)
async def test_a_subscription_is_not_money_paid(
    token, paid, worth, path, usage, autojump_clock
):
    text = CLAUDE.replace('api_key_env = "KEY"', "pass_client_credentials = true")
    plays = [claude_says("Hi", 1000, input_tokens=100_000)]
    async with booked(path, text, *plays) as rig:
        for _ in range(10):
            await rig.send(question(), {"authorization": f"Bearer {token}"})
    spent = usage("--json")["total"]
    assert (spent["dollars"], spent["subscription_list_dollars"]) == (paid, worth)
    assert ("subscription" in usage()) == bool(worth)


async def test_searches_and_fast_mode_are_booked(path, autojump_clock):
    counts = {"server_tool_use": {"web_search_requests": 3}, "speed": "fast"}
    async with booked(
        path, CLAUDE, claude_says("Hi", 1, input_tokens=9, **counts)
    ) as rig:
        await rig.send(question())
    assert (column(path, "searches"), column(path, "mode")) == ([3], ["fast"])


async def test_absurd_counts_cannot_break_the_sums(path, usage, autojump_clock):
    async with booked(path, CLAUDE, claude_says("Hi", 2**39, input_tokens=5)) as rig:
        await rig.send(question())
    assert usage("--json")["total"]["estimated_attempts"] == 1
    assert total(path).tokens < 1000


async def test_a_client_that_leaves_has_still_spent(path, autojump_clock):
    async with booked(path, local("gemini"), says(*ANSWER.split(), every=1)) as rig:
        with trio.move_on_after(5.5):
            await rig.send(question())
    assert column(path, "outcome") == ["client_left"]
    assert (total(path).input, total(path).failed) == (100, 0)


async def test_conversations_without_a_name_are_told_apart(path, autojump_clock):
    first = [{"role": "user", "content": "Secret plans"}]
    later = [*first, {"role": "assistant", "content": "Hi"}, *first]
    async with booked(path, CLAUDE, says("Private answer", every=1)) as rig:
        for body in question(messages=first), question(), question(messages=later):
            await rig.send(body)
    one, other, one_again = column(path, "conversation")
    assert one == one_again != other
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    for text in ("Secret", "Private", "keels", KEY):
        assert text.encode() not in stored


async def test_names_from_outside_are_short_and_printable(path, usage, autojump_clock):
    text = CLAUDE.replace("claude/claude-sonnet-4-5", "claude")
    headers = {**SESSION, "x-claude-code-session-id": "a\t'b" + "c" * 5000}
    async with booked(path, text, says("Hi")) as rig:
        await rig.send(question(model="\x1b[2J\n" + "m" * 300), headers)
    for group in ("model", "conversation"):
        lines = usage("--by", group).splitlines()
        assert all(line.isprintable() and len(line) < 320 for line in lines)


async def test_it_can_be_turned_off(path, autojump_clock):
    async with booked(path, CLAUDE + "ledger.enabled = false", says("Hi")) as rig:
        assert (await rig.send(question())).text == "Hi"
        assert rig.gateway.monitor.spend_today() is None
    assert not path.parent.exists()


async def test_tidying_up_closes_the_file_and_loses_no_entry(path, autojump_clock):
    journal = path.with_name(f"{path.name}-wal")
    async with booked(path, CLAUDE, claude_says(ANSWER, 40)) as rig:
        ledger = rig.gateway.monitor.ledger
        await rig.send(question())
        await ledger.spend_of("s1")
        assert journal.exists()
        autojump_clock.autojump_threshold = 10  # the ledger's thread takes real time
        await tidy_up(rig.gateway)
        assert not journal.exists()
        autojump_clock.autojump_threshold = 0
        await rig.send(question())
    assert len(column(path, "request")) == 2
