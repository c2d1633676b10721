"""What each part of a Messages request becomes on a translated route."""

import json

import pytest
from dialects.talk import (
    PDF,
    PNG,
    TRANSLATED,
    assistant,
    call,
    delta,
    next_turn,
    result,
    stream,
    talk,
    text,
    tool,
    user,
)
from plays import DIALECTS, says

from streamkeel.core import marks
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.rig import config_for

LOOP = [user("Go."), assistant(call()), user(result("done"))]
SCHEMA = {"type": "object", "properties": {"title": {"type": "string"}}}
FORMAT = {"format": {"type": "json_schema", "schema": SCHEMA}}
ADAPTIVE = {"type": "adaptive"}


def declared(sent):
    """Each function's name, description and schema."""
    if "contents" in sent:
        functions = sent["tools"][0]["functionDeclarations"]
        return [
            (f["name"], f["description"], f["parametersJsonSchema"]) for f in functions
        ]
    if "input" in sent:
        return [(f["name"], f["description"], f["parameters"]) for f in sent["tools"]]
    return [tuple(entry["function"].values()) for entry in sent["tools"]]


@pytest.mark.parametrize("model", ["gemini-9-ultra", "gemini-helium", "a-tuned-model"])
def test_an_unsigned_call_gets_the_dummy_signature_on_an_unknown_gemini(model):
    history = [
        user("Go."),
        assistant(call(), call(id="b")),
        user(result("2", id="b"), result("1")),
    ]
    sent = talk("gemini", to=model, messages=history, temperature=0.5).sent
    signatures = [part.get("thoughtSignature") for part in sent["contents"][1]["parts"]]
    assert signatures == ["skip_thought_signature_validator", None]
    assert [
        p["functionResponse"]["response"]["output"]
        for p in sent["contents"][2]["parts"]
    ] == ["1", "2"]
    assert "temperature" not in sent["generationConfig"]


@pytest.mark.parametrize("second", DIALECTS)
@pytest.mark.parametrize("first", DIALECTS)
def test_thinking_returns_to_its_provider_and_to_no_other(first, second):
    reply = talk(
        first,
        says(Think("Pondering"), Call("read", {}), signature="U0VBTEVE"),
        tools=[tool()],
    )
    after = talk(second, messages=next_turn(reply), tools=[tool()])
    data = after.requests[0].data
    assert (b"Pondering" in data or b"U0VBTEVE" in data) == (first == second)
    assert (b"skip_thought" in data) == (second == "gemini" != first)
    assert b"streamkeel:" not in data
    assert b"done" in data


def test_deepseek_gets_its_reasoning_back():
    reply = talk(
        "openai",
        says(Think("I will "), Think("read."), Call("read", {}, "call_7")),
        tools=[tool()],
    )
    _, replayed, answer = talk(
        "openai", messages=next_turn(reply), tools=[tool()]
    ).sent["messages"]
    assert replayed["reasoning_content"] == "I will read."
    assert replayed["tool_calls"][0]["id"] == answer["tool_call_id"] == "call_7"
    assert talk("openai", messages=LOOP).sent["messages"][1]["reasoning_content"] == " "


