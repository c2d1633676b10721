"""What each part of a Chat Completions request becomes, and what is refused."""

import base64
import copy
import json
from functools import partial

import pytest
from core.helpers import gateway
from frontends.chatting import (
    CALL,
    PATH,
    PNG,
    READ,
    SCHEMA,
    TRANSLATED,
    UPSTREAMS,
    body,
    called,
    chat,
    gist,
    result,
    sent,
    user,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import says

from streamkeel.config.settings import parse
from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.frames import Call
from streamkeel.lab.rig import at_once, open_rig
from streamkeel.routing.config import Config

WRITE = {"type": "function", "function": {"name": "write"}}
NAMED = {"type": "function", "function": {"name": "read"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "aGk=", "format": "wav"}}


def file_of(**fields):
    return {"type": "file", "file": fields}


def image_at(url):
    return {"type": "image_url", "image_url": {"url": url}}


async def sent_to(dialect, *messages, **fields):
    async with gateway(dialect, says("{}")) as rig:
        assert (await chat(rig, *messages, **fields)).status == 200
    return sent(rig)


async def test_each_role(autojump_clock):
    request = await sent_to(
        "gemini",
        {"role": "system", "content": "One."},
        {"role": "developer", "content": [{"type": "text", "text": "Two."}]},
        *(user("Read."), called("a"), result("a", [{"type": "text", "text": "Text."}])),
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "system", "content": "Three."},
        user("Please."),
    )

    assert request["systemInstruction"] == {"parts": [{"text": "One.\n\nTwo."}]}
    _, call, answer, refusal, last = (each["parts"] for each in request["contents"])
    assert call[0]["functionCall"] == {"name": "read", "args": {"path": "a.txt"}}
    assert answer[0]["functionResponse"]["response"] == {"output": "Text."}
    assert refusal == [{"text": "No."}]
    assert last == [{"text": "Three."}, {"text": "Please."}]


@pytest.mark.parametrize("dialect", UPSTREAMS)
async def test_a_system_message_alone_is_enough(autojump_clock, dialect):
    request = await sent_to(dialect, {"role": "system", "content": "Only this."})

    assert json.dumps(request).count("Only this.") == 1


async def test_images_and_files(autojump_clock):
    content = [
        image_at(PNG),
        image_at("https://images.invalid/a.WEBP?size=2"),
        file_of(file_data="data:application/pdf;base64,JVBERg=="),
        file_of(file_data="77u/aGVsbG8=", filename="a.txt"),
    ]
    request = await sent_to("gemini", user(content))

    address = content[1]["image_url"]["url"]
    assert request["contents"][0]["parts"] == [
        {"inlineData": {"mimeType": "image/png", "data": "aGVsbG8="}},
        {"fileData": {"mimeType": "image/webp", "fileUri": address}},
        {"inlineData": {"mimeType": "application/pdf", "data": "JVBERg=="}},
        {"text": "File: a.txt"},
        {"text": "hello"},
    ]


@pytest.mark.parametrize(
    ("fields", "choice", "names"),
    [
        ({"tool_choice": "required"}, {"type": "any"}, "read write"),
        ({"tool_choice": "none"}, {"type": "none"}, "read write"),
        ({"tool_choice": NAMED}, {"type": "tool", "name": "read"}, "read write"),
        ({"tool_choice": ALLOWED}, {}, "read"),
        (
            {"parallel_tool_calls": False},
            {"disable_parallel_tool_use": True},
            "read write",
        ),
    ],
)
async def test_the_choice_of_tool(autojump_clock, fields, choice, names):
    async with gateway("anthropic", says("Yes."), model="claude-haiku-4-5") as rig:
        await chat(rig, tools=[READ, WRITE], **fields)

    assert choice.items() <= sent(rig).get("tool_choice", {}).items()
    assert [tool["name"] for tool in sent(rig)["tools"]] == names.split()


