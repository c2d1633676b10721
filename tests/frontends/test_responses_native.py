"""Between a Responses client and a Responses upstream, only repairs are made."""

import json

import pytest
from core.helpers import cut_after, gateway, goes_on_with
from frontends.responses_talk import (
    ANSWER,
    PATCH,
    READ,
    ask,
    assistant,
    bent,
    gist,
    namespace,
    output,
    request,
    sent,
    user,
)
from plays import NO_RECOVERY, error, says

from streamkeel.core import marks
from streamkeel.core.failure import Cause
from streamkeel.lab import responses_frames as script
from streamkeel.lab.callers.responses import response_of
from streamkeel.lab.frames import Think
from streamkeel.lab.upstream import Play

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"}
CUSTOM = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "1"}
HISTORY = [
    {"type": "additional_tools", "role": "developer", "tools": [namespace("n", PATCH)]},
    {"role": "developer", "content": "Be brief.", "new": 1},
    user([{"type": "input_text", "text": "Go.", "new": 2}, {"type": "input_smell"}]),
    THOUGHT,
    {"type": "reasoning", "id": "rs_stored", "summary": []},
    assistant("Looking.", id="msg_1", phase="commentary"),
    {**CUSTOM, "id": "ctc_1"},
    {"type": "custom_tool_call_output", "call_id": "c", "output": ""},
    {"type": "additional_tools", "role": "developer", "tools": [READ]},
    {"type": "teleport", "to": "there"},
]


def play_of(*items):
    return Play(script.numbered(script.reply(items, script.counts(100, 5))))


async def items_sent(*items, **fields):
    async with gateway("responses", says("Yes.")) as rig:
        assert gist(await ask(rig, request(*items, **fields))).text == "Yes."
    return sent(rig)["input"]


async def test_a_healthy_request_goes_on_as_it_is(autojump_clock):
    body = request(*HISTORY, tools=[{"type": "new"}], new={"a": 1}, store=False)
    async with gateway("responses", says("Yes."), model="m") as rig:
        await ask(rig, {**body, "stream": False})

    assert sent(rig) == body


async def test_a_resume_only_adds_to_the_request(autojump_clock):
    plays = cut_after(ANSWER[:300]), goes_on_with(ANSWER)
    async with gateway("responses", *plays) as rig:
        assert gist(await ask(rig, request(*HISTORY))).text == ANSWER

    first, second = (each.body["input"] for each in rig.upstream.requests)
    assert second[: len(first)] == first and len(second) == len(first) + 2


async def test_thinking_that_is_cut_again_and_again_lowers_the_effort(autojump_clock):
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    cuts = [cut_after(Think(f"Thought {n}."), silence=40) for n in range(2)]
    body = request(update, user("Go."), reasoning={"effort": "high", "new": 1})
    async with gateway("responses", *cuts, says("Yes.")) as rig:
        await ask(rig, body)

    assert sent(rig)["reasoning"] == {"effort": "medium", "new": 1}
    assert sent(rig)["input"][0]["reasoning"] == {"effort": "medium"}


async def test_an_output_may_answer_a_call_that_the_upstream_has_stored(autojump_clock):
    items = [result("call_1")]
    assert await items_sent(*items, previous_response_id="resp_1") == items


async def test_a_call_with_no_output_gets_one_of_its_kind(autojump_clock):
    _, _, added, last = await items_sent(user("Go."), CUSTOM, user("Stop."))

    assert (added["type"], added["call_id"]) == ("custom_tool_call_output", "c")
    assert last["content"] == [{"type": "input_text", "text": "Stop."}]


async def test_a_notice_goes_and_the_phase_stays(autojump_clock):
    cut = f"Half\n\n{marks.notice(Cause.RESET)}"
    ours = {**THOUGHT, "encrypted_content": marks.OURS}
    message = assistant(cut, id="msg_1", phase="final_answer")
    items = await items_sent(user("Go."), ours, message, user("Again."))

    assert items[1:-1] == [assistant("Half", phase="final_answer")]


async def test_what_another_provider_left_in_a_transcript_is_made_fit(autojump_clock):
    """These forms are stored by clients, and must be read for ever."""
    call_id = marks.call_id("0a" * 10, 0, "toolu_01" + "x" * 22)
    items = await items_sent(
        user("Go."),
        {**THOUGHT, "id": "rs_sk0a_0", "encrypted_content": "streamkeel:1:other:x"},
        {"type": "web_search_call", "id": "ws_sk0a_1", "action": {"query": "keels"}},
        assistant("Looking.", id="msg_sk0a_2"),
        {**CUSTOM, "id": "ctc_sk0a_3", "call_id": call_id},
        {"type": "custom_tool_call_output", "call_id": call_id, "output": "1"},
    )

    _, search, _, call, result = items
    assert not any("id" in item for item in items)
    assert search["role"] == "assistant" and "keels" in search["content"][0]["text"]
    assert call["call_id"] == result["call_id"] and len(call["call_id"]) <= 64


async def test_the_upstreams_items_reach_the_client_as_they_are(autojump_clock):
    items = [
        list(script.reasoning(["Hm."], "sealed")),
        list(script.whole_item({"type": "web_search_call", "id": "ws_1", "new": 1})),
        list(script.message(["Looking."], phase="commentary", new=2)),
        list(script.custom_call("exec", ["1", "+1"], namespace="n", new=3)),
    ]
    async with gateway("responses", play_of(*items)) as rig:
        seen = await ask(rig)

    items[2][-1]["item"]["content"][0]["logprobs"] = []
    assert output(seen) == [events[-1]["item"] for events in items]
    assert response_of(seen)["id"] == script.RESPONSE_ID