def test_thinking_that_came_in_tags_goes_back_in_tags():
    config = config_for("openai", model="minimax")
    [target] = config.targets("any")
    signature = marks.sign(target.origin, r'{"field":"think","gap":"\n\n"}')
    thinking = {"type": "thinking", "thinking": "\nHm.\n", "signature": signature}
    history = [user("Go."), assistant(thinking, "So."), user("More.")]
    replayed = talk(config, messages=history).sent["messages"][1]
    assert replayed == {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nSo."}


def test_googles_compatible_route_gets_its_signature_back():
    extra = {"google": {"thought_signature": "c2ln"}}
    fragment = {
        "id": "a",
        "function": {"name": "read", "arguments": "{}"},
        "extra_content": extra,
    }
    reply = talk(
        "openai", stream(delta("stop", tool_calls=[fragment])), to="gemini-3.8-flash"
    )
    sent = talk("openai", to="gemini-3.8-flash", messages=next_turn(reply)).sent
    assert sent["messages"][1]["tool_calls"][0]["extra_content"] == extra


STRING = {"type": "string"}
KEPT = [
    {
        "type": "object",
        "propertyNames": STRING,
        "additionalProperties": {"exclusiveMinimum": 0},
    },
    {"$ref": "#/$defs/a~1b"},
    {"const": 3},
    {"type": "string", "pattern": r"^(?!-)(?<=a)\w+$"},
    {"default": {"type": "array", "$schema": "x"}},
]
TUPLE = {"type": "array", "prefixItems": [STRING], "items": {}}
RESTATED = [
    ({"const": "on"}, {"enum": ["on"]}),
    ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
    ({"type": "array", "prefixItems": [STRING]}, TUPLE),
    ({"type": "array", "items": [STRING]}, TUPLE),
    ({**TUPLE, "items": False}, {**TUPLE, "maxItems": 1}),
    ({"anyOf": [{"$schema": "x", "required": None}]}, {"anyOf": [{}]}),
    (
        {"pattern": r"^\p{L}$", "description": "A"},
        {"description": "A\nMust match the pattern ^\\p{L}$"},
    ),
    ({"$ref": "#/$defs/gone"}, {"description": "Of the type #/$defs/gone"}),
]


@pytest.mark.parametrize("dialect", TRANSLATED)
@pytest.mark.parametrize(
    ("given", "wanted"), [*zip(KEPT, KEPT, strict=True), *RESTATED]
)
def test_a_schema_keeps_its_meaning(dialect, given, wanted):
    def around(inner):  # properties may be named like keywords
        names = ("default", "pattern", "$schema")
        return {
            "type": "object",
            "properties": dict.fromkeys(names, inner),
            "$defs": {"a/b": STRING},
        }

    sent = talk(
        dialect, tools=[tool(input_schema={"$schema": "draft", **around(given)})]
    ).sent
    assert declared(sent)[0][2] == around(wanted)


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_extra_fields_are_left_out_and_examples_kept(dialect):
    extra = {
        "input_examples": [{"a": 1}],
        "strict": True,
        "cache_control": {"type": "ephemeral"},
    }
    fields = {
        "metadata": {"user_id": "u"},
        "context_management": {"edits": []},
        "novel": 1,
    }
    sent = talk(dialect, tools=[tool(**extra)], **fields).sent
    empty = {"type": "object", "properties": {}}
    assert declared(sent) == [
        ("read", 'Does it.\n\nExamples of input: [{"a":1}]', empty)
    ]


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_a_deferred_tool_is_offered_once_referred_to(dialect):
    tools = [
        tool(),
        tool("late", defer_loading=True),
        tool("never", defer_loading=True),
    ]
    found = [*LOOP[:2], user(result({"type": "tool_reference", "tool_name": "late"}))]
    assert [f[0] for f in declared(talk(dialect, tools=tools).sent)] == ["read"]
    assert [
        f[0] for f in declared(talk(dialect, tools=tools, messages=found).sent)
    ] == ["read", "late"]


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_awkward_tool_names_are_renamed_and_restored(dialect):
    names = ["9lives", "a b", "a_b", "a.b", "é", "x" * 139 + "1", "x" * 139 + "2"]

    def calls_each(request):
        return says(
            *(Call(f[0], {}, f"id{n}") for n, f in enumerate(declared(request.body)))
        )(request)

    reply = talk(dialect, calls_each, tools=[tool(name) for name in names])
    assert [name for name, _ in reply.calls] == names
    after = talk(
        dialect, tools=[tool(name) for name in names], messages=next_turn(reply)
    )
    assert b'"a b"' not in after.requests[0].data


def test_system_messages_join_the_neighbouring_user_turn():
    middle, last = (
        {"role": "system", "content": "Mid."},
        {"role": "system", "content": [text("End.")]},
    )
    history = [user("Go."), middle, *LOOP[1:], last]
    first, _, answer = talk("gemini", messages=history).sent["contents"]
    assert first["parts"] == [{"text": "Go."}, {"text": "Mid."}]
    assert [part["functionResponse"]["response"] for part in answer["parts"]] == [
        {"output": "done\n\nEnd."}
    ]
    sent = talk("openai", messages=history).sent["messages"]
    assert [m["content"] for m in sent if m["role"] == "user"] == [
        "Go.\n\nMid.",
        "End.",
    ]
    assert talk("anthropic", messages=history).sent["messages"] == history


@pytest.mark.parametrize("media", [PNG, PDF])
def test_media_in_a_result_stays_media(media):
    history = [*LOOP[:2], user(result("Here.", media))]
    mime, data = media["source"]["media_type"], media["source"]["data"]
    inline = {"inlineData": {"mimeType": mime, "data": data}}
    [part] = talk("gemini", messages=history).sent["contents"][2]["parts"]
    assert part["functionResponse"] == {
        "name": "read",
        "response": {"output": "Here."},
        "parts": [inline],
    }
    talked = talk("gemini", to="gemini-2.5-pro", messages=history)
    assert talked.sent["contents"][2]["parts"][1] == inline
    *_, answer, after = talk("openai", messages=history).sent["messages"]
    attached = after["content"][-1]
    assert data not in answer["content"]
    assert attached["type"] == ("image_url" if media is PNG else "file")
    assert f"data:{mime};base64,{data}" in attached[attached["type"]].values()


def test_a_failed_result_says_so():
    history = [*LOOP[:2], user(result("gone", is_error=True))]
    [part] = talk("gemini", messages=history).sent["contents"][2]["parts"]
    assert part["functionResponse"]["response"] == {"error": "gone"}
    talked = talk("openai", messages=history)
    assert talked.sent["messages"][-1]["content"] == "Error: gone"


@pytest.mark.parametrize(
    ("dialect", "model", "wanted"),
    [
        ("gemini", "gemini-3.8-flash", {"maxOutputTokens": 65_536}),
        ("gemini", "gemini-4-neon", {"maxOutputTokens": 128_000}),
        ("gemini", "gemini-2.0-flash", {"maxOutputTokens": 8_192}),
        ("anthropic", "claude-haiku-4-5", {"max_tokens": 64_000}),
        ("gemini", "gemma-4-31b-it", {"maxOutputTokens": 32_768}),
        ("anthropic", "anthropic.claude-haiku-4-5", {"max_tokens": 64_000}),
        (
            "anthropic",
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            {"max_tokens": 64_000},
        ),
        ("anthropic", "claude-opus-9", {"max_tokens": 128_000}),
        ("openai", "gpt-4o", {"max_completion_tokens": 16_384}),
        ("openai", "o3", {"max_completion_tokens": 100_000}),
        ("openai", "gpt-9", {"max_completion_tokens": 128_000}),
        ("openai", "deepseek-chat", {"max_tokens": 8_192}),
        ("openai", "some-local-model", {}),
    ],
)
def test_a_huge_max_tokens_is_fitted_to_the_model(dialect, model, wanted):
    sent = talk(dialect, to=model, max_tokens=128_000).sent
    assert {
        k: v
        for k, v in sent.get("generationConfig", sent).items()
        if k.startswith("max")
    } == wanted


@pytest.mark.parametrize(
    ("dialect", "model"),
    [
        ("gemini", "gemini-3.8-flash"),
        ("gemini", "gemini-2.5-pro"),
        ("openai", "gpt-5"),
        ("openai", "qwen9"),
    ],
)
def test_thinking_does_not_eat_a_tiny_max_tokens(dialect, model):
    def thinker(request):
        config = request.body.get("generationConfig", request.body)
        [limit] = [value for name, value in config.items() if name.startswith("max")]
        return (
            says(Think("Hm."), "word " * 50) if limit > 500 else says(stop="max_tokens")
        )(request)

    seen = talk(dialect, thinker, to=model, max_tokens=2).seen
    assert (seen.text, seen.stop_reason) == ("word word ", "max_tokens")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_billing_line_reaches_only_anthropic(dialect):
    systems = [
        [text(f"x-anthropic-billing-header: cch={n};"), text("Be brief.")]
        for n in (1, 2)
    ]
    one, other = (talk(dialect, system=system).requests[0] for system in systems)
    assert b"Be brief." in one.data
    if dialect == "anthropic":
        assert one.body["system"] == systems[0]
    else:
        assert one.data == other.data


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_a_thread_is_refused(dialect):
    refused = talk(dialect, thread={"type": "continue"})
    assert (refused.seen.status, refused.requests) == (400, [])
    assert refused.seen.json["error"]["details"] == {
        "error_code": "thread_unsupported_request"
    }


@pytest.mark.parametrize("dialect", TRANSLATED)
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"mcp_servers": [{"url": "u"}]}, "mcp_servers"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        ({"tools": [tool()], "tool_choice": {"type": "tool", "name": "typo"}}, "typo"),
        ({"messages": [user({"type": "hologram"})]}, "hologram"),
        (
            {
                "messages": [
                    user({"type": "image", "source": {"type": "file", "file_id": "f"}})
                ]
            },
            "`file`",
        ),
        ({"system": [PNG]}, "only text"),
    ],
)
def test_what_has_no_equal_is_an_error_that_names_it(dialect, fields, named):
    refused = talk(dialect, **fields)
    assert (refused.seen.status, refused.requests) == (400, [])
    assert named in refused.error