@pytest.mark.parametrize(
    ("fields", "limit", "thinking"),
    [
        ({}, 65_536, {"includeThoughts": True}),
        ({"max_tokens": -1}, 65_536, {"includeThoughts": True}),
        (
            {"max_tokens": 5000, "reasoning_effort": "none"},
            5000,
            {"thinkingLevel": "LOW"},
        ),
        (
            {
                "max_tokens": 9,
                "max_completion_tokens": 6000,
                "reasoning_effort": "high",
            },
            6000,
            {"includeThoughts": True, "thinkingLevel": "HIGH"},
        ),
    ],
)
async def test_the_limit_and_the_effort(autojump_clock, fields, limit, thinking):
    config = (await sent_to("gemini", **fields))["generationConfig"]

    assert config == {"maxOutputTokens": limit, "thinkingConfig": thinking}


@pytest.mark.parametrize("dialect", UPSTREAMS)
@pytest.mark.parametrize("arguments", ["", "null", '{"path": "a', "[1]", {"path": "a"}])
async def test_a_bad_call_in_the_history_fails_no_later_turn(
    autojump_clock, dialect, arguments
):
    request = await sent_to(dialect, user("Hi."), called("a", arguments), result("a"))

    assert "Its text." in json.dumps(request)


async def test_claudes_cache_is_used_for_a_conversation_alone(autojump_clock):
    assert "cache_control" not in json.dumps(await sent_to("anthropic"))
    assert "cache_control" in json.dumps(await sent_to("anthropic", tools=[READ]))


async def refusal(dialect, fields):
    async with gateway(dialect, says("Yes.")) as rig:
        seen = await chat(rig, **fields)
    assert (seen.status, rig.upstream.requests) == (400, [])
    return seen.json["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"n": 2}, "`n`"),
        ({"modalities": ["text", "audio"]}, "audio"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "`custom`"),
        ({"messages": []}, "messages"),
        ({"model": None}, "model"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "`content`"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "`tool_call_id`"),
        ({"messages": [user([{"type": "text"}])]}, "messages[0].content[0]"),
        ({"tools": [{"type": "function"}]}, "tools[0]"),
        ({"response_format": {"type": "json_schema"}}, "`json_schema`"),
        ({"max_completion_tokens": 0}, "max_completion_tokens"),
    ],
)
async def test_what_no_upstream_can_serve_is_named(autojump_clock, fields, named):
    assert named in await refusal("openai", fields)


@pytest.mark.parametrize("dialect", TRANSLATED)
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"logprobs": True}, "`logprobs`"),
        ({"logit_bias": {"1": 5}}, "`logit_bias`"),
        ({"messages": [user([AUDIO])]}, "`input_audio`"),
        ({"messages": [user([file_of(file_id="f")])]}, "`file_id`"),
        ({"messages": [user([{"type": "video_url"}])]}, "`video_url`"),
        ({"tools": [{"type": "builtin"}]}, "`builtin`"),
    ],
)
async def test_what_cannot_be_translated_is_named(
    autojump_clock, dialect, fields, named
):
    assert named in await refusal(dialect, fields)
    assert await sent_to("openai", **fields)


