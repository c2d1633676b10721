"""A Chat Completions client gets the right reply once, from any upstream."""

import json
from itertools import pairwise

import pytest
from core.helpers import cut_after, gateway, goes_on_with, two_targets
from frontends.chatting import (
    ANSWER,
    CALL,
    PATH,
    READ,
    SCHEMA,
    UPSTREAMS,
    body,
    chat,
    gist,
    sent,
    user,
)
from plays import NO_RECOVERY, error, says

from streamkeel.core import marks
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.model import turns, words_of
from streamkeel.lab.upstream import Play

on_each_upstream = pytest.mark.parametrize("dialect", UPSTREAMS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False])
RESET = Play(status=None, ending="reset")


@on_each_upstream
@streamed_or_not
async def test_thinking_text_and_parallel_calls(autojump_clock, dialect, stream):
    other = Call("read", {"path": "b.txt"}, "call_2")
    async with gateway(dialect, says(Think("Hm."), "Two.", CALL, other)) as rig:
        asked = CHAT_CALLER.ask(Question(stream=stream, tools={"read": SCHEMA}))
        seen = await rig.send(asked.body, path=asked.path)

    calls = [("read", {"path": "a.txt"}), ("read", {"path": "b.txt"})]
    assert CHAT_CALLER.violations(seen) == []
    assert gist(seen) == ("Two.", "Hm.", calls, "call", 100, 4)


async def test_thinking_stands_in_both_fields_that_clients_read(autojump_clock):
    async with gateway("gemini", says(Think("Hm."), "Yes.")) as rig:
        message = (await chat(rig, stream=False)).json["choices"][0]["message"]
        hidden = await chat(rig, reasoning={"exclude": True})

    assert message["reasoning_content"] == message["reasoning"] == "Hm."
    assert gist(hidden)[:2] == ("Yes.", "")


async def test_a_stream_gives_its_usage_only_if_asked(autojump_clock):
    async with gateway("gemini", says("Yes.")) as rig:
        without = await chat(rig)
        with_usage = await chat(rig, stream_options={"include_usage": True})

    assert b"usage" not in without.body
    assert with_usage.events[-1]["choices"] == []
    assert with_usage.events[-1]["usage"] == {
        "prompt_tokens": 100,
        "completion_tokens": 1,
        "total_tokens": 101,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }


@on_each_upstream
async def test_the_output_limit_and_a_stop_sequence(autojump_clock, dialect):
    plays = says("Half", stop="max_tokens"), says("One. EN", "D Two.")
    async with gateway(dialect, *plays) as rig:
        limited, stopped = await chat(rig), await chat(rig, stop="END")

    assert (gist(limited).text, gist(limited).ending) == ("Half", "limit")
    if dialect == "anthropic":  # it stops by itself
        assert sent(rig)["stop_sequences"] == ["END"]
    else:
        assert (gist(stopped).text, gist(stopped).ending) == ("One. ", "end")


@on_each_upstream
@streamed_or_not
@pytest.mark.parametrize("start", [[Think("Hm")], words_of(ANSWER)[:30]])
async def test_a_cut_is_mended(autojump_clock, dialect, stream, start):
    async with gateway(dialect, cut_after(*start), goes_on_with(ANSWER)) as rig:
        told = gist(await chat(rig, stream=stream))

    assert (told.text, told.ending) == (ANSWER, "end")


@on_each_upstream
async def test_a_cut_that_lasts_ends_in_an_error_and_the_next_turn_works(
    autojump_clock, dialect
):
    plays = cut_after("Half an ans"), says("Fine.")
    async with gateway(dialect, *plays, more=NO_RECOVERY) as rig:
        cut = await chat(rig)
        reply = {"role": "assistant", "content": gist(cut).text}
        again = await chat(rig, user("Hi."), reply, user("Go on."))

    assert gist(cut).ending == "cut" and b"[DONE]" not in cut.body
    assert "connection was lost" in cut.events[-1]["error"]["message"]
    assert gist(again).text == "Fine."
    assert turns(rig.upstream.requests[-1])[1] == ("assistant", "Half an ans")


@pytest.mark.parametrize("dialect", ["gemini", "anthropic"])
async def test_a_delivered_call_is_given_once_and_its_notice_never_goes_back(
    autojump_clock, dialect
):
    plays = cut_after("Look.", CALL, "More"), says("Fine.")
    async with gateway(dialect, *plays) as rig:
        asked = CHAT_CALLER.ask(Question(tools={"read": SCHEMA}))
        cut = await rig.send(asked.body, path=PATH)
        await rig.send(CHAT_CALLER.follow_up(asked, cut, "Text.").body, path=PATH)

    assert CHAT_CALLER.violations(cut) == [] and len(rig.upstream.requests) == 2
    assert (len(gist(cut).calls), gist(cut).ending) == (1, "cut")
    assert "streamkeel:" not in json.dumps(sent(rig))