@pytest.mark.parametrize(
    ("choice", "gemini", "openai"),
    [
        ({"type": "auto"}, None, None),
        ({"type": "any"}, {"mode": "ANY"}, "required"),
        ({"type": "none"}, {"mode": "NONE"}, "none"),
        (
            {"type": "tool", "name": "read"},
            {"mode": "ANY", "allowedFunctionNames": ["read"]},
            {"type": "function", "function": {"name": "read"}},
        ),
    ],
)
def test_tool_choice(choice, gemini, openai):
    sent = talk("gemini", tools=[tool()], tool_choice=choice).sent
    assert sent.get("toolConfig", {}).get("functionCallingConfig") == gemini
    talked = talk("openai", tools=[tool()], tool_choice=choice)
    assert talked.sent.get("tool_choice") == openai


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_one_call_is_delivered_when_parallel_calls_are_off(dialect):
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    both = says(Call("read", {"n": 1}), Call("read", {"n": 2}, "b"))
    assert talk(dialect, both, tools=[tool()], tool_choice=choice).calls == [
        ("read", {"n": 1})
    ]


@pytest.mark.parametrize(
    ("model", "thinking", "effort", "wanted"),
    [
        (
            "gemini-3.8-flash",
            ADAPTIVE,
            "max",
            {"thinkingLevel": "HIGH", "includeThoughts": True},
        ),
        (
            "gemini-4-neon",
            ADAPTIVE,
            "max",
            {"thinkingLevel": "XHIGH", "includeThoughts": True},
        ),
        (
            "gemini-3-pro-preview",
            ADAPTIVE,
            "medium",
            {"thinkingLevel": "HIGH", "includeThoughts": True},
        ),
        ("gemini-3.8-flash", ADAPTIVE, None, {"includeThoughts": True}),
        (
            "gemini-3.5-flash",
            {"type": "disabled"},
            "high",
            {"thinkingLevel": "MINIMAL"},
        ),
        ("gemini-2.5-pro", None, None, {"thinkingBudget": 128}),
        ("gemini-2.5-flash", None, None, {"thinkingBudget": 128}),
        ("gemini-2.5-flash-lite", None, None, {"thinkingBudget": 0}),
        (
            "gemini-2.5-flash",
            {"type": "enabled", "budget_tokens": 31_999},
            None,
            {"thinkingBudget": 24_576, "includeThoughts": True},
        ),
        ("gemma-3-27b-it", ADAPTIVE, "high", None),
        ("gemma-4-31b-it", None, None, {"thinkingLevel": "MINIMAL"}),
        ("anthropic/claude-opus-5.6", ADAPTIVE, "max", "max"),
        ("anthropic/claude-opus-4.6", ADAPTIVE, "xhigh", "max"),
        ("anthropic/claude-opus-4.5", ADAPTIVE, "max", "high"),
        ("gpt-5", None, None, "minimal"),
        ("openai/gpt-5.2", ADAPTIVE, "max", "xhigh"),
        ("deepseek-v4-pro", ADAPTIVE, "medium", "high"),
        ("gpt-4o", ADAPTIVE, "high", None),
        ("qwen9", ADAPTIVE, "high", None),
    ],
)
def test_effort_is_fitted_to_the_model(model, thinking, effort, wanted):
    dialect = "gemini" if model.startswith("gem") else "openai"
    sent = talk(
        dialect, to=model, thinking=thinking, output_config={"effort": effort}
    ).sent
    generation = sent.get("generationConfig", {})
    assert generation.get("thinkingConfig", sent.get("reasoning_effort")) == wanted


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_a_stop_sequence_is_reported(dialect):
    seen = talk(dialect, says("one E", "ND two"), stop_sequences=["END"]).seen
    assert (seen.text, seen.stop_reason, seen.message["stop_sequence"]) == (
        "one ",
        "stop_sequence",
        "END",
    )


