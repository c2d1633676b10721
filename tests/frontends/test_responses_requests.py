"""What other protocols' upstreams are sent for a Responses request."""

import base64
import json

import pytest
from core.helpers import gateway
from frontends.responses_talk import (
    AS_CODEX,
    EVERY_DIALECT,
    FINDER,
    PATCH,
    PATH_SCHEMA,
    READ,
    TRANSLATED,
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
from plays import error, says

from streamkeel.lab.frames import Call, frames
from streamkeel.lab.upstream import Play, json_play

translated = pytest.mark.parametrize("dialect", TRANSLATED)
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,aW1hZ2U="}


def offered(rig):
    """By an OpenAI-compatible upstream's last request."""
    return {t["function"]["name"]: t["function"] for t in sent(rig)["tools"]}


def fields(item, *names):
    return tuple(item.get(name) for name in names)


@translated
async def test_calls_come_back_in_the_form_of_their_tools(autojump_clock, dialect):
    tools = [namespace("functions", PATCH), namespace("mcp__files__", READ), FINDER]
    extra = {"type": "additional_tools", "role": "developer", "tools": tools}
    reply = says(
        Call("apply_patch", {"input": '*** "é"\n'}, "a"),
        Call("mcp__files__read", {"path": "x"}, "b"),
        Call("tool_search", {"path": "y"}, "c"),
    )
    async with gateway(dialect, reply, says("Done.")) as rig:
        items = output(await ask(rig, request(extra, user("Go."))))
        patch, read, search = (item for item in items if "call_id" in item)
        results = [
            {"type": "custom_tool_call_output", "output": "patched"},
            {"type": "function_call_output", "output": "contents"},
            {"type": "tool_search_output", "execution": "client", "tools": []},
        ]
        for result, call in zip(results, (patch, read, search), strict=True):
            result["call_id"] = call["call_id"]
        await ask(rig, request(extra, user("Go."), *items, *results))

    named = ("type", "namespace", "name")
    assert fields(patch, *named) == ("custom_tool_call", "functions", "apply_patch")
    assert patch["input"] == '*** "é"\n'
    assert fields(read, *named) == ("function_call", "mcp__files__", "read")
    assert fields(search, "type", "arguments") == ("tool_search_call", {"path": "y"})
    data = rig.upstream.requests[1].data
    assert b"patched" in data and b"contents" in data and b"start: hunk+" in data
    assert b"No result was recorded" not in data and b"earlier tool call" not in data


async def test_a_botched_custom_call_is_left_to_its_tool_to_refuse(autojump_clock):
    async with gateway("gemini", says(Call("apply_patch", {"text": "rm"}))) as rig:
        seen = await ask(rig, request(tools=[PATCH]))

    [call] = output(seen, "custom_tool_call")
    assert json.loads(call["input"]) == {"text": "rm"}


@pytest.mark.parametrize("odd", ["1e999", "[" * 150 + "]" * 150, '"\\ud800"'])
@pytest.mark.parametrize("name", ["apply_patch", "tool_search"])
async def test_odd_arguments_reach_the_client(autojump_clock, name, odd):
    whole = frames("openai", [Call(name, {"input": 777})])
    escaped = json.dumps(odd)[1:-1].encode()
    assert any(b"777" in frame for frame in whole)
    play = Play([frame.replace(b"777", escaped) for frame in whole])
    async with gateway("openai", play) as rig:
        seen = await ask(rig, request(tools=[PATCH, FINDER]))

    assert seen.status == 502 or "call_id" in output(seen)[0]


@pytest.mark.parametrize("dialect", EVERY_DIALECT)
async def test_a_further_output_of_a_call_is_kept(autojump_clock, dialect):
    """Codex's `notify` makes these."""
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": "1"}
    first = {"type": "custom_tool_call_output", "call_id": "c", "output": "Begun."}
    items = [user("Go."), call, first, {**first, "output": "Ended."}]
    async with gateway(dialect, says("Yes.")) as rig:
        await ask(rig, request(*items))

    assert "Begun." in str(sent(rig)) and "Ended." in str(sent(rig))
    assert dialect != "responses" or sent(rig)["input"] == items


async def test_a_deferred_tool_is_shown_once_a_search_finds_it(autojump_clock):
    late = namespace("late", {**READ, "defer_loading": True})
    search = {"type": "tool_search_call", "call_id": "c", "arguments": {}}
    found = {"type": "tool_search_output", "call_id": "c", "tools": [late]}
    async with gateway("openai", says("Hm."), says(Call("late__read", {}))) as rig:
        await ask(rig, request(tools=[late, FINDER]))
        assert list(offered(rig)) == ["tool_search"]
        seen = await ask(rig, request(user("Go."), search, found, tools=[late, FINDER]))

    assert list(offered(rig)) == ["tool_search", "late__read"]
    assert output(seen)[-1]["namespace"] == "late"


async def test_a_long_or_odd_name_survives_the_way_there_and_back(autojump_clock):
    tool = namespace("mcp__" + "a.b" * 30, READ)

    def calls_it(received):
        return says(Call(received.body["tools"][0]["function"]["name"], {}))(received)

    async with gateway("openai", calls_it) as rig:
        [call] = output(await ask(rig, request(tools=[tool])))

    assert fields(call, "namespace", "name") == (tool["name"], "read")


async def test_options_are_translated(autojump_clock):
    body = request(
        {"role": "developer", "content": "Be brief."},
        user("Go."),
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        instructions="Be kind.",
        tools=[READ, PATCH],
        tool_choice={"type": "allowed_tools", "mode": "required", "tools": [READ]},
        reasoning={"effort": "high"},
        max_output_tokens=5000,
    )
    async with gateway("gemini", says(Call("read", {}))) as rig:
        await ask(rig, body)

    got = sent(rig)
    assert got["systemInstruction"]["parts"] == [{"text": "Be kind.\n\nBe brief."}]
    assert [f["name"] for f in got["tools"][0]["functionDeclarations"]] == ["read"]
    assert got["toolConfig"]["functionCallingConfig"]["mode"] == "ANY"
    assert got["generationConfig"]["maxOutputTokens"] == 5000
    assert got["generationConfig"]["thinkingConfig"]["thinkingLevel"].lower() == "low"


async def test_an_answer_must_fit_its_schema(autojump_clock):
    wanted = {"format": {"type": "json_schema", "name": "p", "schema": PATH_SCHEMA}}
    async with gateway("gemini", says("Sure!"), says('{"path":"x"}')) as rig:
        seen = await ask(rig, request(text=wanted, stream=False))

    assert gist(seen).text == '{"path":"x"}'
    assert sent(rig)["generationConfig"]["responseJsonSchema"] == PATH_SCHEMA


async def test_images_and_files_are_translated(autojump_clock):
    notes = base64.b64encode("\ufeffkeel é".encode()).decode()
    content = [
        IMAGE,
        {"type": "input_file", "filename": "a.PDF", "file_data": "cGRm"},
        {"type": "input_file", "filename": "a.txt", "file_data": notes},
    ]
    async with gateway("gemini", says("Seen.")) as rig:
        await ask(rig, request(user(content)))

    parts = sent(rig)["contents"][0]["parts"]
    media = [tuple(p["inlineData"].values()) for p in parts if "inlineData" in p]
    assert media == [("image/png", "aW1hZ2U="), ("application/pdf", "cGRm")]
    assert parts[-1]["text"].endswith("keel é") and "\ufeff" not in parts[-1]["text"]


async def test_only_codexs_routine_search_may_be_left_out(autojump_clock):
    body = request(tools=[READ, {"type": "web_search"}])
    async with gateway("openai", says("Yes.")) as rig:
        assert gist(await ask(rig, body, AS_CODEX)).text == "Yes."
        assert "no web search" in (await ask(rig, body)).json["error"]["message"]


UNSERVED = {
    "previous_response_id": request(previous_response_id="resp_1"),
    "conversation": request(conversation="conv_1"),
    "prompt": {"model": "m", "prompt": {"id": "pmpt_1"}},
    "background": request(background=True),
    "item_reference": request({"id": "msg_1"}, user("Go on.")),
    "compaction": request({"type": "compaction", "encrypted_content": "x"}),
    "file_id": request(user([{"type": "input_file", "file_id": "file_1"}])),
    "file_search": request(tools=[{"type": "file_search"}]),
    "a__read": request(tools=[namespace("a", READ), {**READ, "name": "a__read"}]),
    "input": {"model": "m"},
    "input[0]": request({"role": "robot", "content": "Beep."}),
    "tools[0]": request(tools=[{"type": "function", "function": {"name": "f"}}]),
}


@translated
@pytest.mark.parametrize("name", UNSERVED)
async def test_what_cannot_be_served_is_named(autojump_clock, dialect, name):
    async with gateway(dialect, says("No.")) as rig:
        seen = await ask(rig, UNSERVED[name])

    assert seen.status == 400 and name in seen.json["error"]["message"]
    assert rig.upstream.requests == []


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/responses/resp_1", "keeps no responses"),
        ("/v1/responses/resp_1/cancel", "keeps no responses"),
        ("/v1/responses/compact", "compact is not served"),
        ("/responses", "must end in /v1"),
    ],
)
async def test_other_paths_say_why_they_are_not_served(autojump_clock, path, words):
    async with gateway("gemini", says("No.")) as rig:
        seen = await ask(rig, path=path)

    assert seen.status == 404 and words in seen.json["error"]["message"]


