"""What the status page says of each upstream."""

import pytest
import trio.testing
from observe.scenes import (
    MUTE,
    NO_SUCH_MODEL,
    answer,
    one_upstream,
    pooled,
    refuse_connections,
    two_upstreams,
    under_way,
)
from observe.watching import watching

from streamkeel.core.failure import Cause
from streamkeel.lab.client import question
from streamkeel.lab.upstream import in_turn, json_play
from streamkeel.providers.key_rest import Rest

pytestmark = pytest.mark.system
QUICK = answer(pace=0)
STATES = ".upstream > div .badge"


@pytest.fixture
def clock():
    """It keeps real time, as the browser does, but it can also jump."""
    return trio.testing.MockClock(rate=1)


async def test_a_stopped_upstream_is_failing_until_it_answers(clock, tab, monkeypatch):
    down = refuse_connections(monkeypatch)
    async with watching(tab, two_upstreams(), QUICK) as rig:
        assert await tab.texts(STATES) == ["not tried yet"] * 2
        await rig.send(question())
        await tab.until_texts(STATES, "healthy", "not tried yet")
        down.add(1)
        await rig.gateway.upstreams.close_idle()
        await rig.send(question())
        await tab.until_texts(STATES, "failing", "healthy")
        await tab.until_shown("cooling down for")

        clock.jump(180)
        await tab.until_shown("could not be reached, 3 min ago · no later request")
        assert await tab.texts(STATES) == ["failing", "healthy"]
        down.clear()
        await rig.send(question())
        await tab.until_texts(STATES, "healthy", "healthy")
        assert await tab.texts(".faults li") == []


async def test_a_mistyped_model_is_no_outage_and_no_answer_is_not_health(clock, tab):
    async with watching(
        tab, one_upstream(), in_turn(QUICK, NO_SUCH_MODEL, MUTE)
    ) as rig:
        await rig.send(question())
        await rig.send(question(model="clade"))
        await tab.until_texts(".faults .model", "clade")
        assert await tab.texts(STATES) == ["healthy"]

        async with under_way(rig, question()):
            await tab.until_texts("#live .route", "→\xa0only/claude-test")
            clock.jump(11)
            await tab.until_texts(STATES, "waiting for an answer")
        await tab.until_shown("the client left")
        await tab.until_texts(STATES, "not answering")


async def test_a_resting_key_says_why_and_for_how_long(tab):
    async with watching(tab, pooled(12), QUICK) as rig:
        pool, now = rig.gateway.config.providers["only"].pool, trio.current_time()
        pool.rest(pool.keys[-1], "<b>", Rest(Cause.QUOTA, now, now + 7200, False))
        await tab.until_texts(".keys .badge", *["ready"] * 9, "spent")
        assert (await tab.texts(".keys .label"))[-1] == "KEY_12"
        await tab.until_shown("only for <b> · rests for 2 h")
        assert await tab.texts(".more-keys") == ["2 more ready"]


async def test_each_key_shows_by_its_label_and_never_by_its_value(tab):
    def script(request):
        if request.headers["x-api-key"] == "secret-value-1":
            return json_play(401, {})
        if request.headers["x-api-key"] == "secret-value-2":
            return json_play(429, {}, {"retry-after": "600"})
        return QUICK(request)

    async with watching(tab, pooled(14), script) as rig:
        await rig.send(question())
        await tab.until_texts(".keys .badge", "refused", "limited", *["ready"] * 8)
        assert await tab.texts(".keys .label") == [f"KEY_{n}" for n in range(1, 11)]
        limited = "1 request · only for claude-test · rests for 10 min"
        assert (await tab.texts(".keys .use"))[1] == limited
        assert await tab.texts(".more-keys") == ["4 more ready"]
        await tab.until_texts(STATES, "healthy")
        await tab.click("#recent summary")
        await tab.until_shown(
            "took another key, and tried again only/claude-test · KEY_3"
        )

        feed = await rig.send(b"", method="GET", path="/events")
        metrics = await rig.send(b"", method="GET", path="/metrics")
    assert b"secret-value" not in feed.body + metrics.body
    assert b'streamkeel_keys{state="ready",upstream="only"} 12.0' in metrics.body
    assert b'streamkeel_keys{state="refused",upstream="only"} 1.0' in metrics.body