def test_a_json_schema_is_passed_on():
    config = talk("gemini", says("{}"), output_config=FORMAT, tools=[tool()]).sent[
        "generationConfig"
    ]
    assert (config["responseMimeType"], config["responseJsonSchema"]) == (
        "application/json",
        SCHEMA,
    )
    sent = talk("openai", says("{}"), output_config=FORMAT).sent
    assert sent["response_format"]["json_schema"]["schema"] == SCHEMA


def test_a_json_schema_beside_tools_on_gemini():
    fields = {"output_config": FORMAT, "tools": [tool()]}
    talked = talk("gemini", to="gemini-2.5-pro", **fields)
    assert "JSON schema and tools" in talked.error
    sent = talk(
        "gemini", says(Call("read", {})), tool_choice={"type": "any"}, **fields
    ).sent
    assert "responseMimeType" not in sent["generationConfig"]


REMINDER = "<system-reminder>\nBe brief.\n</system-reminder>\n"
STOP = "Stop. Delete nothing."


@pytest.mark.parametrize(
    "words",
    [
        STOP,
        REMINDER + STOP,
        REMINDER + STOP + REMINDER,
        f"<system-reminder>The user sent a new message:\n{STOP}</system-reminder>",
    ],
)
def test_the_persons_words_after_a_result_reach_gemini_as_their_own(words):
    history = [*LOOP[:2], user(result("gone", is_error=True), REMINDER, words)]
    answer, said = talk("gemini", messages=history).sent["contents"][2]["parts"]
    assert answer["functionResponse"]["response"] == {"error": f"gone\n\n{REMINDER}"}
    assert said == {"text": words}


