"""What becomes of a Gemini client's request, and of an odd or bad one."""

import json
import logging

import pytest
from core.helpers import gateway
from frontends.gemini_talk import (
    DIALECTS,
    MODEL,
    SSE,
    TRANSLATED,
    WHOLE,
    asking,
    gist,
    model,
    post,
    sent,
    user,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import says

from streamkeel.config.settings import parse as parse_settings
from streamkeel.core.frontend import Request
from streamkeel.lab.callers.gemini_contract import responses_in
from streamkeel.lab.rig import KEY, at_once, open_rig, settings_for
from streamkeel.lab.upstream import in_turn, json_play
from streamkeel.protocols.gemini.frontend import GEMINI
from streamkeel.protocols.gemini.google_schema import json_schema
from streamkeel.routing.config import Config

ANY_JSON = {"responseMimeType": "application/json"}
YES = says("Yes.")
DUMMY = "skip_thought_signature_validator"


def call(name, **more):
    return {"functionCall": {"name": name, "args": {"snake_key": 1}, **more}}


def result(name, response, **more):
    return {"functionResponse": {"name": name, "response": response, **more}}


def everything():
    picture = {"inlineData": {"mimeType": "image/png", "data": "ab+/"}}
    function = {"name": "read", "parametersJsonSchema": {"type": "object"}}
    calling = {"mode": "AUTO", "allowedFunctionNames": ["read"]}
    return asking(
        user("Look.", picture),
        model({**call("read"), "thoughtSignature": "c2ln"}),
        user(result("read", {"snake_key": 2}, parts=[picture])),
        systemInstruction={"parts": [{"text": "Be brief."}]},
        tools=[{"functionDeclarations": [function]}],
        toolConfig={"functionCallingConfig": calling},
        generationConfig={
            "maxOutputTokens": 5000,
            "stopSequences": ["END"],
            "topK": 40,
            "thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"},
        },
    )


def in_snake_case(value):
    if isinstance(value, list):
        return list(map(in_snake_case, value))
    if not isinstance(value, dict):
        return value
    snake = "".join
    return {
        snake(f"_{c.lower()}" if c.isupper() else c for c in key): in_snake_case(item)
        for key, item in value.items()
    }


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_both_spellings_make_the_same_request(autojump_clock, dialect):
    async with gateway(dialect, YES) as rig:
        await post(rig, everything())
        await post(rig, in_snake_case(everything()))

    camel, snake = rig.upstream.requests
    assert camel.body == snake.body
    assert b"Be brief." in camel.data and camel.data.count(b"snake_key") == 2


@pytest.mark.parametrize(
    "path",
    [
        "/v1/models/m:generateContent",
        "/v1alpha/models/%6D%3AgenerateContent",
        "/v1beta1/publishers/google/models/m:streamGenerateContent?alt=sse",
        "/v1/projects/p/locations/l/publishers/google/models/m:generateContent",
    ],
)
async def test_each_path_names_the_model(autojump_clock, path):
    async with gateway("openai", YES) as rig:
        seen = await rig.send({"contents": {"parts": {"text": "Hi."}}}, path=path)

    assert (gist(seen).text, rig.trace.model) == ("Yes.", "m")
    assert sent(rig)["messages"] == [{"role": "user", "content": "Hi."}]