@pytest.mark.parametrize("odd", [None, "\n", 7, [[]], {}], ids=repr)
async def test_an_odd_upstream_event_never_leaves_a_reply_unended(autojump_clock, odd):
    note = {"type": "response.output_text.annotation.added", "annotation": {}}
    *text, end = script.message(["So."], phase="commentary")
    items = [
        script.reasoning(["Hm."], "sealed"),
        script.whole_item({"type": "web_search_call", "id": "ws_1"}),
        [*text, note, {"type": "response.new"}, end],
        script.custom_call("exec", ["1"], namespace="n"),
    ]
    *events, last = script.reply(items, script.counts(100, 5))
    last["response"]["output"] = []
    endings = set()
    for at, event in enumerate([*events, last]):
        for changed in list(bent(event, odd))[1:]:
            stream = [*events, last]
            stream[at] = changed
            play = Play(script.numbered(stream))
            async with gateway("responses", play, more=NO_RECOVERY) as rig:
                seen = await rig.send(request(), path="/v1/responses")
            endings.add(seen.events[-1]["type"] if seen.status == 200 else seen.status)
    assert endings <= {
        "response.completed",
        "response.incomplete",
        "response.failed",
        502,
    }


RECORDED = {
    "text": "end",
    "parallel_calls": "call",
    "reasoning_encrypted_call": "call",
    "reasoning_summary_text": "end",
    "deepseek_reasoning_call": "call",
    "web_search": "end",
    "refusal": "filtered",
    "incomplete_in_reasoning": "limit",
}


@pytest.mark.parametrize("name", RECORDED)
async def test_a_recorded_reply_goes_out_and_comes_back(
    autojump_clock, recorded_streams, name
):
    data = (recorded_streams / "responses" / f"{name}.sse").read_bytes()
    async with gateway("responses", Play([data]), says("Yes.")) as rig:
        seen = await ask(rig)
        await ask(rig, request(user("Go."), *output(seen), user("More.")))

    assert gist(seen).ending == RECORDED[name]
    assert b"streamkeel" not in rig.upstream.requests[1].data
    if RECORDED[name] in ("end", "call"):
        lines = [line for line in data.splitlines() if line.startswith(b"data: {")]
        theirs = [json.loads(line[5:]) for line in lines]
        done = [e["item"] for e in theirs if e["type"] == "response.output_item.done"]
        back = sent(rig)["input"][1 : 1 + len(done)]
        for item, returned in zip(done, back, strict=True):
            kept = {key: item[key] for key in item.keys() - {"content", "summary"}}
            assert returned.items() >= kept.items()


def call(call_id, **fields):
    named = {"name": "read", "arguments": "{}", **fields}
    return {"type": "function_call", "call_id": call_id, **named}


def result(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "Long."}


APPROVAL = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "read"}
REFERENCE = {"type": "item_reference", "id": "msg_9"}
LEGAL = {
    "an approval": [THOUGHT, APPROVAL, {"type": "mcp_approval_response"}],
    "a reference after reasoning": [THOUGHT, REFERENCE, user("More.")],
    "a program": [THOUGHT, {"type": "program", "id": "p"}, call("a"), result("a")],
    "a compaction": [call("a"), {"type": "compaction", "id": "c"}, result("a")],
    "an id with a colon": [call("functions.read:0"), result("functions.read:0")],
    "a late output": [call("a"), call("b"), result("a"), assistant("So."), result("b")],
    "a running call": [call("a", **{"async": True}), call("b"), result("b")],
}


@pytest.mark.parametrize("name", LEGAL)
async def test_a_history_that_this_api_allows_is_not_repaired(autojump_clock, name):
    items = [user("Go."), *LEGAL[name]]
    assert await items_sent(*items) == items


async def test_an_item_known_by_its_id_keeps_it_without_its_reasoning(autojump_clock):
    ours = {**THOUGHT, "encrypted_content": marks.OURS}
    items = await items_sent(user("Go."), ours, APPROVAL, user("Yes."))
    assert items[1:-1] == [APPROVAL]


async def test_a_reference_to_an_item_of_ours_is_refused_by_name(autojump_clock):
    async with gateway("responses", says("Yes.")) as rig:
        seen = await ask(rig, request({**REFERENCE, "id": "msg_sk0a_1"}, user("Go.")))

    assert seen.status == 400 and "item_reference" in seen.json["error"]["message"]
    assert not rig.upstream.requests


async def test_the_plain_form_keeps_the_choice_of_providers(autojump_clock):
    async with gateway("responses", error(400), says("Yes.")) as rig:
        await ask(rig, request(provider={"zdr": True}, new=1))

    assert sent(rig)["provider"] == {"zdr": True} and "new" not in sent(rig)


@pytest.mark.parametrize(("dialect", "status"), [("responses", 200), ("gemini", 400)])
async def test_log_probabilities_need_such_an_upstream(autojump_clock, dialect, status):
    async with gateway(dialect, says("Yes.")) as rig:
        seen = await ask(rig, request(include=["message.output_text.logprobs"]))
    assert seen.status == status


async def test_another_providers_ids_are_taken_off_once_refused(autojump_clock):
    words = "Invalid 'input[1].id': '25fdab0e'. Expected an ID that begins with 'msg'."
    body = request(user("Go."), assistant("So.", id="25fdab0e"), user("More."))
    async with gateway("responses", error(400, words), says("Yes."), model="m") as rig:
        assert gist(await ask(rig, body)).text == "Yes."

    assert sent(rig)["input"] == [user("Go."), assistant("So."), user("More.")]
