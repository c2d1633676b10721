"""What a Gemini client gets from each dialect, healthy or cut."""

import json
from itertools import pairwise

import pytest
import trio
from core.helpers import cut_after, gateway, goes_on_with, two_targets
from frontends.gemini_talk import (
    ANSWER,
    ARRAY,
    DIALECTS,
    SSE,
    TOOLS,
    WHOLE,
    asking,
    gist,
    model,
    post,
    send,
    sent,
    user,
)
from plays import NO_RECOVERY, error, says

from rig.provider import Provider, Say
from streamkeel.core import marks
from streamkeel.lab import frames as lab
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.callers.gemini_contract import parts_in, responses_in
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import words_of
from streamkeel.lab.upstream import Play

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
each_method = pytest.mark.parametrize("method", [SSE, ARRAY, WHOLE])
THINKS = {"thinkingConfig": {"includeThoughts": True}}
READ = Call("read", {"path": "a\u2028b"})
UNATTENDED = "You are Gemini CLI, an autonomous CLI agent specializing in software."
HALF = words_of(ANSWER)[:30]


@each_dialect
@each_method
async def test_a_healthy_reply(autojump_clock, dialect, method):
    reply = says(Think("Hm"), Think("."), "One\u2029", "\x85two.", READ, every=0.1)
    async with gateway(dialect, reply) as rig:
        seen = await post(rig, asking(generationConfig=THINKS), method)

    calls = [("read", READ.arguments)]
    assert gist(seen) == ("One\u2029\x85two.", "Hm.", calls, "call", 100, 5)
    kind = "text/event-stream" if method == SSE else "application/json"
    assert seen.headers["content-type"] == kind


@each_dialect
async def test_thoughts_are_shown_only_if_asked_for(autojump_clock, dialect):
    async with gateway(dialect, says(Think("Hm."), "Yes.", stop="max_tokens")) as rig:
        said = gist(await post(rig, asking()))

    assert (said.text, said.thinking, said.ending) == ("Yes.", "", "limit")


async def test_a_call_that_is_written_on_many_lines_stays_in_one_frame(autojump_clock):
    pieces = ['{\r\n  "path":\n', ' "a"\n}']
    stream = [*frames("anthropic", [])[:1], *lab.anthropic_call(0, READ, pieces)]
    stream += lab.anthropic_ending("tool_use", {"output_tokens": 3})
    async with gateway("anthropic", Play(stream)) as rig:
        assert gist(await post(rig, asking())).calls == [("read", {"path": "a"})]


@each_dialect
@each_method
async def test_a_cut_is_mended(autojump_clock, dialect, method):
    plays = (cut_after(Think("Hm")), cut_after(*HALF), goes_on_with(ANSWER))
    async with gateway(dialect, *plays) as rig:
        said = gist(await post(rig, asking(generationConfig=THINKS), method))

    assert (said.text, said.ending) == (ANSWER, "end")


@each_dialect
@pytest.mark.parametrize("method", [SSE, ARRAY])
async def test_a_cut_that_nothing_mends_ends_in_a_final_error(
    autojump_clock, dialect, method
):
    outage = error(503, "TypeError: fetch failed")
    async with gateway(dialect, cut_after(*HALF), outage) as rig:
        seen = await post(rig, asking(), method)

    problem = responses_in(seen)[-1]["error"]
    assert gist(seen).text.startswith("".join(HALF) + "\n\n[streamkeel: ")
    assert (problem["code"], problem["status"]) == (424, "UNAVAILABLE")
    assert 'upstream "up"' in problem["message"]
    assert "fetch failed" not in problem["message"]  # on which the CLI asks again


async def test_the_error_comes_alone_between_two_pauses(autojump_clock):
    async with gateway("openai", cut_after(*HALF), more=NO_RECOVERY) as rig:
        seen = await post(rig, asking())

    last = seen.chunks[-3:]
    assert json.loads(last[1][1])["error"]["code"] == 424
    assert all(later - earlier >= 0.2 for (earlier, _), (later, _) in pairwise(last))