FULL = body(
    {"role": "system", "content": [{"type": "text", "text": "Rules."}]},
    user([image_at(PNG), file_of(file_data="aGk=", filename="a.txt")]),
    called("a", reasoning_content="Hm.", reasoning_details=[{"data": "d"}]),
    result("a"),
    {"role": "assistant", "function_call": {"name": "read", "arguments": "{}"}},
    {"role": "function", "name": "read", "content": "Text."},
    tools=[READ],
    tool_choice=ALLOWED,
    response_format={"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    reasoning={"effort": "low", "max_tokens": 2000},
    stream_options={"include_usage": True},
    **dict.fromkeys(("stop", "max_tokens", "functions", "function_call", "top_p")),
    **dict.fromkeys(("reasoning_effort", "thinking", "web_search_options")),
)
ODD = [None, True, -1, 2**70, 1.5, "", " ", "user", "assistant", "tool", "system"]
ODD += ["data:", "-streamkeel1-é", [], [None], [{}], ["a"], {}, {"type": "text"}, ...]


def places(value):
    """Each holder and key in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.sampled_from(UPSTREAMS), st.randoms(use_true_random=False))
def test_odd_input_is_served_or_refused_but_is_never_our_fault(dialect, random):
    request = copy.deepcopy(FULL)
    for _ in range(random.randint(1, 3)):
        holder, key = random.choice(list(places(request)))
        holder[key] = copy.deepcopy(random.choice(ODD))
        if holder[key] is ...:
            del holder[key]

    async def send():
        async with gateway(dialect, says("{}")) as rig:
            return await rig.send(request, path=PATH)

    seen = at_once(send)
    assert seen.status != 500 and b"internal error" not in seen.body
    assert CHAT_CALLER.violations(seen) == []


@pytest.mark.parametrize("data", [b"", b"[]", b"null", b"{", b"\xff", b"[" * 5000])
async def test_a_body_that_is_no_request(autojump_clock, data):
    async with gateway("gemini", says("Yes.")) as rig:
        seen = await rig.send(data, path=PATH)

    assert seen.status == 400 and CHAT_CALLER.violations(seen) == []


async def test_each_client_gets_the_model_list_that_it_can_use(autojump_clock):
    file = """
        routes = [{match = "fast", targets = ["up/vendor/small:8b"]}]
        upstreams.up = {kind = "openai", base_url = "http://localhost"}
    """
    bearer = {"authorization": "Bearer key"}
    async with open_rig(Config(parse(file), {}), says("Yes.")) as rig:
        get = partial(rig.send, b"", method="GET")

        async def ids(headers):
            page = (await get(headers, path="/v1/models")).json
            assert page["object"] == "list"
            return [model["id"] for model in page["data"]]

        assert await ids(bearer) == ["fast", "up/vendor/small:8b"]
        for name in await ids(bearer):
            assert (await chat(rig, model=name)).status == 200
            found = await get(bearer, path=f"/v1/models/{name.replace('/', '%2F')}")
            assert found.json["id"] == name
        for theirs in ({"anthropic-version": "2023-06-01"}, {"user-agent": "curl/8.5"}):
            assert (await ids({**bearer, **theirs}))[0] == "anthropic/fast"
        missing = await get(bearer, path="/v1/models/slow")

    assert (missing.status, missing.json["error"]["code"]) == (404, "model_not_found")


@pytest.mark.parametrize("dialect", UPSTREAMS)
async def test_the_old_form_gets_one_call_though_the_model_makes_two(
    autojump_clock, dialect
):
    calls = CALL, Call("read", {"path": "b.txt"}, "call_2")
    async with gateway(dialect, says(*calls)) as rig:
        seen = await chat(rig, functions=[READ["function"]])

    assert gist(seen).calls == [("read", CALL.arguments)]


@pytest.mark.parametrize(
    ("opening", "mime"),
    [
        (b"\x89PNG\r\n\x1a\n", "image/png"),
        (b"GIF89a", "image/gif"),
        (b"RIFF\xff\0\0\0WEBP", "image/webp"),
        (b"\xff\xd8\xff\xe0", "image/jpeg"),
        (b"%PDF-1.7", "application/pdf"),
    ],
)
@pytest.mark.parametrize(
    "heading", ["data:image/jpeg;base64,", "data:image/png;base64,"]
)
async def test_claude_is_told_an_images_true_type(
    autojump_clock, heading, opening, mime
):
    data = opening + bytes(100)
    url = heading + base64.encodebytes(data).decode()
    async with gateway("anthropic", says("Yes.")) as rig:
        await chat(rig, user([{"type": "image_url", "image_url": {"url": url}}]))

    source = sent(rig)["messages"][0]["content"][0]["source"]
    assert source["media_type"] == mime
    assert base64.b64decode(source["data"], validate=True) == data


async def test_arguments_that_can_never_fit_get_no_invitation_to_retry(autojump_clock):
    arguments = json.dumps({"path": [0] * 5000})
    history = [user("Hi."), *(called(name, arguments) for name in "abc"), user("?")]
    more = "[limits]\nbuffered_mb = 1"
    async with gateway("gemini", says("Yes."), more=more) as rig:
        assert (await chat(rig, *history)).status == 413