async def test_the_models_are_listed_under_names_that_work(autojump_clock):
    async with gateway("anthropic", YES) as rig:
        seen = await rig.send(b"", None, "GET", "/v1beta/models")
        [name] = [listed["name"] for listed in seen.json["models"]]
        one = await rig.send(b"", None, "GET", f"/v1beta/{name}")
        reply = await rig.send(asking(), path=f"/v1beta/{name}:{WHOLE}")

    assert name == one.json["name"] == "models/up/claude-opus-5-6"
    assert gist(reply).text == "Yes."


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1beta/models/m:embedContent", "`embedContent` is not served"),
        ("/v1beta/v1beta/models/m:generateContent", "base URL must not end"),
        ("/v1beta/cachedContents", "nothing at /v1beta/cachedContents"),
    ],
)
async def test_a_path_that_is_not_served_says_why(autojump_clock, path, words):
    async with gateway("gemini", YES) as rig:
        problem = (await rig.send(asking(), path=path)).json["error"]

    assert problem["status"] == "NOT_FOUND" and words in problem["message"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_key_in_the_query_opens_the_door_and_goes_no_further(
    autojump_clock, dialect, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    secret = "the-gateways-own-key"
    more = f'[recording]\ndirectory = "{tmp_path}"\nkeep = "all"'
    text = settings_for("http://localhost", dialect, more, top='client_key_env = "K"')
    config = Config(parse_settings(text), {"UPSTREAM_KEY": KEY, "K": secret})
    async with open_rig(config, in_turn(YES)) as rig:
        wrong = await post(rig, asking(), f"{SSE}&key=%FFwrong")
        by_query = await post(rig, asking(), f"{SSE}&key={secret}")
        by_header = await post(rig, asking(), headers={"x-goog-api-key": secret})

    assert wrong.json["error"]["status"] == "UNAUTHENTICATED"
    assert gist(by_query).text == gist(by_header).text == "Yes."
    recordings = [path.read_text() for path in tmp_path.rglob("*.jsonl")]
    assert len(recordings) == 2
    assert secret not in f"{rig.upstream.requests} {caplog.text} {recordings}"


async def test_results_without_ids_answer_their_calls_in_order(autojump_clock):
    calls = model({**call("a"), "thoughtSignature": DUMMY}, call("b"), call("a"))
    results = [
        user(result("b", {"error": "B failed"})),
        {"role": "function", "parts": [result("a", {"output": "first"})]},
        user(result("a", {"rows": [2]}, id="made-up-later")),
    ]
    async with gateway("anthropic", YES) as rig:
        await post(rig, asking(user("Go."), calls, *results))

    _, asked, answered = (message["content"] for message in sent(rig)["messages"])
    by_id = {block["tool_use_id"]: block for block in answered}
    paired = [by_id[block["id"]] for block in asked]
    assert [block["content"][0]["text"] for block in paired] == [
        "first",
        "B failed",
        '{"rows":[2]}',
    ]
    assert [bool(block.get("is_error")) for block in paired] == [False, True, False]
    assert DUMMY.encode() not in rig.upstream.requests[0].data


async def test_url_safe_base64_becomes_the_standard_kind(autojump_clock):
    picture = {"inline_data": {"mime_type": "image/png", "data": "a-b_cw"}}
    async with gateway("anthropic", YES) as rig:
        await post(rig, asking(user(picture)))

    assert sent(rig)["messages"][0]["content"][0]["source"]["data"] == "a+b/cw=="


def test_googles_schemas_become_json_schema():
    google = {
        "type": "OBJECT",
        "property_ordering": ["type"],
        "properties": {
            "type": {"type": "STRING", "enum": ["OBJECT"], "nullable": True},
            "min_items": {
                "type": "ARRAY",
                "min_items": "1",
                "items": {"ref": "#/defs/n"},
            },
            "either": {"any_of": [{"type": "BOOLEAN"}], "default": {"type": "KEPT"}},
        },
        "defs": {"n": {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}},
    }
    standard = {
        "type": "object",
        "properties": {
            "type": {"type": ["string", "null"], "enum": ["OBJECT", None]},
            "min_items": {
                "type": "array",
                "minItems": 1,
                "items": {"$ref": "#/$defs/n"},
            },
            "either": {"anyOf": [{"type": "boolean"}], "default": {"type": "KEPT"}},
        },
        "$defs": {"n": {"type": "integer", "enum": [1, 2]}},
    }
    assert json_schema(google) == standard == json_schema(standard)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("field", ["responseSchema", "responseJsonSchema", "unused"])
async def test_an_answer_must_be_the_json_asked_for(autojump_clock, dialect, field):
    schema = {"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}}
    config = {"responseMimeType": "application/json", field: schema}
    wrong = "No JSON." if field == "unused" else '{"n": "one"}'
    async with gateway(dialect, says(wrong), says('{"n": 1}')) as rig:
        seen = await post(rig, asking(generationConfig=config), WHOLE)

    assert gist(seen).text == '{"n": 1}'


@pytest.mark.parametrize(
    ("calling", "offered", "choice"),
    [
        ({"mode": "ANY", "allowedFunctionNames": ["a", "b"]}, ["a", "b"], "required"),
        ({"mode": "none"}, ["a", "b", "c"], "none"),
        (
            {"mode": "ANY", "allowedFunctionNames": ["b"]},
            ["a", "b", "c"],
            {"type": "function", "function": {"name": "b"}},
        ),
    ],
)
async def test_the_calling_mode(autojump_clock, calling, offered, choice):
    tools = {"functionDeclarations": [{"name": name} for name in "abc"]}
    body = asking(tools=tools, toolConfig={"functionCallingConfig": calling})
    async with gateway("openai", YES) as rig:
        await post(rig, body)

    assert [tool["function"]["name"] for tool in sent(rig)["tools"]] == offered
    assert sent(rig)["tool_choice"] == choice


@pytest.mark.parametrize(
    ("thinking", "effort"),
    [({"thinkingLevel": "LOW"}, "low"), ({"thinkingBudget": "8192"}, "medium")],
)
async def test_thinking_becomes_an_effort(autojump_clock, thinking, effort):
    async with gateway("responses", YES) as rig:
        await post(rig, asking(generationConfig={"thinkingConfig": thinking}))

    assert sent(rig)["reasoning"]["effort"] == effort


async def test_google_search_is_the_upstreams_own(autojump_clock, recorded_streams):
    [stream, *_] = sorted(recorded_streams.glob("responses/*search*.sse"))
    play = json_play(200, {})
    play.steps, play.headers = [stream.read_bytes()], {}
    async with gateway("responses", play) as rig:
        seen = await post(rig, asking(tools=[{"googleSearch": {}}]), WHOLE)

    assert sent(rig)["tools"][0]["type"] == "web_search"
    grounding = responses_in(seen)[0]["candidates"][0]["groundingMetadata"]
    assert grounding["webSearchQueries"]


@pytest.mark.parametrize("dialect", TRANSLATED)
@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("cachedContent", asking(cached_content="cachedContents/1")),
        ("candidateCount", asking(generationConfig={"candidateCount": 2})),
        ("responseFormat", asking(generationConfig={"responseFormat": [{"text": {}}]})),
        ("codeExecution", asking(tools=[{"codeExecution": {}}])),
        ("urlContext", asking(tools=[{"urlContext": {}}])),
        (
            "responseModalities",
            asking(generationConfig={"responseModalities": ["IMAGE"]}),
        ),
        ("fileData", asking(user({"fileData": {"fileUri": "gs://b/a.pdf"}}))),
        ("hologram", asking(user({"hologram": {}}))),
    ],
)
async def test_what_cannot_be_served_is_named(autojump_clock, dialect, name, body):
    async with gateway(dialect, YES) as rig:
        seen = await post(rig, body)

    assert seen.status == 400 and name in seen.json["error"]["message"]
    assert rig.upstream.requests == []


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("dialect", ["gemini", "anthropic", "openai"])
async def test_tokens_are_counted(autojump_clock, dialect, wrapped):
    picture = {"inlineData": {"mimeType": "image/png", "data": "A" * 2**22}}
    body = asking(user("Look.", picture), systemInstruction="Be brief.")
    if wrapped:
        body = {"generateContentRequest": {"model": f"models/{MODEL}", **body}}
    count = json_play(200, {"totalTokens": 7, "input_tokens": 7})
    async with gateway(dialect, count) as rig:
        tokens = (await post(rig, body, "countTokens")).json["totalTokens"]

    if dialect == "openai":  # an estimate, which must not take base64 for text
        assert 1000 < tokens < 2000
    else:
        assert tokens == 7 and b"Be brief." in rig.upstream.requests[0].data


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        ({}, "`contents`"),
        (asking({"role": "assistant", "parts": []}), "contents[0]: `role` must"),
        (asking(user({"text": 1})), "contents[0].parts[0]: Expected `str"),
        (asking(model({"functionCall": {}})), "functionCall: Object missing"),
        (asking(toolConfig={"functionCallingConfig": {"mode": "X"}}), "mode must be"),
        (asking(generationConfig={"maxOutputTokens": -1}), "maxOutputTokens"),
    ],
)
async def test_a_bad_request_is_told_its_fault(autojump_clock, body, words):
    async with gateway("gemini", YES) as rig:
        seen = await post(rig, body)

    assert seen.status == 400 and words in seen.json["error"]["message"]