async def stopped_short(reason, items, system=UNATTENDED, agent="GeminiCLI-tui/0.72.0"):
    stream = b"".join(frames("anthropic", items))
    for usual in (b'"stop_reason":"end_turn"', b'"stop_reason":"tool_use"'):
        stream = stream.replace(usual, f'"stop_reason":"{reason}"'.encode())
    async with gateway("anthropic", Play([stream])) as rig:
        body = asking(systemInstruction=system)
        return await post(rig, body, headers={"user-agent": agent})


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("max_tokens", "output limit"),
        ("model_context_window_exceeded", "context is full"),
        ("refusal", "refused"),
    ],
)
async def test_the_cli_in_a_script_gets_an_error_for_half_an_answer(
    autojump_clock, reason, words
):
    seen = await stopped_short(reason, ["Half"])

    assert gist(seen).text.startswith("Half\n\n[streamkeel: ")
    assert words in json.loads(seen.chunks[-2][1])["error"]["message"]


@pytest.mark.parametrize(
    ("items", "client"),
    [
        ([READ, "Half"], {}),
        (["Half"], {"system": "You are Gemini CLI, an interactive CLI agent."}),
        (["Half"], {"agent": "google-genai-sdk/1"}),
    ],
)
async def test_a_call_a_person_and_an_sdk_keep_the_finish_reason(
    autojump_clock, items, client
):
    seen = await stopped_short("max_tokens", items, **client)

    assert gist(seen).text == "Half" and "error" not in responses_in(seen)[-1]


async def test_a_cut_after_a_call_lets_it_run_once(autojump_clock):
    stream = frames("anthropic", [READ, "More"])[:-3]
    async with gateway("anthropic", Play(stream, "reset")) as rig:
        seen = await post(rig, asking())

    assert len(gist(seen).calls) == len(rig.upstream.requests) == 1
    assert responses_in(seen)[-1]["candidates"][0]["finishReason"] == "STOP"


@pytest.mark.parametrize("method", [SSE, ARRAY])
@pytest.mark.parametrize("agent", ["GeminiCLI/0.72.0", "opencode/1.19.5"])
async def test_a_long_silence_is_filled_with_white_space(autojump_clock, method, agent):
    async with gateway("openai", says(Think("Hm."), "Late.", every=130)) as rig:
        seen = await post(rig, asking(), method, headers={"user-agent": agent})

    assert gist(seen).text == "Late." and len(responses_in(seen)) == 2


@pytest.mark.parametrize(
    ("play", "status", "name", "wait"),
    [
        (error(503, "Overloaded."), 503, "UNAVAILABLE", None),
        (error(429, headers={"retry-after": "50"}), 429, "RESOURCE_EXHAUSTED", "30s"),
        (error(429, code="insufficient_quota"), 429, "RESOURCE_EXHAUSTED", "3600s"),
        (error(401, "Bad key."), 401, "UNAUTHENTICATED", None),
        (error(404, "No such model."), 424, "UNAVAILABLE", None),
        (error(508, "A loop."), 424, "UNAVAILABLE", None),
        (
            error(400, "maximum context length is 9 tokens"),
            400,
            "INVALID_ARGUMENT",
            None,
        ),
    ],
)
async def test_an_early_failure_is_an_error_in_googles_shape(
    autojump_clock, play, status, name, wait
):
    async with gateway("openai", play) as rig:
        seen = await post(rig, asking())

    problem = seen.json["error"]
    assert (seen.status, problem["status"]) == (status, name)
    assert problem.get("details", [{}])[0].get("retryDelay") == wait


async def test_the_clis_retries_add_to_ours_and_do_not_multiply_them(autojump_clock):
    async with gateway("openai", error(503, "Overloaded.")) as rig:
        await post(rig, asking())
        one_round = len(rig.upstream.requests)
        for wait in (5, 10, 20, *[39] * 6):
            await trio.sleep(wait)
            assert (await post(rig, asking())).status == 503

    assert len(rig.upstream.requests) == one_round + 9


@pytest.mark.parametrize(
    ("agent", "reported"), [("GeminiCLI/0.72.0", 838_860), ("sdk", 1_500_000)]
)
async def test_only_the_cli_is_spared_a_count_beyond_its_window(
    autojump_clock, agent, reported
):
    huge = [f.replace(b":100,", b":1500000,") for f in frames("openai", ["Yes."])]
    async with gateway("openai", Play(huge)) as rig:
        seen = await post(rig, asking(), headers={"user-agent": agent})

    assert gist(seen).input_tokens == reported
    assert rig.trace.usage.prompt == 1_500_000


