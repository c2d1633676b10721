"""Several keys for one upstream, through the real gateway on the mock clock."""

import random
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from zoneinfo import ZoneInfo

import pytest
import trio
from core.helpers import cut_after, goes_on_with
from dialects.test_responses_background import ANSWER as BACKGROUND_ANSWER
from dialects.test_responses_background import IN_TEXT, Jobs
from plays import DIALECTS, NO_RECOVERY, error, says
from relay.pair import FAR_KEY, NEAR, Pair, in_order, open_pair

from streamkeel.config import settings
from streamkeel.core.failure import Cause, Failure
from streamkeel.lab import recording_replay
from streamkeel.lab.client import question
from streamkeel.lab.frames import Think
from streamkeel.lab.gemini_frames import checkpoint_chunk
from streamkeel.lab.rig import MODELS, at_once, kind_of, open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play
from streamkeel.providers.key_rest import rest_after
from streamkeel.routing.config import Config

START = datetime(2027, 3, 13, 20, tzinfo=UTC)  # noon in California, before summer time
HOUR = 3600
ANSWER = "A keel is the spine of a hull, and it keeps a boat from sliding sideways."
FINE = says("Fine.")
REFUSED = error(401)
TOO_LARGE = error(429, "Request too large for m on tokens per min (TPM)")
SPARE = 'upstreams.spare = { kind = "openai", base_url = "http://spare.localhost" }'


def pool(count=3, kind="gemini", more="", targets=None, keys=None):
    keys = keys or range(1, count + 1)
    text = f"""
        routes = [{{ match = "*", targets = {targets or [f"up/{MODELS[kind]}"]} }}]
        upstreams.up.kind = "{kind_of(kind)}"
        upstreams.up.base_url = "http://localhost"
        upstreams.up.api_key_env = {[f"KEY_{n}" for n in keys]}
        {more}
    """
    return Config(settings.parse(text), {f"KEY_{n}": f"secret-{n}" for n in keys})


def key_of(request):
    """Its number, or 0 for none."""
    values = (value.partition("secret-")[2] for value in request.headers.values())
    return int(max(values) or 0)


def by_key(*plays):
    """A list of plays for each key. Any further key, or none, is answered."""
    scripts = {number: in_turn(*each) for number, each in enumerate(plays, 1)}
    return lambda request: scripts.get(key_of(request), FINE)(request)


def keys_used(rig):
    return [key_of(request) for request in rig.upstream.requests]


def states(rig):
    found = rig.gateway.config.providers["up"].key_states(trio.current_time())
    return [(state.state, state.back_in and round(state.back_in)) for state in found]


def limited(seconds):
    return error(429, "Slow down.", {"retry-after": str(seconds)})


def google_quota(period, delay=30, now=0):
    """As the Gemini API words it: with a short delay, even for the day's."""
    quota = f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier"
    rpc = "type.googleapis.com/google.rpc."
    return error(
        429,
        f"You exceeded your current quota. Please retry in {delay}s.",
        {"date": format_datetime(START + timedelta(seconds=now), usegmt=True)},
        code=429,
        details=[
            {"@type": rpc + "QuotaFailure", "violations": [{"quotaId": quota}]},
            {"@type": rpc + "RetryInfo", "retryDelay": f"{delay}s"},
        ],
    )


async def ask(rig, session="a", **fields):
    return await rig.send(question(**fields), {"x-claude-code-session-id": session})


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_next_key_is_used_at_once_and_costs_no_attempt(
    autojump_clock, dialect
):
    plays = limited(20), REFUSED, error(402), error(403), error(429, "Daily limit.")
    script = by_key(*([play] for play in plays))
    async with open_rig(pool(6, dialect, NO_RECOVERY), script) as rig:
        seen = await ask(rig)
        assert (seen.text, seen.end_time) == ("Fine.", 0)
        assert keys_used(rig) == [1, 2, 3, 4, 5, 6]
        assert not rig.gateway.health.cooldowns
        shown = [state for state, _ in states(rig)]
        assert shown == ["limited", "refused", "spent", "refused", "spent", "ready"]


@pytest.mark.parametrize(
    ("refusal", "state"),
    [
        (error(400, "API access is blocked.", code="blocked_api_access"), "spent"),
        (error(400, "Authentication Error.", type="expired_key"), "refused"),
        (error(403, "Key limit exceeded (total limit)."), "spent"),
        (error(429, "Usage limit reached for 5 hour.", code="1308"), "spent"),
        (error(429, "Your GLM Coding Plan package has expired.", code="1309"), "spent"),
        (error(429, "Your request reached organization TPD rate limit"), "spent"),
    ],
    ids=["groq", "litellm", "openrouter", "zai", "zai-plan", "moonshot"],
)
async def test_a_providers_own_words_for_a_useless_key(autojump_clock, refusal, state):
    async with open_rig(pool(2, "openai"), by_key([refusal])) as rig:
        assert (await ask(rig)).text == "Fine."
        assert keys_used(rig) == [1, 2]
        assert states(rig)[0] == (state, 600)


