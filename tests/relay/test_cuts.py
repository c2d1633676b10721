"""Whatever happens on the link, the client gets the bytes that one gateway gives."""

import itertools

import pytest
import trio
from core.helpers import cut_after, gateway, goes_on_with
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import DIALECTS, error, says
from relay.pair import OUTAGE, as_the_client_reads_it, in_order, open_pair

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import words_of
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play

TEXT = "A keel runs along the bottom of the hull, größer als ⛵, and keeps her upright."
WRITE = Call("Write", {"path": "a\0\4.txt", "content": "again\n" * 300})
WORK = [*map(Think, words_of("They ask about keels.")), *words_of(TEXT), WRITE]
MESSAGES = "/v1/messages"
TOOLS = [{"name": "Write", "input_schema": {"type": "object"}}]
ASKED = question(tools=TOOLS, thinking={"type": "adaptive"})


def asked_in(protocol, stream):
    tools = {"Write": {"type": "object"}}
    return CALLERS[protocol].ask(Question(stream=stream, tools=tools))


async def through_one_gateway(dialect, plays, body, headers=None, path=MESSAGES):
    async with gateway(dialect, *plays) as rig:
        seen = await rig.send(body, headers, path=path)
    return as_the_client_reads_it(seen), [sent.body for sent in rig.upstream.requests]


async def through_a_pair(
    dialect, plays, body, headers=None, mishaps=None, path=MESSAGES
):
    async with open_pair(dialect, *plays, mishaps=mishaps) as pair:
        seen = await pair.send(body, headers, path=path)
    return as_the_client_reads_it(seen), [sent.body for sent in pair.provider.requests]


kinds = st.sampled_from(["cut", "silence"])
mishaps = st.one_of(
    st.builds(Mishap, kinds, bytes_up=st.integers(0, 800)),
    st.builds(Mishap, kinds, bytes_down=st.integers(0, 3500)),
    st.builds(Mishap, kinds, seconds=st.floats(0.001, 8)),
)
# Which connection's request arrives again, and when.
echoes = st.lists(st.tuples(st.integers(0, 5), st.floats(0, 40)), max_size=3)


@settings(max_examples=150)
@given(
    st.sampled_from(sorted(CALLERS)),
    st.sampled_from(DIALECTS),
    st.booleans(),
    st.sampled_from([0, 0.25, 2]),
    st.lists(mishaps, max_size=4),
    echoes,
)
def test_no_fault_of_the_link_changes_a_byte_or_costs_a_request(
    protocol, dialect, stream, pace, faults, echoes
):
    plays, (path, headers, body) = [says(*WORK, every=pace)], asked_in(protocol, stream)

    async def relayed():
        async with open_pair(dialect, *plays, mishaps=in_order(*faults)) as pair:

            async def send_again(number):
                uploads = pair.link.uploads or [b""]
                await pair.send_to_far(bytes(uploads[number % len(uploads)]))

            for number, delay in echoes:
                pair.at(delay, send_again, number)
            seen = await pair.send(body, headers, path=path)
        requests = [sent.body for sent in pair.provider.requests]
        return as_the_client_reads_it(seen), requests

    uncut = at_once(lambda: through_one_gateway(dialect, plays, body, headers, path))
    assert at_once(relayed) == uncut
    assert uncut[0][0] == 200 and len(uncut[1]) == 1


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["cut", "silence"])
@pytest.mark.parametrize("way", ["bytes_up", "bytes_down"])
async def test_a_fault_at_every_byte(autojump_clock, kind, way):
    plays = [says(Think("Hm."), "Hello, ", "⛵.", Call("Write", {"a": 1}), every=1)]
    uncut = await through_one_gateway("gemini", plays, ASKED)
    for place in range(1500):
        faults = in_order(Mishap(kind, **{way: place}))
        assert await through_a_pair("gemini", plays, ASKED, None, faults) == uncut


async def test_a_link_that_carries_little_at_a_time_still_carries_all(autojump_clock):
    body = question(tools=TOOLS, system="Be kind. " * 2000)
    plays = [says("Here.", Call("Write", {"content": "x" * 20_000}))]
    narrow = itertools.repeat(Mishap(bytes_up=1500, bytes_down=1500)).__next__
    uncut = await through_one_gateway("gemini", plays, body)
    assert await through_a_pair("gemini", plays, body, None, narrow) == uncut


async def test_a_silent_death_costs_seven_seconds_and_a_reset_none(autojump_clock):
    for kind, cost in (("cut", 0), ("silence", 7)):
        faults = in_order(Mishap(kind, seconds=0.5))
        async with open_pair("gemini", says("Hi.", every=1), mishaps=faults) as pair:
            seen = await pair.send(ASKED)
        assert seen.end_time == pytest.approx(max(cost, 2))
        trace = pair.near_trace
        assert (trace.outcome, trace.attempts, trace.reattaches) == ("clean", 1, 1)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_long_silence_of_the_model_is_no_dead_link(autojump_clock, stream):
    slow = Play(
        [290, *frames("gemini", ["One, "])[:1], 290, *frames("gemini", ["two."])]
    )
    near = "[timeouts]\nidle = 20"
    async with open_pair("gemini", slow, near=near) as pair:
        seen = await pair.send(question(stream=stream))
    assert (seen.text, len(pair.link.uploads)) == ("One, two.", 1)
    assert violations(seen, model="claude-test") == []


