"""What a Responses client gets, from a healthy upstream and from a failing one."""

import pytest
from core.helpers import cut_after, gateway, goes_on_with, two_targets
from frontends.responses_talk import (
    ANSWER,
    AS_CODEX,
    EVERY_DIALECT,
    READ,
    ask,
    gist,
    output,
    request,
    user,
)
from plays import NO_RECOVERY, error, says

from streamkeel.core import marks
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.responses import RESPONSES_CALLER, response_of
from streamkeel.lab.faults import Fault, broken
from streamkeel.lab.frames import PROMPT_TOKENS, Call, Think, frames, gemini_chunk
from streamkeel.lab.model import turns
from streamkeel.lab.upstream import Play

each_dialect = pytest.mark.parametrize("dialect", EVERY_DIALECT)
each_client = pytest.mark.parametrize("headers", [None, AS_CODEX], ids=["sdk", "codex"])
CALL = Call("read", {"path": "né\n.txt"})
RESET = Play(status=None, ending="reset")


@each_dialect
@pytest.mark.parametrize("stream", [True, False])
async def test_a_healthy_reply(autojump_clock, dialect, stream):
    reply = says(Think("Hm, "), Think("so."), "Let me ", "look.", CALL)
    async with gateway(dialect, reply) as rig:
        seen = await ask(rig, request(tools=[READ], stream=stream))

    calls = [(CALL.name, CALL.arguments)]
    assert gist(seen)[:5] == ("Let me look.", "Hm, so.", calls, "call", PROMPT_TOKENS)
    assert response_of(seen)["model"] == "m"


@each_dialect
async def test_thinking_goes_back_with_its_signature(autojump_clock, dialect):
    first = says(Think("First,\n\nread. "), CALL, signature="c2lnbmVk")
    asked = RESPONSES_CALLER.ask(Question(tools={"read": READ["parameters"]}))
    async with gateway(dialect, first, says("Done.")) as rig:
        seen = await ask(rig, asked.body)
        await ask(rig, RESPONSES_CALLER.follow_up(asked, seen, "It is long.").body)

    data = rig.upstream.requests[1].data
    assert b"It is long." in data and b"streamkeel" not in data
    assert dialect == "openai" or b'"c2lnbmVk"' in data
    assert dialect == "gemini" or rb'"First,\n\nread. "' in data


@each_dialect
async def test_the_output_limit_is_reported(autojump_clock, dialect):
    async with gateway(dialect, says("Half", stop="max_tokens")) as rig:
        assert gist(await ask(rig)).ending == "limit"


@each_dialect
async def test_a_mended_text_is_one_message(autojump_clock, dialect):
    """Codex prints only the last."""
    plays = cut_after(Think("Hm."), ANSWER[:300]), goes_on_with(ANSWER)
    async with gateway(dialect, *plays) as rig:
        seen = await ask(rig)

    [message] = output(seen, "message")
    assert (message["content"][0]["text"], gist(seen).ending) == (ANSWER, "end")


@each_dialect
async def test_text_abandoned_at_a_seam_does_not_go_back(autojump_clock, dialect):
    plays = cut_after(ANSWER[:300]), says("Quite another answer, told from its start.")
    async with gateway(dialect, *plays) as rig:
        seen = await ask(rig)
        await ask(rig, request(user("Hello."), *output(seen), user("More.")))

    assert marks.SEAM in gist(seen).text
    said = [text for _, text in turns(rig.upstream.requests[-1])]
    assert said == ["Hello.", "Quite another answer, told from its start.", "More."]


@each_dialect
@each_client
async def test_a_lasting_cut_fails_and_leaves_a_usable_history(
    autojump_clock, dialect, headers
):
    plays = cut_after(Think("Hm."), "Half an answer"), says("Whole.")
    async with gateway(dialect, *plays, more=NO_RECOVERY) as rig:
        cut = await ask(rig, headers=headers)
        after = await ask(rig, request(user("Hello."), *output(cut), user("Again.")))

    problem = response_of(cut)["error"]
    assert problem["code"] == ("invalid_prompt" if headers else "server_error")
    assert "connection was lost" in problem["message"]
    assert gist(after).text == "Whole."
    assert turns(rig.upstream.requests[1])[1] == ("assistant", "Half an answer")


