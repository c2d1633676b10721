"""Each upstream's state, as /metrics and the page's feed give it."""

import pytest
import trio
from observe.scenes import (
    BUSY,
    MUTE,
    NO_SUCH_MODEL,
    answer,
    one_upstream,
    refuse_connections,
    two_upstreams,
    under_way,
)
from prometheus_client.parser import text_string_to_metric_families

from streamkeel.lab.client import question
from streamkeel.lab.rig import open_rig
from streamkeel.lab.upstream import Play, in_turn, json_play

GOOD = answer(pace=0)
DENIED = json_play(401, {})
TOO_LONG = json_play(400, {"error": {"message": "prompt is too long"}})
HEAD_ONLY = Play([b": ping\n\n", 2.0] * 50, "stall")


async def condition(rig, upstream="only"):
    """Its state and its models at fault, on which the page and the metrics agree."""
    await trio.sleep(1)
    page = await rig.send(b"", method="GET", path="/events")
    [card] = [card for card in page.json["upstreams"] if card["name"] == upstream]
    metrics = await rig.send(b"", method="GET", path="/metrics")
    samples = {
        (
            sample.name.removeprefix("streamkeel_"),
            sample.labels.get("state"),
        ): sample.value
        for family in text_string_to_metric_families(metrics.body.decode())
        for sample in family.samples
        if sample.labels.get("upstream") == upstream
        and family.name != "streamkeel_keys"
    }
    assert [state for (_, state), on in samples.items() if state and on] == [
        card["state"]
    ]
    assert samples["failing_targets", None] == len(card["faults"]) + card["more_faults"]
    models = [fault["target"].partition("/")[2] for fault in card["faults"]]
    return card["state"], "".join(models)


@pytest.mark.parametrize(
    ("story", "state", "at_fault"),
    [
        ([], "unknown", ""),
        ([("a", GOOD)], "healthy", ""),
        ([("a", TOO_LONG)], "unknown", ""),
        ([("a", GOOD), ("a", TOO_LONG)], "healthy", ""),
        ([("a", BUSY), ("a", TOO_LONG)], "failing", "a"),
        ([("a", BUSY), ("a", GOOD)], "healthy", ""),
        ([("a", GOOD), ("a", BUSY)], "failing", "a"),
        ([("a", GOOD), ("b", BUSY)], "degraded", "b"),
        ([("b", BUSY), ("a", GOOD)], "degraded", "b"),
        ([("b", NO_SUCH_MODEL)], "unknown", "b"),
        ([("a", GOOD), ("b", NO_SUCH_MODEL)], "healthy", "b"),
        ([("a", GOOD), ("b", DENIED)], "failing", "b"),
        ([("b", DENIED), ("a", GOOD)], "healthy", "b"),
        ([("a", GOOD), ("a", MUTE)], "silent", "a"),
        ([("a", GOOD), ("b", HEAD_ONLY)], "silent", "b"),
        ([("a", MUTE), ("a", GOOD)], "healthy", ""),
        ([("a", BUSY), ("a", answer("stall", after=9))], "healthy", ""),
    ],
)
async def test_the_state_follows_from_what_requests_met_and_does_not_wear_off(
    autojump_clock, story, state, at_fault
):
    async with open_rig(one_upstream(), GOOD) as rig:
        for model, play in story:
            rig.upstream.script = in_turn(play)
            async with under_way(rig, question(model=model)):
                await trio.sleep(20)
        assert await condition(rig) == (state, at_fault)
        await trio.sleep(86400)
        assert await condition(rig) == (state, at_fault)


async def test_a_slow_start_counts_only_while_nothing_has_come(autojump_clock):
    def slow(request):
        return Play([150.0, *answer(pace=1)(request).steps])

    async with (
        open_rig(one_upstream(), slow) as rig,
        under_way(rig, question(model="a")),
    ):
        assert await condition(rig) == ("unknown", "")
        await trio.sleep(15)
        assert await condition(rig) == ("waiting", "")
        await trio.sleep(110)
        assert await condition(rig) == ("silent", "a")
        await trio.sleep(30)
        assert await condition(rig) == ("healthy", "")


@pytest.mark.parametrize(
    ("before", "meanwhile"), [(GOOD, ("waiting", "")), (BUSY, ("failing", "a"))]
)
async def test_silent_thinking_is_no_fault_and_clears_none(
    autojump_clock, before, meanwhile
):
    async with open_rig(one_upstream(), in_turn(before)) as rig:
        await rig.send(question(model="a"))
        await trio.sleep(1)
        rig.upstream.script = in_turn(MUTE)
        async with under_way(rig, question(model="a")):
            await trio.sleep(60)
            assert await condition(rig) == meanwhile
            rig.upstream.script = GOOD
            await rig.send(question(model="a"))
            assert await condition(rig) == ("healthy", "")


async def test_a_reply_from_before_an_outage_does_not_end_it(
    autojump_clock, monkeypatch
):
    down = refuse_connections(monkeypatch)
    async with open_rig(two_upstreams(), in_turn(answer(pace=1), GOOD)) as rig:
        rig.nursery.start_soon(rig.send, question())
        await trio.sleep(5)
        down.add(1)
        await rig.send(question())
        await trio.sleep(150)
        assert rig.trace.target == "first/gemini-3.8-flash"
        assert await condition(rig, "first") == ("failing", "gemini-3.8-flash")
        assert await condition(rig, "second") == ("healthy", "")


async def test_many_mistyped_names_leave_the_card_short(autojump_clock):
    async with open_rig(one_upstream(), in_turn(GOOD, NO_SUCH_MODEL)) as rig:
        for model in "abcdefghij":
            await rig.send(question(model=model))
            await trio.sleep(1)
        assert await condition(rig) == ("healthy", "jihgf")


async def test_an_upstream_that_is_forgotten_is_unknown_again(autojump_clock):
    async with open_rig(two_upstreams(), in_turn(DENIED, GOOD)) as rig:
        await rig.send(question())
        rig.gateway.monitor.conditions.forget("first")
        assert await condition(rig, "first") == ("unknown", "")
        assert await condition(rig, "second") == ("healthy", "")