@pytest.mark.parametrize(
    ("agent", "fields", "purpose"),
    [
        ("GeminiCLI/1", {"tools": [{"googleSearch": {}}]}, "search"),
        ("GeminiCLI/1", {"generationConfig": ANY_JSON}, "background"),
        ("GeminiCLI/1", {}, None),
        ("sdk", {"generationConfig": ANY_JSON}, None),
    ],
)
def test_the_clis_side_requests_have_a_role(agent, fields, purpose):
    path, headers = f"/v1/models/m:{WHOLE}", [(b"user-agent", agent.encode())]
    request = Request(path, "", headers, json.dumps(asking(**fields)).encode())
    prompt = GEMINI.parse(request, room=2**20, counting=False)

    assert prompt.client.purpose_of(prompt) == purpose


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places_in(value[key])


ODD = [None, 0, -1, 1e300, True, "", "nan", "model", "c3RyZWFta2VlbDoxOmc6é", [], {}]
ODD += [[{}], [[]], {"text": ""}, {"thought": "false"}, call("x"), result("x", {})]
ODD += [model(), user(), {"thoughtSignature": "c2ln"}]


@settings(max_examples=400)
@given(st.data(), st.sampled_from(DIALECTS), st.sampled_from([SSE, "countTokens"]))
def test_no_odd_request_is_an_internal_error(data, dialect, method):
    body = everything()
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(places_in(body))))
        holder[key] = json.loads(json.dumps(data.draw(st.sampled_from(ODD))))

    async def ask():
        async with gateway(dialect, YES) as rig:
            return await post(rig, body, method)

    assert at_once(ask).status in (200, 400)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("mime", ["text/csv", "application/json"])
async def test_a_text_file_reaches_any_upstream(autojump_clock, dialect, mime):
    file = {"inlineData": {"mimeType": mime, "data": "WyJ6ZWJyYSJd"}}
    async with gateway(dialect, says("Yes.")) as rig:
        await post(rig, asking(user(file, "What is it?")))

    if dialect == "gemini":
        assert sent(rig)["contents"][0]["parts"][0] == file
    else:
        assert "zebra" in json.dumps(sent(rig))


async def test_roles_may_be_in_capitals(autojump_clock):
    roles = ["USER", "MODEL", "User"]
    contents = [{"role": role, "parts": {"text": "Hm."}} for role in roles]
    async with gateway("openai", says("Yes.")) as rig:
        await post(rig, asking(*contents))

    assert [m["role"] for m in sent(rig)["messages"]] == ["user", "assistant", "user"]