async def test_a_notice_straight_after_a_call_has_a_line_of_its_own(autojump_clock):
    async with gateway("gemini", cut_after("Look.", CALL)) as rig:
        text = gist(await chat(rig, tools=[READ])).text

    assert marks.without_notice(text) == "Look."


@on_each_upstream
async def test_text_that_was_abandoned_at_a_seam_never_goes_back(
    autojump_clock, dialect
):
    anew = says("Something else entirely, which joins nothing that came before.")
    async with gateway(dialect, cut_after(ANSWER), anew) as rig:
        text = gist(await chat(rig)).text
        await chat(rig, user("Hi."), {"role": "assistant", "content": text}, user("?"))

    assert marks.SEAM in text
    _, replayed = turns(rig.upstream.requests[-1])[1]
    assert replayed == text.rpartition("\n")[2]


@pytest.mark.parametrize("kinds", [("openai", "gemini"), ("anthropic", "openai")])
async def test_a_reply_may_change_provider_half_way(autojump_clock, kinds):
    first = [cut_after(Think("Hm."), ANSWER[:150]), error(401)]
    async with two_targets(first, [goes_on_with(ANSWER)], kinds=kinds) as rig:
        assert gist(await chat(rig)).text == ANSWER


async def test_a_long_silence_is_filled_with_comments_and_empty_deltas(autojump_clock):
    async with gateway("gemini", says("One", " two.", every=50)) as rig:
        seen = await chat(rig)

    times = [time for time, data in seen.chunks if b"data:" in data]
    assert gist(seen).text == "One two." and b": keepalive" in seen.body
    assert b"reasoning" not in seen.body
    assert max(b - a for a, b in pairwise(times)) <= 33


@on_each_upstream
@pytest.mark.parametrize(
    ("play", "status", "code", "is_final"),
    [
        (
            error(400, "This exceeds the context window"),
            400,
            "context_length_exceeded",
            1,
        ),
        (error(401), 401, "invalid_api_key", 1),
        (error(429, code="insufficient_quota"), 429, "insufficient_quota", 1),
        (error(429, headers={"retry-after": "90"}), 429, "rate_limit_exceeded", 0),
        (RESET, 502, None, 0),
    ],
)
async def test_an_early_failure_is_an_http_error(
    autojump_clock, dialect, play, status, code, is_final
):
    async with gateway(dialect, play, more=NO_RECOVERY) as rig:
        seen = await chat(rig)

    assert (seen.status, seen.json["error"]["code"]) == (status, code)
    assert (seen.headers.get("x-should-retry") == "false") == is_final


@on_each_upstream
async def test_json_mode_gives_json_and_binds_it_to_no_schema(autojump_clock, dialect):
    async with gateway(dialect, says("Sure!"), says('{"a": 1}')) as rig:
        seen = await chat(rig, stream=False, response_format={"type": "json_object"})

    assert gist(seen).text == '{"a": 1}'
    assert "schema" not in json.dumps(sent(rig)).lower()
    assert "json" in json.dumps(sent(rig)).lower()


@on_each_upstream
async def test_an_answer_that_breaks_its_schema_is_no_success(autojump_clock, dialect):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    async with gateway(dialect, says('{"path": 1}')) as rig:
        assert gist(await chat(rig, response_format=wanted)).ending == "cut"


@on_each_upstream
@streamed_or_not
async def test_the_deprecated_functions_form(autojump_clock, dialect, stream):
    function = {"name": "read", "arguments": '{"path":"a.txt"}'}
    earlier = {"role": "assistant", "content": None, "function_call": function}
    answer = {"role": "function", "name": "read", "content": "Its text."}
    async with gateway(dialect, says(CALL)) as rig:
        seen = await chat(
            rig,
            *(user("Read."), earlier, answer),
            functions=[READ["function"]],
            function_call={"name": "read"},
            stream=stream,
        )

    assert b"tool_calls" not in seen.body
    assert b'"finish_reason":"function_call"' in seen.body
    assert gist(seen).calls == [("read", {"path": "a.txt"})]
    assert "Its text." in json.dumps(sent(rig)) and "functions" not in sent(rig)


async def test_a_base_url_without_its_version_works(autojump_clock):
    async with gateway("gemini", says("Yes.")) as rig:
        assert gist(await rig.send(body(), path="/chat/completions")).text == "Yes."