@pytest.mark.parametrize("dialect", ["gemini", "anthropic", "openai"])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_tool_loop_brings_the_signatures_back(autojump_clock, dialect, stream):
    provider = Provider(Say([Think("Let me "), Think("look."), READ]), Say(["Done."]))
    async with gateway(dialect, provider) as rig:
        asked = GEMINI_CALLER.ask(Question(tools=TOOLS, stream=stream))
        asked = GEMINI_CALLER.follow_up(asked, await send(rig, asked), "x" * 2**20)
        assert gist(await send(rig, asked)).text == "Done."

    assert provider.rejections == []
    replayed = rig.upstream.requests[-1].data
    assert (b"Let me look." in replayed) == (dialect != "gemini")
    assert b'"' + b"x" * 2**20 + b'"' in replayed


@pytest.mark.parametrize("replay", ["as the CLI", "chunk by chunk"])
async def test_claude_gets_each_thought_back_at_its_place(autojump_clock, replay):
    items = [Think("A"), "One ", "é.", Think("B"), "Two.", Think("C"), READ]
    async with gateway("anthropic", says(*items, every=1)) as rig:
        asked = GEMINI_CALLER.ask(Question(tools=TOOLS))
        seen = await send(rig, asked)
        asked = GEMINI_CALLER.follow_up(asked, seen, "Read.")
        if replay == "chunk by chunk":
            asked.body["contents"][1:2] = map(model, parts_in(seen))
        await send(rig, asked)

    blocks = sent(rig)["messages"][1]["content"]
    said = [block.get("thinking") or block.get("text") for block in blocks]
    assert said == ["A", "One é.", "B", "Two.", "C", None]


async def test_the_stored_form_of_a_signature_is_still_read(autojump_clock):
    # streamkeel:1:g:[["Hm.","streamkeel:1:<origin>:sig",0]]
    stored = (
        "c3RyZWFta2VlbDoxOmc6W1siSG0uIiwic3RyZWFta2VlbDox"
        "OmFudGhyb3BpYy0zNDIwYzJhOTpzaWciLDBdXQ=="
    )
    call = {"functionCall": {"name": "read", "args": {}}, "thoughtSignature": stored}
    result = {"functionResponse": {"name": "read", "response": {}}}
    async with gateway("anthropic", says(Think("Hm."), READ, signature="sig")) as rig:
        seen = await post(rig, asking(user("Go."), model(call), user(result)))

    thought = sent(rig)["messages"][1]["content"][0]
    assert thought == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    assert parts_in(seen)[0]["thoughtSignature"] == stored


@pytest.mark.parametrize("kinds", [("anthropic", "gemini"), ("gemini", "anthropic")])
async def test_a_conversation_may_change_provider(autojump_clock, kinds):
    first = [says(Think("Secret."), READ), error(401)]
    async with two_targets(first, [says("Done.")], kinds=kinds) as rig:
        asked = GEMINI_CALLER.ask(Question(tools=TOOLS))
        asked = GEMINI_CALLER.follow_up(asked, await send(rig, asked), "Read.")
        assert gist(await send(rig, asked)).text == "Done."

    replayed = rig.upstream.requests[-1].data
    for foreign in (b"Secret.", b"c2lnbmF0dXJl", b"c3RyZWFta2Vl"):
        assert foreign not in replayed
    assert (b"skip_thought" in replayed) == (kinds[1] == "gemini")


@each_dialect
async def test_our_marks_are_found_in_text_that_the_client_has_joined(
    autojump_clock, dialect
):
    notice = "[streamkeel: the upstream went silent; this reply is incomplete]"
    joined = f"Abandoned\n\n{marks.SEAM}\n\nKept\n\n{notice}"
    chunks = [model(piece) for piece in words_of(joined)]
    async with gateway(dialect, says("Yes.")) as rig:
        await post(rig, asking(user("Go."), model(joined), user("On.")))
        await post(rig, asking(user("Go."), *chunks, user("On.")))

    for request in rig.upstream.requests:
        assert b'"Kept"' in request.data
        assert b"Abandoned" not in request.data and b"[streamkeel" not in request.data