@pytest.mark.parametrize("kind", ["cut", "silence"])
@pytest.mark.parametrize("lost", [{"bytes_down": 1}, {"bytes_up": 400}], ids=str)
async def test_an_outage_before_the_first_answer_costs_nothing(
    autojump_clock, kind, lost
):
    faults = in_order(Mishap(kind, **lost))

    async def take_the_link_down():
        while not pair.link.uploads:
            await trio.lowlevel.checkpoint()
        pair.far_is_up = False
        await trio.sleep(50)
        pair.far_is_up = True

    async with open_pair("gemini", says(TEXT), mishaps=faults) as pair:
        pair.at(0, take_the_link_down)
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == (TEXT, 1)
    assert pair.near_trace.attempts == 1 and 50 <= seen.end_time < 52


async def test_each_silence_before_the_first_answer_costs_the_same(autojump_clock):
    faults = in_order(*[Mishap("silence", bytes_down=1)] * 6)
    async with open_pair("gemini", says(TEXT), mishaps=faults) as pair:
        seen = await pair.send(question())
    assert (seen.text, len(pair.provider.requests)) == (TEXT, 1)
    assert seen.end_time < 6 * 8


async def test_a_tunnel_to_no_far_end_is_a_quick_error(autojump_clock):
    async with open_pair("gemini", says(TEXT), mishaps=lambda: OUTAGE) as pair:
        seen = await pair.send(question())
    assert seen.status == 502 and seen.end_time < 30


async def test_an_outage_within_the_grace_costs_nothing(autojump_clock):
    plays = [says(*WORK, every=1)]
    faults = in_order(Mishap(seconds=5), *[OUTAGE] * 115)
    async with open_pair("anthropic", *plays, mishaps=faults) as pair:
        seen = await pair.send(ASKED)
    assert 110 < seen.end_time < 120 and violations(seen, model="claude-test") == []
    uncut, _ = await through_one_gateway("anthropic", plays, ASKED)
    assert as_the_client_reads_it(seen) == uncut


OTHER = "Quite another answer, which shares no words with the first one at all."
FAR_TROUBLES = {
    "resumed": [cut_after(*words_of(TEXT)[:12]), goes_on_with(TEXT)],
    "restarted": [cut_after(*words_of(TEXT)[:12]), says(Think("So."), OTHER)],
    "cut for good": [cut_after(*words_of(TEXT)[:12]), error(503)],
    "cut in thinking": [cut_after(Think("Hm, "), Think("keels.")), error(503)],
    "cut in a call": [cut_after("Writing.", WRITE, silence=1), error(503)],
    "down": [error(503)],
    "limited": [error(429, "slow down", {"retry-after": "600"})],
    "bad key": [error(401, "no such key")],
    "too long": [error(400, "prompt is too long: 9 tokens > 8 maximum")],
    "rejected": [error(400, "what is this?")],
    "no such model": [error(404, "no such model")],
    "empty": [says()],
    "at its limit": [says("Half", stop="max_tokens")],
}


@pytest.mark.parametrize("trouble", FAR_TROUBLES)
@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("protocol", sorted(CALLERS))
async def test_the_providers_faults_end_as_with_one_gateway(
    autojump_clock, trouble, dialect, protocol
):
    for stream, agent in (
        (True, "an-sdk/1"),
        (False, "an-sdk/1"),
        (True, "opencode/1"),
    ):
        path, headers, body = asked_in(protocol, stream)
        asked = FAR_TROUBLES[trouble], body, {**headers, "user-agent": agent}
        faults = in_order(Mishap(bytes_down=500))
        alone = await through_one_gateway(dialect, *asked, path)
        assert await through_a_pair(dialect, *asked, faults, path) == alone


async def test_a_provider_that_never_answers_ends_as_with_one_gateway(autojump_clock):
    mute = Play(status=None, ending="stall")
    async with gateway("gemini", mute) as rig:
        alone = await rig.send(ASKED)
    async with open_pair("gemini", mute) as pair:
        paired = await pair.send(ASKED)
    assert violations(paired, model="claude-test") == []
    assert (paired.text, paired.head_time) == (alone.text, alone.head_time)
    assert len(pair.provider.requests) == len(rig.upstream.requests)


async def test_a_clients_retries_and_nudges_cost_what_they_do_with_one(autojump_clock):
    nudge = "<system-reminder>Output token limit hit.</system-reminder>"

    async def converse(send):
        messages, endings = list(ASKED["messages"]), []
        for _ in range(8):
            seen = await send({**ASKED, "messages": messages})
            endings.append(as_the_client_reads_it(seen))
            if seen.status == 200:
                messages.append({"role": "assistant", "content": seen.blocks})
                messages.append({"role": "user", "content": nudge})
            await trio.sleep(2)
        return endings

    always_cut = cut_after(Think("Hm, "), Think("keels."), silence=5)
    async with gateway("gemini", always_cut) as rig:
        alone = await converse(rig.send)
    async with open_pair("gemini", always_cut) as pair:
        assert await converse(pair.send) == alone
    assert len(pair.provider.requests) == len(rig.upstream.requests)
    assert 424 in [status for status, *_ in alone]


async def test_signatures_come_back_to_the_provider(autojump_clock):
    async with open_pair("gemini", says(Think("Hm."), WRITE), says("Done.")) as pair:
        first = await pair.send(ASKED)
        result = {"type": "tool_result", "tool_use_id": first.blocks[-1]["id"]}
        messages = [
            *ASKED["messages"],
            {"role": "assistant", "content": first.blocks},
            {"role": "user", "content": [result]},
        ]
        await pair.send({**ASKED, "messages": messages})
    [call] = pair.provider.requests[-1].body["contents"][1]["parts"]
    assert call["thoughtSignature"] == "c2lnbmF0dXJl"
