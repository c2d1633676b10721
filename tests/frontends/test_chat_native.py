"""A Chat Completions client on an OpenAI-compatible upstream."""

import json

import pytest
from core.helpers import cut_after, gateway, goes_on_with
from frontends.chatting import (
    ANSWER,
    CALL,
    PNG,
    READ,
    SCHEMA,
    called,
    chat,
    gist,
    result,
    sent,
    streams,
    user,
)
from plays import error, says

from streamkeel.core import marks
from streamkeel.core.failure import Cause
from streamkeel.lab.frames import Call, Think, data_frame, openai_chunk
from streamkeel.lab.upstream import Play, json_play

SIGNED = {"google": {"thought_signature": "c2ln"}}
IMAGE = {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}


def same_model(*plays):
    return gateway("openai", *plays, model="test-model")


def message_of(seen):
    return seen.json["choices"][0]["message"]


async def test_a_healthy_request_goes_on_as_it_was_written(autojump_clock):
    reply = called("functions.read:0", '{ "path" : 1.50 }', reasoning="Hm.", novel=1)
    reply["tool_calls"][0]["extra_content"] = SIGNED
    messages = [
        {"role": "developer", "content": "Be brief.", "name": "rules"},
        {**user([IMAGE, {"type": "video_url", "video_url": {"url": "v"}}]), "novel": 2},
        reply,
        {**result("functions.read:0"), "novel": 3},
        {"role": "system", "content": [{"type": "text", "text": "Now.", "novel": 4}]},
        user("Go on."),
    ]
    fields = {
        "tools": [{**READ, "novel": 5}, {"type": "builtin", "novel": 6}],
        "max_completion_tokens": 50,
        "logprobs": True,
        "stop": ["END"],
        "reasoning_effort": "novel",
        "provider": {"sort": "price"},
    }
    headers = {"x-title": "me", "authorization": "Bearer mine", "openai-project": "p"}
    async with same_model(says("Yes.")) as rig:
        await chat(rig, *messages, **fields, stream=False, headers=headers)

    ours = {"stream": True, "stream_options": {"include_usage": True}}
    assert sent(rig) == {"model": "test-model", "messages": messages, **fields, **ours}
    crossed = rig.upstream.requests[0].headers
    assert crossed["x-title"] == "me" and "openai-project" not in crossed
    assert "mine" not in crossed["authorization"]