@each_dialect
@pytest.mark.parametrize("fault", list(Fault))
async def test_a_fault_anywhere_is_never_taken_for_success(
    autojump_clock, dialect, fault
):
    whole = frames(dialect, [Think("Hm."), "Let me ", "look.", CALL])
    endings = set()
    for at in range(0, sum(map(len, whole)), 131):
        play = broken(dialect, whole, fault, at)
        more = f"{NO_RECOVERY}[timeouts]\nidle = 5"
        async with gateway(dialect, play, more=more) as rig:
            got = gist(await ask(rig, request(tools=[READ])))
        endings.add(got.ending)
        if got.ending == "call":
            assert got.calls == [(CALL.name, CALL.arguments)]
    assert {"refused", "cut"} <= endings <= {"refused", "cut", "call"}


@pytest.mark.parametrize("dialect", ["anthropic", "gemini", "responses"])
async def test_a_delivered_call_completes_and_is_not_asked_for_again(
    autojump_clock, dialect
):
    async with gateway(dialect, cut_after(CALL, "And then ", "more")) as rig:
        got = gist(await ask(rig, request(tools=[READ]), AS_CODEX))

    assert (got.ending, got.calls) == ("call", [(CALL.name, CALL.arguments)])
    assert len(rig.upstream.requests) == 1


async def test_a_reply_that_began_native_ends_on_another_dialect(autojump_clock):
    first, second = (
        [cut_after(Think("Hm."), ANSWER[:300]), RESET],
        [goes_on_with(ANSWER, CALL)],
    )
    async with two_targets(first, second, kinds=("responses", "gemini")) as rig:
        got = gist(await ask(rig, request(tools=[READ])))

    assert (got.text, got.calls) == (ANSWER, [(CALL.name, CALL.arguments)])


async def test_a_long_silence_is_filled_with_events(autojump_clock):
    async with gateway("gemini", says(Think("Hm."), "Yes.", every=200)) as rig:
        seen = await ask(rig, headers=AS_CODEX)

    assert sum(event["type"] == "keepalive" for event in seen.events) > 100
    assert [item["type"] for item in output(seen)] == ["reasoning", "message"]


TOO_LONG = error(400, "prompt is too long: 300000 tokens > 200000 maximum")
EARLY = {
    "outage": (error(503, "Overloaded."), 503, "invalid_prompt", "at capacity"),
    "reset": (RESET, 502, "invalid_prompt", "connection was lost"),
    "key": (error(401, "Bad key."), 401, "invalid_prompt", "check its key"),
    "overflow": (TOO_LONG, 400, "context_length_exceeded", "too long"),
    "wait": (
        error(429, "Slow.", {"retry-after": "90"}),
        429,
        "rate_limit_exceeded",
        "90",
    ),
    "long wait": (
        error(429, "Slow.", {"retry-after": "900"}),
        429,
        "invalid_prompt",
        "900",
    ),
}


@pytest.mark.parametrize(("play", "status", "code", "words"), EARLY.values(), ids=EARLY)
async def test_an_early_failure_reaches_each_client_as_it_needs(
    autojump_clock, play, status, code, words
):
    async with gateway("anthropic", play) as rig:
        sdk = await ask(rig)
        codex = await ask(rig, headers=AS_CODEX)

    assert sdk.status == status and words in sdk.json["error"]["message"]
    problem = codex.events[-1]["response"]["error"]
    assert problem["code"] == code and words in problem["message"]


async def test_a_refusal_is_not_one_that_codex_asks_again_after(autojump_clock):
    whole = frames("anthropic", ["I will"])
    play = Play([frame.replace(b"end_turn", b"refusal") for frame in whole])
    async with gateway("anthropic", play) as rig:
        assert gist(await ask(rig)).ending == "filtered"
        codex = await ask(rig, headers=AS_CODEX)

    assert response_of(codex)["error"]["code"] == "invalid_prompt"


async def test_an_upstreams_search_is_an_item_that_can_go_back(autojump_clock):
    found = {"web": {"uri": "https://example.org/keels", "title": "Keels"}}
    grounding = {"webSearchQueries": ["keels"], "groundingChunks": [found]}
    ending = {"finishReason": "STOP", "groundingMetadata": grounding}
    play = Play([gemini_chunk({"text": "They are heavy."}, {}, ending)])
    async with gateway("gemini", play, says("Yes.")) as rig:
        seen = await ask(rig, request(tools=[{"type": "web_search"}]))
        after = await ask(rig, request(user("Hello."), *output(seen), user("Sure?")))

    [search] = output(seen, "web_search_call")
    assert search["action"]["query"] == "keels"
    assert search["action"]["sources"][0]["url"] == "https://example.org/keels"
    assert gist(after).text == "Yes."