@pytest.mark.parametrize("dialect", TRANSLATED)
def test_loading_a_tool_only_lengthens_the_list(dialect):
    tools = [tool("a", defer_loading=True), tool("b", defer_loading=True), tool()]
    loaded = [{"type": "tool_reference", "tool_name": name} for name in "bab"]
    sent = talk(dialect, tools=tools, messages=[*LOOP[:2], user(result(*loaded))]).sent
    assert [function[0] for function in declared(sent)] == ["read", "b", "a"]


BY_ID = {"properties": {"id": STRING, "by": {"enum": ["id"]}}, "required": ["id", "by"]}
BY_URL = {"properties": {"url": STRING, "by": {"enum": ["url"]}}, "required": ["by"]}
EITHER = {
    "id": STRING,
    "url": STRING,
    "by": {"anyOf": [{"enum": ["id"]}, {"enum": ["url"]}]},
}


@pytest.mark.parametrize("dialect", TRANSLATED)
@pytest.mark.parametrize(
    ("rule", "properties", "required"),
    [
        ({"anyOf": [BY_ID, BY_URL]}, EITHER, ["by"]),
        ({"oneOf": [{"$ref": "#/$defs/a"}, BY_URL]}, EITHER, ["by"]),
        ({"allOf": [{"$ref": "#/$defs/a"}]}, BY_ID["properties"], ["id", "by"]),
        ({"$ref": "#/$defs/a"}, BY_ID["properties"], ["id", "by"]),
        ({"enum": [{}]}, {}, None),
        ({"not": {"required": ["id"]}}, {}, None),
        ({"anyOf": [True, {"$ref": "#/anyOf/1"}, {"$ref": "#/gone"}]}, {}, None),
    ],
)
def test_a_schemas_root_is_a_simple_object(dialect, rule, properties, required):
    tools = [tool(input_schema={**rule, "$defs": {"a": BY_ID}})]
    [(_, _, schema)] = declared(talk(dialect, tools=tools).sent)
    assert not rule.keys() & schema.keys()
    assert (schema["properties"], schema.get("required")) == (properties, required)
    assert json.loads(schema["description"].partition(": ")[2]) == rule


@pytest.mark.parametrize("answer", ["web_search_tool_result", "tool_result"])
def test_claude_gets_another_providers_server_calls_as_text(answer):
    def searched(id):
        use = {"type": "server_tool_use", "id": id, "name": "web_search", "input": {}}
        found = {"type": answer, "tool_use_id": id, "content": "A page."}
        return [user("Go."), assistant(use, found, "So."), user("More.")]

    replayed = talk(
        "anthropic", model="claude-opus-5-6", messages=searched("call_1")
    ).sent
    blocks = replayed["messages"][1]["content"]
    assert [block["type"] for block in blocks] == ["text"] * 3
    assert "A page." in blocks[1]["text"]
    own = searched("srvtoolu_01A")
    assert talk("anthropic", messages=own).sent["messages"] == own


def test_an_image_stays_an_image_whatever_its_address_ends_in():
    url = "https://example.org/chart.html"
    image = {"type": "image", "source": {"type": "url", "url": url}}
    [message] = talk("openai", messages=[user(image)]).sent["messages"]
    assert message["content"] == [{"type": "image_url", "image_url": {"url": url}}]