async def test_a_conversation_stays_on_its_key_and_a_new_one_begins_on_the_first(
    autojump_clock,
):
    async with open_rig(pool(), by_key([limited(20), FINE])) as rig:
        await ask(rig, "a")
        await ask(rig, "b")
        await trio.sleep(21)
        for session in "abc":
            await ask(rig, session)
        assert keys_used(rig) == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize("play", [error(503), cut_after(), error(400), error(404)])
async def test_a_fault_that_is_not_the_keys_keeps_the_key(autojump_clock, play):
    async with open_rig(pool(), by_key([play, FINE])) as rig:
        await ask(rig)
        assert set(keys_used(rig)) == {1}


@pytest.mark.parametrize(("play", "then"), [(limited(20), 1), (REFUSED, 2)])
async def test_a_limit_is_one_models_and_a_refusal_the_whole_keys(
    autojump_clock, play, then
):
    async with open_rig(pool(targets=["up"]), by_key([play, FINE])) as rig:
        await ask(rig, model="gemini-a")
        await ask(rig, model="gemini-b")
        assert keys_used(rig) == [1, 2, then]


async def test_a_request_too_large_for_one_keys_tier_rests_no_key(autojump_clock):
    async with open_rig(pool(2), by_key([TOO_LARGE], [FINE, TOO_LARGE])) as rig:
        assert (await ask(rig)).text == "Fine."
        assert (await ask(rig)).headers["x-should-retry"] == "false"
        assert keys_used(rig) == [1, 2, 2, 1]
        assert states(rig) == [("ready", None)] * 2


async def test_when_all_are_limited_it_waits_for_the_first_to_come_back(autojump_clock):
    script = by_key([limited(50)], [limited(4), FINE], [google_quota("Day")])
    async with open_rig(pool(), script) as rig:
        seen = await ask(rig)
        assert (seen.text, int(seen.end_time)) == ("Fine.", 4)
        assert keys_used(rig) == [1, 2, 3, 2]


async def test_the_error_is_not_final_while_a_key_is_soon_back(autojump_clock):
    script = by_key([google_quota("Day")], [limited(90)], [REFUSED])
    async with open_rig(pool(), script) as rig:
        seen = await ask(rig)
    assert (seen.status, "retry-after" in seen.headers) == (429, True)
    assert "KEY_2 is back in 90 s" in seen.json["error"]["message"]


@pytest.mark.parametrize(
    ("plays", "status", "words"),
    [
        (
            (google_quota("Day"), limited(2 * HOUR), REFUSED),
            429,
            "KEY_2 is back in 2 h",
        ),
        ((google_quota("Day"),) * 3, 429, "KEY_1 is back in 12 h 0 min"),
        (
            (error(429, "Spending cap reached", code="spend_limit"),) * 3,
            429,
            "has room",
        ),
        ((REFUSED,) * 3, 401, "None of its 3 keys was accepted"),
    ],
)
async def test_else_it_is_final_and_tells_when(autojump_clock, plays, status, words):
    async with open_rig(pool(), by_key(*([play] for play in plays))) as rig:
        seen = await ask(rig)
    assert (seen.status, seen.headers["x-should-retry"]) == (status, "false")
    assert words in seen.json["error"]["message"]
    assert keys_used(rig) == [1, 2, 3]


async def test_a_raised_quota_is_found_though_every_key_rests(autojump_clock):
    spent = google_quota("Day")
    async with open_rig(pool(), by_key([spent], [spent, FINE], [spent])) as rig:
        statuses = []
        for _ in range(4):
            statuses.append((await ask(rig)).status)
            await trio.sleep(1)
        assert statuses == [429, 429, 200, 200]
        assert keys_used(rig) == [1, 2, 3, 1, 2, 2]


async def test_a_refusal_of_one_prompt_takes_no_key_from_the_others(autojump_clock):
    script = by_key([error(403), limited(100)], [error(403), FINE])
    async with open_rig(pool(2), script) as rig:
        assert (await ask(rig, "a")).status == 403
        assert (await ask(rig, "b")).text == "Fine."


