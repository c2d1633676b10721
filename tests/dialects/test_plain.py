"""The plain form of a request, which is tried after a rejection that we do not know."""

import json

import pytest
from dialects.sdk_types import CHECKS
from dialects.talk import (
    PDF,
    PNG,
    TRANSLATED,
    assistant,
    call,
    result,
    text,
    tool,
    user,
)
from plays import DIALECTS

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.core import marks
from streamkeel.core.failure import Failure
from streamkeel.lab.client import question
from streamkeel.lab.rig import config_for
from streamkeel.protocols.translation import plain

LOOP = [user("Go."), assistant(call()), user(result("done"))]
NOTE = {"role": "system", "content": "Note."}
GO_ON = [assistant("It is"), user("Go on.")]
IMAGE, DOCUMENT = PNG["source"]["data"], PDF["source"]["data"]
CACHED = {"cache_control": {"type": "ephemeral"}}


def encode(dialect, *, plain=True, to="", headers=(), appended=(), **fields):
    target = target_for(dialect, to)
    ask = ask_for(target, prompt_of(question(**fields), headers), plain=plain)
    if appended:
        ask.messages += prompt_of(question(messages=appended)).messages
    outbound = target.dialect.encode(ask)
    if dialect in TRANSLATED:
        CHECKS[dialect](outbound.body)
    return outbound


def wire(dialect, **fields):
    return json.dumps(encode(dialect, **fields).body)


@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        ("anthropic", {"model": "claude-opus-5-6", "max_tokens": 4096, "stream": True}),
        ("openai", {"model": "deepseek-reasoner", "max_tokens": 4096, "stream": True}),
        ("gemini", {"generationConfig": {"maxOutputTokens": 8192}}),
    ],
)
def test_only_a_modest_limit_is_left_of_the_options(dialect, options):
    outbound = encode(
        dialect,
        headers=[(b"anthropic-beta", b"a, b")],
        temperature=0.5,
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
        metadata={"user_id": "u"},
        novel=1,
    )
    outbound.body.pop("contents" if dialect == "gemini" else "messages")
    assert outbound.body == options
    assert b"anthropic-beta" not in dict(outbound.headers)
    assert {plain.NO_TUNING, plain.LOWER_LIMIT} <= set(outbound.simplified)
    assert not outbound.unlimited


@pytest.mark.parametrize(("dialect", "to"), [("anthropic", ""), ("gemini", "gemma-3")])
def test_a_request_that_is_plain_already_stays_the_same(dialect, to):
    fields = {"to": to, "max_tokens": 3000, "messages": LOOP}
    assert encode(dialect, **fields) == encode(dialect, plain=False, **fields)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_forced_tool_and_a_json_schema_hold(dialect):
    forced = {"type": "tool", "name": "read"}
    schema = {"type": "object", "required": ["title"]}
    shaped = {"effort": "low", "format": {"type": "json_schema", "schema": schema}}
    fields = {"tools": [tool()], "tool_choice": forced}
    usual, simple = (encode(dialect, plain=p, **fields).body for p in (False, True))
    choice = "toolConfig" if dialect == "gemini" else "tool_choice"
    assert simple[choice] == usual[choice]
    assert json.dumps(schema) in wire(dialect, output_config=shaped)


def test_what_changes_claudes_answer_or_login_stays():
    kept = {
        "stop_sequences": ["END"],
        "mcp_servers": [{"url": "u"}],
        "inference_geo": "us",
    }
    betas = [(b"anthropic-beta", b"a, oauth-2025-04-20, mcp-client-2025-11-20")]
    outbound = encode("anthropic", headers=betas, **kept)
    assert kept.items() <= outbound.body.items()
    betas = b"oauth-2025-04-20,mcp-client-2025-11-20"
    assert (b"anthropic-beta", betas) in outbound.headers


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "history",
    [
        [user("See.", PNG), assistant("Yes."), user("More.")],
        [*LOOP[:2], user(result(PNG))],
        [*LOOP[:2], user(result("PDF pages extracted: 1"), PNG), user("Go on.")],
        [
            user({"type": "document", "source": {"type": "content", "content": [PNG]}}),
            assistant("Yes."),
            user("More."),
        ],
    ],
)
def test_old_media_becomes_a_note(dialect, history):
    outbound = encode(dialect, messages=history)
    assert IMAGE not in str(outbound.body)
    assert "is left out" in str(outbound.body)
    assert plain.NO_MEDIA in outbound.simplified


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("appended", [[], GO_ON])
@pytest.mark.parametrize(
    "latest",
    [
        [user("See.", PNG)],
        [user(PNG), NOTE],
        [user(PNG), user("<system-reminder>Hm.</system-reminder>")],
        [*LOOP[:2], user(result("done"), PNG)],
        [*LOOP[:2], user(result("PDF file read: a"), PDF, "And this.", PNG)],
    ],
)
def test_what_was_just_attached_stays(dialect, latest, appended):
    history = [user("Read.", PDF), assistant("Yes."), *latest]
    sent = wire(dialect, messages=history, appended=appended)
    assert IMAGE in sent
    assert DOCUMENT not in sent


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_attachment_stays_before_the_clients_own_prefill(dialect):
    history = [user("See.", PNG), GO_ON[0]]
    assert IMAGE in wire(dialect, messages=history, appended=GO_ON[1:])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_old_thinking_goes(dialect):
    [target] = config_for(dialect).targets("any")
    payload = '{"field":"reasoning"}' if dialect == "openai" else "call:U0VBTEVE"
    if dialect == "responses":
        payload = (
            '{"item":{"id":"r","encrypted_content":"U0VBTEVE"},"call_item_id":"f"}'
        )
    signature = marks.sign(target.origin, payload)
    thinking = {"type": "thinking", "thinking": "U0VBTEVE", "signature": signature}
    history = [LOOP[0], assistant(thinking, call()), LOOP[2]]
    assert "U0VBTEVE" in wire(dialect, plain=False, messages=history)
    assert "U0VBTEVE" not in wire(dialect, messages=history)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_unknown_block_becomes_text_unless_it_was_just_attached(dialect):
    hologram = {"type": "hologram", "shows": "a cat"}
    history = [user("Go."), assistant(hologram, "So."), user("More.")]
    assert '[hologram: {"content":{"shows":"a cat"}}]' in str(
        encode(dialect, messages=history).body
    )
    if dialect in TRANSLATED:
        with pytest.raises(Failure):
            encode(dialect, messages=[user(hologram)])
    else:
        assert encode(dialect, messages=[user(hologram)]).body["messages"] == [
            user(hologram)
        ]