async def test_tokens_are_counted_or_else_estimated(autojump_clock):
    path, body = "/v1/responses/input_tokens", request(user("keel " * 800))
    plays = json_play(200, {"totalTokens": 1234}), error(404)
    async with gateway("gemini", *plays) as rig:
        counted = await rig.send(body, path=path)
        estimated = await rig.send(body, path=path)

    assert counted.json == {"object": "response.input_tokens", "input_tokens": 1234}
    assert estimated.json["input_tokens"] == pytest.approx(1000, abs=10)


RICH = request(
    {"type": "additional_tools", "role": "developer", "tools": [namespace("n", PATCH)]},
    user([{"type": "input_text", "text": "Go."}, IMAGE]),
    {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "x"},
    assistant("Looking.", id="msg_1"),
    {"type": "web_search_call", "id": "ws_sk0_1", "action": {}},
    {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"},
    {"type": "custom_tool_call", "call_id": "b", "name": "apply_patch", "input": "x"},
    {"type": "tool_search_call", "call_id": "c", "arguments": {}},
    {"type": "function_call_output", "call_id": "a", "output": [IMAGE]},
    {"type": "tool_search_output", "call_id": "c", "tools": [READ]},
    {"type": "configuration_update", "reasoning": {"effort": "low"}},
    tools=[FINDER],
    tool_choice={"type": "function", "name": "read"},
    text={"format": {"type": "text"}},
)


@pytest.mark.parametrize("dialect", EVERY_DIALECT)
@pytest.mark.parametrize("odd", [None, "", "data:", 7, [[]], {}], ids=repr)
async def test_odd_input_never_gives_a_500(autojump_clock, dialect, odd):
    statuses = set()
    async with gateway(dialect, says(Call("read", {}))) as rig:
        for body in bent(json.loads(json.dumps(RICH)), odd):
            statuses.add((await ask(rig, json.dumps(body).encode())).status)
    assert statuses == {200, 400}