async def test_slow_keys_that_are_always_just_back_end_in_an_error(autojump_clock):
    slow = limited(1)
    slow.head_delay = 2
    async with open_rig(pool(), in_turn(slow)) as rig:
        seen = await ask(rig, stream=False)
    assert (seen.status, len(keys_used(rig))) == (429, 3 * 4)


async def test_the_next_target_comes_after_the_last_key(autojump_clock):
    config = pool(2, more=SPARE, targets=["up/gemini-a", "spare/b"])
    async with open_rig(config, by_key([limited(20)], [google_quota("Day")])) as rig:
        seen = await ask(rig)
    assert (seen.text, seen.end_time, keys_used(rig)) == ("Fine.", 0, [1, 2, 0])


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_resume_changes_key_too(autojump_clock, dialect):
    script = by_key([cut_after(ANSWER[:40]), limited(50)], [goes_on_with(ANSWER)])
    async with open_rig(pool(2, dialect, "recovery.attempts = 1"), script) as rig:
        seen = await ask(rig)
    assert (seen.text, seen.end_time, keys_used(rig)) == (ANSWER, 0, [1, 1, 2])


def with_a_checkpoint():
    cut = Play([checkpoint_chunk(ANSWER[:40], "of-key-1")], "reset")
    return by_key([cut, limited(50)], [goes_on_with(ANSWER)])


async def test_a_checkpoint_stays_with_its_key(autojump_clock):
    config = pool(targets=["up/gemini-4-neon"])
    async with open_rig(config, with_a_checkpoint()) as rig:
        assert (await ask(rig)).text == ANSWER
    sent = [b"of-key-1" in request.data for request in rig.upstream.requests]
    assert (sent, keys_used(rig)) == ([False, True, False], [1, 1, 2])


def two_turns_of_reasoning():
    thinks = says(Think("Hm."), "Fine.", signature="of-key-1")
    return by_key([thinks, limited(50)], [says(Think("So."), "Fine.")])


async def go_on(rig):
    said = {"role": "assistant", "content": (await ask(rig)).blocks}
    more = {"role": "user", "content": "More."}
    return await ask(rig, messages=[*question()["messages"], said, more])


async def test_encrypted_reasoning_stays_with_its_key(autojump_clock):
    config = pool(2, "openai-responses", targets=["up/gpt-6"])
    async with open_rig(config, two_turns_of_reasoning()) as rig:
        assert (await go_on(rig)).text == "Fine."
    sent = [b"of-key-1" in request.data for request in rig.upstream.requests]
    assert (sent, keys_used(rig)) == ([False, True, False], [1, 1, 2])


@pytest.mark.parametrize(
    ("kind", "model", "script", "act"),
    [
        ("gemini", "gemini-4-neon", with_a_checkpoint, ask),
        ("openai-responses", "gpt-6", two_turns_of_reasoning, go_on),
        ("gemini", "m", lambda: by_key([limited(9), FINE], [REFUSED]), ask),
        ("gemini", "m", lambda: by_key([google_quota("Day")], [REFUSED]), ask),
    ],
)
def test_a_recording_replays_each_change_of_key(tmp_path, kind, model, script, act):
    recording = f'recording = {{ directory = "{tmp_path}", keep = "all" }}'

    async def run():
        async with open_rig(pool(2, kind, recording, [f"up/{model}"]), script()) as rig:
            await act(rig)

    at_once(run)
    files = list(tmp_path.glob("*.jsonl"))
    assert files
    for file in files:
        assert "secret-" not in file.read_text()
        assert recording_replay.main(file, real_time=False) == 0


async def test_a_count_goes_past_a_refused_key(autojump_clock):
    script = by_key([REFUSED], [json_play(200, {"totalTokens": 42})])
    async with open_rig(pool(), script) as rig:
        seen = await rig.send(question(), path="/v1/messages/count_tokens")
    assert seen.json == {"input_tokens": 42}


async def test_a_reload_keeps_rests_and_seats_by_the_keys_value(autojump_clock):
    async with open_rig(pool(), by_key([google_quota("Day")])) as rig:
        await ask(rig, "a")
        reloaded = pool(keys=[1, 4, 2])
        reloaded.succeed(rig.gateway.config)
        rig.gateway.config = reloaded
        await ask(rig, "a")
        await ask(rig, "b")
        assert keys_used(rig) == [1, 2, 2, 4]
        assert states(rig)[0] == ("spent", 12 * HOUR)


async def test_a_refused_key_shows_so_until_it_is_accepted(autojump_clock):
    async with open_rig(pool(1), by_key([REFUSED, FINE])) as rig:
        await ask(rig)
        await trio.sleep(HOUR)
        assert states(rig) == [("refused", 0)]
        await ask(rig)
        assert states(rig) == [("ready", None)]