def test_a_messages_server_gets_only_the_oldest_shapes():
    long_id = "toolu_" + "a" * 80
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web", "input": {}}
    found = result({"type": "tool_reference", "tool_name": "late"}, id=long_id)
    notes = {"type": "document", "source": {"type": "text", "data": "Notes."}}
    history = [
        user(notes),
        NOTE,
        assistant(search, call(id=long_id)),
        user(found),
        NOTE,
    ]
    tools = [
        tool("late", defer_loading=True),
        tool(**CACHED),
        tool("never", defer_loading=True),
    ]
    body = encode(
        "anthropic", messages=history, tools=tools, system=[text("S") | CACHED]
    ).body
    short_id = body["messages"][1]["content"][1]["id"]
    assert len(short_id) <= 40
    assert body["messages"] == [
        user("Notes.", "Note."),
        assistant('[server_tool_use: {"name":"web","input":{}}]', call(id=short_id)),
        user(result("The tool late is now available.", id=short_id), "Note."),
    ]
    empty = {"type": "object", "properties": {}}
    assert body["tools"] == [tool(input_schema=empty), tool("late", input_schema=empty)]
    assert body["system"] == [text("S")]


def test_calls_suit_the_strictest_server():
    ours = marks.call_id("ab", 0, "functions.read:0")
    history = [LOOP[0], assistant(call(id=ours)), user(result("done", id=ours))]
    _, called, answered = encode("openai", messages=history).body["messages"]
    assert called["content"] is None
    assert len(answered["tool_call_id"]) == 9
    assert answered["tool_call_id"].isalnum()
    assert "functions.read" not in wire("gemini", messages=history)


def test_a_schemas_rarer_keywords_move_into_descriptions():
    properties = {
        "when": {"type": ["string", "null"], "format": "date"},
        "tree": {"$ref": "#/$defs/tree"},
        "mode": {"enum": ["a", "b"], "description": "How."},
    }
    schema = {"properties": properties, "$defs": {"tree": {"type": "array"}}}
    [sent] = encode("anthropic", tools=[tool(input_schema=schema)]).body["tools"]
    rules = "Further rules, in JSON Schema: "
    assert sent["input_schema"] == {
        "type": "object",
        "description": rules + '{"$defs":{"tree":{"type":"array","items":{}}}}',
        "properties": {
            "when": {
                "type": "string",
                "description": rules + '{"type":["string","null"],"format":"date"}',
            },
            "tree": {
                "type": "array",
                "items": {},
                "description": rules + '{"$ref":"#/$defs/tree"}',
            },
            "mode": properties["mode"],
        },
    }


@pytest.mark.parametrize("dialect", DIALECTS)
def test_too_many_tools_are_all_sent_with_advice(dialect):
    tools = [tool(f"mcp__jira__t{n}") for n in range(28)]
    tools += [tool(f"mcp__git_hub__t{n}") for n in range(100)]
    assert encode(dialect, tools=tools).advice == ""
    outbound = encode(dialect, plain=False, tools=[*tools, tool()])
    assert str(outbound.body).count("Does it.") == 129
    assert "129 tools" in outbound.advice
    assert "git_hub (100), jira (28)" in outbound.advice


def test_an_empty_document_or_system_message_leaves_no_empty_text():
    empty = {"type": "document", "source": {"type": "text", "data": ""}}
    messages = [user(text("Read it."), empty), {"role": "system", "content": ""}]
    body = encode("anthropic", messages=messages).body
    assert body["messages"] == [{"role": "user", "content": "Read it."}]