def rich_reply():
    heading = {"id": "gen-1", "created": 7, "model": "theirs", "provider": "P"}
    call = {"index": 0, "id": "call_0", "extra_content": SIGNED, "novel": 1}
    call["function"] = {"name": "read", "arguments": "{}"}

    def thought(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    def word(text):
        scores = {"logprobs": {"content": [{"token": text}]}}
        return openai_chunk({"content": text, "novel": text}, None, scores, **heading)

    usage = {"prompt_tokens": 9, "completion_tokens": 5, "cost": 0.25}
    usage["completion_tokens_details"] = {"reasoning_tokens": 2, "novel": 3}
    return [
        openai_chunk({"role": "assistant", "refusal": None}, **heading),
        openai_chunk({"reasoning": "H", **thought(text="H")}, **heading),
        openai_chunk({"reasoning": "m.", **thought(text="m.")}, **heading),
        openai_chunk(thought(signature="c2ln"), **heading),
        word("A"),
        word("B"),
        openai_chunk({"tool_calls": [call], "annotations": [{"n": 1}]}, **heading),
        openai_chunk({}, "tool_calls", {"native_finish_reason": "STOP"}, **heading),
        data_frame({"choices": [], "usage": usage, "citations": ["u"]}),
    ]


async def test_a_reply_keeps_the_fields_that_we_do_not_know(autojump_clock):
    async with same_model(streams(*rich_reply())) as rig:
        document = (await chat(rig, stream=False)).json

    [choice], usage = document.pop("choices"), document.pop("usage")
    assert document == {
        "id": "gen-1",
        "created": 7,
        "model": "test-model",
        "object": "chat.completion",
        "provider": "P",
        "citations": ["u"],
    }
    assert (usage["cost"], usage["completion_tokens_details"]["novel"]) == (0.25, 3)
    assert choice["logprobs"] == {"content": [{"token": "A"}, {"token": "B"}]}
    assert choice["native_finish_reason"] == "STOP"
    call = {"id": "call_0", "type": "function", "extra_content": SIGNED, "novel": 1}
    detail = {"type": "reasoning.text", "index": 0, "text": "Hm.", "signature": "c2ln"}
    assert choice["message"] == {
        "role": "assistant",
        "content": "AB",
        "refusal": None,
        "novel": "AB",
        "reasoning": "Hm.",
        "reasoning_details": [detail],
        "annotations": [{"n": 1}],
        "tool_calls": [{**call, "function": {"name": "read", "arguments": "{}"}}],
    }


async def test_a_stream_keeps_them_too_and_holds_no_mark_of_ours(autojump_clock):
    async with same_model(streams(*rich_reply())) as rig:
        seen = await chat(rig, stream_options={"include_usage": True})

    for field in (b'"provider":"P"', b'"token":"B"', b'"signature":"c2ln"', b'"cost"'):
        assert seen.body.count(field) == 1
    assert b"streamkeel" not in seen.body and b"toolu_" not in seen.body


async def test_a_server_that_sends_one_document_keeps_them_too(autojump_clock):
    message = {**called("a"), "content": "Yes.", "novel": 1}
    document = {"id": "x", "choices": [{"message": message}], "novel": 2}
    async with same_model(json_play(200, document)) as rig:
        seen = await chat(rig, stream=False)

    assert message_of(seen) == {**message, "refusal": None}
    assert seen.json["novel"] == 2


async def test_a_refusal_stays_in_its_field(autojump_clock):
    play = streams(openai_chunk({"refusal": "No."}), openai_chunk({}, "stop"))
    async with same_model(play) as rig:
        [choice] = (await chat(rig, stream=False)).json["choices"]

    assert choice["finish_reason"] == "stop"
    assert choice["message"] == {"role": "assistant", "content": None, "refusal": "No."}


async def test_calls_that_share_an_id_get_one_each(autojump_clock):
    async with same_model(says(CALL, Call("read", {"path": "b"}))) as rig:
        calls = message_of(await chat(rig, stream=False))["tool_calls"]

    assert calls[0]["id"] == "call_1" != calls[1]["id"]


@pytest.mark.parametrize("lost", [{}, {"reasoning_details": None}])
async def test_reasoning_that_a_cut_tore_never_goes_back(autojump_clock, lost):
    plays = Play(rich_reply()[:2], "reset"), streams(*rich_reply())
    async with same_model(*plays) as rig:
        message = message_of(await chat(rig, stream=False))
        await chat(rig, user("Hi."), {**message, **lost}, result("call_0"))

    assert message["reasoning_details"]
    assert not {"reasoning", "reasoning_details"} & sent(rig)["messages"][1].keys()


async def test_thinking_in_tags_goes_back_in_tags(autojump_clock):
    async with same_model(says("<think>Hm.</think>\n", "Yes.")) as rig:
        message = message_of(await chat(rig, stream=False))
        await chat(rig, user("Hi."), message, user("?"))

    assert (message["reasoning_content"], message["content"]) == ("Hm.", "Yes.")
    assert sent(rig)["messages"][1]["content"] == "<think>Hm.</think>\nYes."


async def test_a_broken_history_is_repaired(autojump_clock):
    cut = {"role": "assistant", "content": f"Half\n\n{marks.notice(Cause.RESET)}"}
    history = user("Hi."), {**cut, "name": "me"}, result("lost"), called("a"), user("?")
    async with gateway("openai", says("Yes.")) as rig:
        await chat(rig, *history)

    _, reply, orphan, call, missing, last = sent(rig)["messages"]
    assert reply == {"role": "assistant", "name": "me", "content": "Half"}
    assert orphan["role"] == "user" and "Its text." in orphan["content"]
    assert call["reasoning_content"] == " "  # DeepSeek demands one
    assert (missing["role"], missing["tool_call_id"]) == ("tool", "a")
    assert last == user("?")


async def test_a_resume_keeps_the_unknown_fields(autojump_clock):
    async with same_model(cut_after(ANSWER[:150]), goes_on_with(ANSWER)) as rig:
        assert gist(await chat(rig, novel=1, max_tokens=1000)).text == ANSWER

    assert sent(rig)["novel"] == 1 and sent(rig)["max_tokens"] < 1000


@pytest.mark.parametrize("model", ["gpt-5.5", "test-model"])
@pytest.mark.parametrize(
    ("asked", "lowered"),
    [
        ({"reasoning_effort": "xhigh"}, {"reasoning_effort": "high"}),
        ({"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "medium"}}),
    ],
)
async def test_the_effort_is_lowered_in_the_clients_terms(
    autojump_clock, model, asked, lowered
):
    cut = cut_after(Think("Hm."), silence=100)
    async with gateway("openai", cut, cut, says("Yes."), model=model) as rig:
        assert gist(await chat(rig, **asked)).text == "Yes."

    assert {k: v for k, v in sent(rig).items() if k.startswith("reasoning")} == lowered


async def test_under_another_name_the_options_are_those_that_the_model_takes(
    autojump_clock,
):
    async with gateway("openai", says("Yes."), model="gpt-5.1") as rig:
        await chat(rig, max_tokens=10**6, temperature=0, reasoning_effort="max", seed=1)

    assert sent(rig).keys() - {"model", "messages", "stream", "stream_options"} == {
        *("max_completion_tokens", "reasoning_effort", "seed")
    }
    assert sent(rig)["max_completion_tokens"] == 128_000
    assert sent(rig)["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        ("Unsupported value: 'temperature'", "temperature"),
        ("Unknown parameter: stream_options", "stream_options"),
        ("tool_choice is not supported", "tool_choice"),
        ("response_format json_schema is unavailable", "json_schema"),
        ("image input is not supported", "image_url"),
    ],
)
async def test_a_rejected_option_is_left_out_and_no_other(
    autojump_clock, complaint, gone
):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
    history = user([IMAGE]), {"role": "assistant", "content": "Seen."}, user("?")
    fields = {"temperature": 0, "top_p": 1, "tool_choice": "required", "tools": [READ]}
    async with same_model(error(400, complaint), says(CALL)) as rig:
        seen = await chat(rig, *history, **fields, response_format=wanted)

    assert gist(seen).ending == "call"
    assert gone not in json.dumps(sent(rig)) and sent(rig)["top_p"] == 1


async def test_a_limit_that_was_rejected_is_still_kept(autojump_clock):
    async with same_model(error(400, "max_tokens is unknown"), says(ANSWER)) as rig:
        told = gist(await chat(rig, max_tokens=5))

    assert told.ending == "limit" and len(told.text) < 40


async def test_an_unknown_rejection_gets_the_plain_form_only_under_another_name(
    autojump_clock,
):
    fields = {"novel": 1, "provider": {"data_collection": "deny"}}
    async with gateway("openai", error(400, "Bad."), says("Yes.")) as rig:
        assert gist(await chat(rig, **fields)).text == "Yes."
    assert "novel" not in sent(rig) and sent(rig)["provider"] == fields["provider"]

    async with same_model(error(400, "Bad."), says("Yes.")) as rig:
        refused = await chat(rig, **fields)
    assert refused.status == 400 and refused.json["error"]["message"][:4] == "Bad."


@pytest.mark.parametrize(
    ("counts", "dollars"),
    [
        ({}, None),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        (
            {
                "cost": 1,
                "is_byok": True,
                "cost_details": {"upstream_inference_cost": 2},
            },
            3,
        ),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        ({"cost": "free"}, None),
    ],
)
async def test_the_providers_price_and_reasoning_count_are_booked(
    autojump_clock, counts, dollars
):
    usage = {"prompt_tokens": 9, "completion_tokens": 5, **counts}
    usage["completion_tokens_details"] = {"reasoning_tokens": 2}
    play = streams(openai_chunk({"content": "Yes."}, "stop", usage=usage))
    async with gateway("openai", play) as rig:
        await chat(rig)

    [record] = rig.trace.records
    assert (record.usage.dollars, record.usage.reasoning) == (dollars, 2)


async def test_a_label_on_each_delta_is_not_joined(autojump_clock):
    labels = {"role": "assistant", "name": "MiniMax AI", "channel": "final"}
    words = [openai_chunk({"content": word, **labels}) for word in "ABC"]
    async with same_model(streams(*words, openai_chunk({}, "stop"))) as rig:
        message = message_of(await chat(rig, stream=False))

    assert message["name"] == "MiniMax AI" and "channel" not in message


async def test_news_among_chunks_that_are_all_alike_is_kept(autojump_clock):
    usual = openai_chunk({"content": "A"}, tier="low")
    novel = openai_chunk({"content": "A", "novel": "n"}, tier="low")
    last = openai_chunk({"content": "A"}, tier="high")
    chunks = usual, usual, usual, novel, novel, usual, usual, last
    async with same_model(streams(*chunks, openai_chunk({}, "stop"))) as rig:
        seen = await chat(rig, stream=False)

    message = message_of(seen)
    assert (message["content"], message["novel"]) == ("A" * 8, "nn")
    assert seen.json["tier"] == "high"


async def test_our_own_document_goes_back_with_no_field_that_groq_refuses(
    autojump_clock,
):
    async with same_model(says("Yes.")) as rig:
        message = message_of(await chat(rig, stream=False))
        await chat(rig, user("Hi."), message, user("?"))

    assert sent(rig)["messages"][1] == {"role": "assistant", "content": "Yes."}


@pytest.mark.parametrize(
    "wording",
    [
        "messages.1.FIELD: Extra inputs are not permitted",
        "must be satisfied[('messages.1' : property 'FIELD' is unsupported)]",
        '{"loc": ["assistant", "FIELD"], "msg": "Extra inputs are not permitted"}',
    ],
)
@pytest.mark.parametrize("field", ["annotations", "novel"])
async def test_another_providers_field_is_left_out_of_a_reply_once_it_is_refused(
    autojump_clock, field, wording
):
    reply = called("a", annotations=[{"n": 1}], name="me")
    reply["tool_calls"][0]["novel"] = 1
    refusal = error(400, wording.replace("FIELD", field))
    async with same_model(refusal, says("Yes.")) as rig:
        assert gist(await chat(rig, user("Hi."), reply, result("a"))).text == "Yes."

    assert field not in json.dumps(sent(rig))
    assert sent(rig)["messages"][1]["name"] == "me"