async def test_a_late_answer_does_not_end_a_rest_that_began_after_it_was_asked_for(
    autojump_clock,
):
    def slow(request):
        return Play(FINE(request).steps, head_delay=5)

    async with open_rig(pool(), by_key([slow, limited(50)])) as rig:
        rig.nursery.start_soon(ask, rig, "a")
        await trio.sleep(1)
        await ask(rig, "b")
        await trio.sleep(9)
        assert states(rig)[0] == ("limited", 41)


def used_up(limit, reset):
    return {limit.format("remaining"): "0", limit.format("reset"): str(reset)}


@pytest.mark.parametrize(
    ("cause", "hours_on", "headers", "seconds"),
    [
        (Cause.RATE_LIMIT, 0, used_up("x-ratelimit-{}-requests", "6m0s"), 360),
        (Cause.RATE_LIMIT, 0, used_up("x-ratelimit-{}-tokens", "250ms"), 0.25),
        (
            Cause.RATE_LIMIT,
            0,
            used_up("anthropic-ratelimit-tokens-{}", "2027-03-13T20:00:42Z"),
            42,
        ),
        (
            Cause.QUOTA,
            0,
            used_up("x-ratelimit-{}", int(START.timestamp() + 900) * 1000),
            900,
        ),
        (Cause.RATE_LIMIT, 0, used_up("x-ratelimit-{}", int(START.timestamp() + 9)), 9),
        (
            Cause.RATE_LIMIT,
            0,
            {"x-ratelimit-remaining": "5", "x-ratelimit-reset": "1d"},
            None,
        ),
        (Cause.RATE_LIMIT, 0, used_up("x-ratelimit-{}", "2020-01-01T00:00:00Z"), None),
        (Cause.RATE_LIMIT, 0, used_up("x-ratelimit-{}", "2027-03-14"), None),
        (Cause.RATE_LIMIT, 0, {**used_up("x-ratelimit-{}", "soon"), "date": "0"}, None),
        (Cause.QUOTA, 0, {}, 12 * HOUR),
        (Cause.QUOTA, 13, {}, 22 * HOUR),  # the day on which the clocks go forward
        (Cause.QUOTA, 12, {}, None),  # at midnight itself, the renewal may lag
    ],
)
def test_how_long_a_key_rests(cause, hours_on, headers, seconds):
    date = format_datetime(START + timedelta(hours=hours_on), usegmt=True)
    rest = rest_after(Failure(cause), {"date": date, **headers}, 0, pacific_days=True)
    assert (None if rest.is_guess else rest.until) == seconds


class Metered:
    """Google's free tier: so many requests a minute and a day, by key and model."""

    MINUTE, DAY, KEYS = 2, 25, range(1, 7)

    def __init__(self):
        self.served = defaultdict(list)
        self.refusals = Counter()

    def day_of(self, now):
        date = START + timedelta(seconds=now)
        return date.astimezone(ZoneInfo("America/Los_Angeles")).date()

    def lack(self, key, model, now):
        times = self.served[key, model]
        if sum(self.day_of(time) == self.day_of(now) for time in times) >= self.DAY:
            return "Day"
        if sum(time > now - 60 for time in times) >= self.MINUTE:
            return "Minute"
        return None

    def __call__(self, request):
        key, now = key_of(request), request.time
        model = request.path.split("/")[-1].partition(":")[0]
        if period := self.lack(key, model, now):
            self.refusals[period] += 1
            delay = self.served[key, model][-self.MINUTE] + 60 - now
            return google_quota(period, round(max(delay, 1), 3), now)
        self.served[key, model].append(now)
        return FINE(request)


async def test_in_a_day_over_six_keys_no_request_fails_while_a_key_has_room(
    autojump_clock,
):
    google, dice, outcomes = Metered(), random.Random(15), Counter()
    async with open_rig(pool(6, targets=["up"]), google) as rig:
        while trio.current_time() < 24 * HOUR:
            session = f"s{dice.randrange(8)}"
            model = dice.choice(["gemini-large"] * 3 + ["gemini-small"])
            for _ in range(dice.randrange(1, 24)):  # a burst, as an agent's loop makes
                now = trio.current_time()
                lacks = {google.lack(key, model, now) for key in google.KEYS}
                seen = await ask(rig, session, model=model)
                if None in lacks:
                    assert (seen.text, seen.end_time) == ("Fine.", 0)
                    outcomes["at once"] += 1
                elif seen.status == 200:
                    outcomes["after a wait"] += 1
                else:
                    is_final = seen.headers.get("x-should-retry") == "false"
                    assert is_final == (lacks == {"Day"})
                    outcomes["final" if is_final else "told to retry"] += 1
                await trio.sleep(dice.uniform(0.5, 6))
            await trio.sleep(dice.uniform(0, HOUR / 1.2))
    assert outcomes["at once"] > 350, outcomes
    assert min(outcomes["after a wait"], outcomes["final"]) > 0, outcomes
    # A spent key is asked again only when no other is left.
    assert google.refusals["Day"] <= outcomes["final"] + 6 * 2 * 2, google.refusals


@pytest.mark.parametrize("play", [error(403), error(429, "Resource exhausted.")])
async def test_rests_that_one_prompt_brought_on_all_keys_cost_no_seat_and_end_together(
    autojump_clock, play
):
    usual = by_key([limited(1), FINE])

    def script(request):
        return play if b"forbidden fruit" in request.data else usual(request)

    async with open_rig(pool(more=NO_RECOVERY), script) as rig:
        await ask(rig, "a")
        await trio.sleep(2)
        await ask(rig, "b", system="forbidden fruit")
        await trio.sleep(1)
        await ask(rig, "a")
        assert keys_used(rig) == [1, 2, 1, 2, 3, 2]
        assert states(rig) == [("ready", None)] * 3


async def test_a_large_pool_is_gone_through_only_once_while_it_rests(autojump_clock):
    async with open_rig(pool(50), in_turn(error(429, "Resource exhausted."))) as rig:
        assert (await ask(rig)).status == 429
        assert len(keys_used(rig)) == 50 + 3 * 8
        await ask(rig)
        assert len(keys_used(rig)) == 50 + 4 * 8
        assert len(set(keys_used(rig)[50:])) == 1 + 4 * 7  # its own, and others in turn


@pytest.mark.parametrize(
    ("then", "status"), [(FINE, 200), (TOO_LARGE, 429)], ids=["fits", "does not"]
)
@pytest.mark.parametrize("order", [1, -1])
async def test_it_waits_for_the_one_key_whose_tier_may_fit(
    autojump_clock, order, then, status
):
    script = by_key(*[[TOO_LARGE], [limited(4), then]][::order])
    async with open_rig(pool(2), script) as rig:
        seen = await ask(rig)
    assert (seen.status, int(seen.end_time)) == (status, 4)
    assert "retry-after" not in seen.headers


@pytest.mark.parametrize(
    "play",
    [
        error(404, "This model models/m is no longer available to new users."),
        error(403, "Project `p` does not have access to m", code="model_not_found"),
    ],
)
async def test_a_model_that_one_keys_project_lacks_is_asked_of_the_next(
    autojump_clock, play
):
    async with open_rig(pool(), by_key([play])) as rig:
        assert [(await ask(rig)).text for _ in range(2)] == ["Fine."] * 2
        assert keys_used(rig) == [1, 2, 2]
        assert states(rig) == [("ready", None)] * 3


async def test_a_reply_in_the_background_is_rejoined_with_its_own_key(autojump_clock):
    jobs = Jobs([IN_TEXT])
    config = pool(3, "responses", "upstreams.up.background = true")
    async with open_rig(config, by_key([limited(0.001)], [jobs])) as rig:
        assert (await ask(rig)).text == BACKGROUND_ANSWER
    assert keys_used(rig) == [1, 2, 2]
    assert "starting_after" in rig.upstream.requests[-1].path


async def test_a_far_ends_pool_is_gone_through_there_and_once(autojump_clock):
    script = by_key([REFUSED], [FINE, google_quota("Day")])
    async with open_rig(pool(2), script) as rig:
        pair = Pair(rig, in_order(), NEAR, FAR_KEY)
        assert (await pair.send(question())).text == "Fine."
        seen = await pair.send(question())
        await pair.near.upstreams.close_idle()
    assert "KEY_2 is back in 12 h" in seen.json["error"]["message"]
    assert seen.headers["x-should-retry"] == "false"
    assert keys_used(rig) == [1, 2, 2, 1]


async def test_a_near_ends_keys_rest_only_for_what_the_far_end_itself_says(
    autojump_clock,
):
    near = settings.parse(NEAR.replace('"FAR_KEY"', '["OLD", "NEW"]'))
    async with open_pair("gemini", FINE, REFUSED) as pair:
        pair.near.config = Config(near, {"OLD": "an-old-key", "NEW": FAR_KEY})
        assert (await pair.send(question())).text == "Fine."
        assert (await pair.send(question())).status == 401
        found = pair.near.config.providers["relay"].key_states(trio.current_time())
    assert [state.state for state in found] == ["refused", "ready"]
