"""Claude, for a client of another protocol.

The prompt is a Messages request under another protocol's name and with no `extras`,
so that only its typed parts can reach the upstream.
"""

import base64
import json
import re

import pytest
from dialects.claude_types import check_anthropic
from dialects.talk import (
    PDF,
    PNG,
    SEARCH,
    assistant,
    call,
    next_turn,
    rejects,
    result,
    talk,
    tool,
    user,
)
from msgspec import structs
from plays import says

from streamkeel.core import marks
from streamkeel.core.prompt import Holder
from streamkeel.lab import frames
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.upstream import Play, json_play
from streamkeel.protocols.anthropic import frontend, parse

THINKS = {"type": "enabled", "budget_tokens": 8000}
MARK = {"type": "ephemeral"}
OLD = "claude-haiku-4-5"
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 1}},
    "required": ["n"],
}


def typed(piece):
    if isinstance(piece, Holder):
        piece = structs.replace(piece, parts=list(map(typed, piece.parts)))
    return structs.replace(piece, extras={})


@pytest.fixture(autouse=True)
def another_protocol(monkeypatch):
    def parsed(*arguments, **options):
        prompt = parse.parse(*arguments, **options)
        return structs.replace(
            prompt,
            protocol="other",
            extras={},
            system=list(map(typed, prompt.system)),
            messages=list(map(typed, prompt.messages)),
            tools=list(map(typed, prompt.tools)),
        )

    monkeypatch.setattr(frontend.MessagesFrontend, "parse", staticmethod(parsed))


def ask(*plays, **fields):
    said = talk("anthropic", *plays, **{"max_tokens": 128_000, **fields})
    for request in said.requests:
        check_anthropic(request.body)
    return said


def streamed(*blocks, stop="end_turn"):
    start = frames.frames("anthropic", [])[0]
    ending = frames.anthropic_ending(stop, {"output_tokens": 9})
    return Play([start, *(frame for block in blocks for frame in block), *ending])


def test_a_stop_sequence_of_white_space_is_kept_by_the_gateway():
    said = ask(says("One.\nTwo."), stop_sequences=["\n", "END"])
    assert (said.sent["stop_sequences"], said.seen.text) == (["END"], "One.")


def test_the_check_can_fail():
    good = ask().sent
    for fault in ({"store": False}, {"messages": [assistant("Hi.")]}):
        with pytest.raises(AssertionError):
            check_anthropic({**good, **fault})


def test_none_of_the_clients_headers_or_query_cross():
    theirs = {"anthropic-beta": "x", "authorization": "Bearer t", "x-thread": "1"}
    said = ask(to=OLD, headers=theirs, path="/v1/messages?beta=true")
    assert said.requests[0].path == "/v1/messages"
    assert not theirs.keys() & said.requests[0].headers.keys()
    assert said.requests[0].headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(
    ("model", "kind", "effort", "limit"),
    [
        ("claude-opus-5-6", "adaptive", "xhigh", 128_000),
        ("claude-sonnet-4-6", "adaptive", "max", 128_000),
        ("claude-opus-4-5-20251101", "enabled", "high", 64_000),
        (OLD, "enabled", None, 64_000),
        ("claude-of-tomorrow", "adaptive", "xhigh", 128_000),
        ("some-copy", "enabled", None, 32_000),
    ],
)
def test_each_model_thinks_in_its_own_terms(model, kind, effort, limit):
    fields = {"thinking": THINKS, "output_config": {"effort": "xhigh"}}
    sent = ask(to=model, temperature=0.5, **fields).sent
    assert sent["thinking"]["type"] == kind
    assert sent.get("output_config", {}).get("effort") == effort
    assert sent["max_tokens"] == limit
    assert "temperature" not in sent


@pytest.mark.parametrize(
    ("model", "kind", "effort"),
    [
        ("claude-opus-5-6", "adaptive", "low"),
        ("claude-fable-5", "adaptive", "low"),
        ("claude-haiku-5-5", "disabled", None),
        ("claude-opus-4-8", None, None),
    ],
)
def test_thinking_is_off_where_it_can_be(model, kind, effort):
    sent = ask(to=model, thinking={"type": "disabled"}).sent
    assert sent.get("thinking", {}).get("type") == kind
    assert sent.get("output_config", {}).get("effort") == effort


def test_a_client_that_names_no_effort_gets_the_models_own_way():
    sent = ask(thinking={"type": "adaptive"}).sent
    assert (sent["thinking"]["type"], "output_config" in sent) == ("adaptive", False)
    assert "thinking" not in ask(to=OLD, thinking={"type": "adaptive"}).sent


def test_a_tiny_limit_leaves_room_for_thinking_and_is_still_kept():
    said = ask(says("word " * 200), max_tokens=10)
    assert said.sent["max_tokens"] > 1000
    assert said.seen.stop_reason == "max_tokens"
    assert len(said.seen.text) < 100


def test_sampling_is_as_the_model_takes_it():
    sent = ask(to=OLD, temperature=1.7, top_p=0.9, top_k=5).sent
    assert (sent["temperature"], sent["top_k"], "top_p" in sent) == (1, 5, False)
    off = {"type": "disabled"}
    assert (
        "temperature" not in ask(to="claude-opus-4-8", temperature=0, thinking=off).sent
    )


def test_a_tool_loop_gets_its_thinking_and_names_back():
    tools = [tool("files.read")]

    def calls(request):
        name = request.body["tools"][0]["name"]
        return streamed(
            frames.anthropic_block(0, {"type": "redacted_thinking", "data": "x:y"}, []),
            frames.frames("anthropic", [Think("Hm.")], signature="sig")[1:-2],
            frames.anthropic_call(2, Call(name, {}, "toolu_9"), ['{"path":"a"}']),
            stop="tool_use",
        )

    first = ask(calls, to=OLD, tools=tools, thinking=THINKS)
    assert first.calls == [("files.read", {"path": "a"})]
    hidden, shown = (block["signature"] for block in first.seen.blocks[:2])
    assert re.fullmatch(r"streamkeel:1:anthropic-\w{8}:redacted:x:y", hidden)
    assert re.fullmatch(r"streamkeel:1:anthropic-\w{8}:sig", shown)

    sent = ask(to=OLD, tools=tools, thinking=THINKS, messages=next_turn(first)).sent
    assert sent["thinking"]["type"] == "enabled"
    redacted, thought, used = sent["messages"][1]["content"]
    assert redacted == {"type": "redacted_thinking", "data": "x:y"}
    assert thought == {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
    assert (used["id"], used["name"]) == ("toolu_9", sent["tools"][0]["name"])

    elsewhere = ask(tools=tools, thinking=THINKS, messages=next_turn(first)).sent
    assert [b["type"] for b in elsewhere["messages"][1]["content"]] == ["tool_use"]


def test_a_loop_whose_thinking_was_lost_goes_on_without_a_budget():
    loop = [user("Go."), assistant(call(id="a b")), user(result("", id="a b"))]
    options = {"to": OLD, "tools": [tool()], "thinking": THINKS}
    assert "thinking" not in ask(messages=loop, **options).sent
    later = [*loop, assistant("Done."), user("More.")]
    assert ask(messages=later, **options).sent["thinking"]["type"] == "enabled"


def test_an_agents_prompt_is_cached_and_a_lone_question_is_not():
    history = [user("One."), assistant("A."), user("Two."), assistant("B."), user("3")]
    sent = ask(system="Be brief.", messages=history, tools=[tool()]).sent
    assert sent["system"][0]["cache_control"] == MARK
    marked = ["cache_control" in message["content"][-1] for message in sent["messages"]]
    assert marked == [False, False, True, False, True]
    assert "cache_control" not in json.dumps(ask().sent)


def test_turns_are_strict_and_hold_no_blank_text():
    history = [
        assistant("Hello.", " ", "There."),
        user("One."),
        {"role": "system", "content": "Note."},
        user(" "),
    ]
    assert len(ask(messages=history, system=" ").sent["messages"]) == 3


def attached(mime, data="AAAA"):
    source = {"type": "base64", "media_type": mime, "data": data}
    return {"type": "document", "source": source}


def test_media_is_sent_in_the_form_that_claude_reads():
    notes = attached("text/markdown", base64.b64encode("é".encode()).decode())
    blocks = ask(messages=[user(PNG, PDF, notes, "See.")]).sent["messages"][0][
        "content"
    ]
    assert blocks[:2] == [PNG, PDF]
    assert blocks[2]["source"] == {
        "type": "text",
        "media_type": "text/plain",
        "data": "é",
    }


def test_unreadable_media_is_an_error_when_new_and_a_note_when_old():
    heard = user(attached("audio/wav"), "Listen.")
    assert "audio/wav" in ask(messages=[heard]).error
    later = ask(messages=[heard, assistant("No."), user("Go on.")])
    assert "is left out" in later.sent["messages"][0]["content"][0]["text"]


def test_a_forced_call_is_a_field_where_the_model_takes_one():
    choice = {"type": "tool", "name": "read", "disable_parallel_tool_use": True}
    calls = says(Call("read", {}))
    sent = ask(calls, to=OLD, tools=[tool()], tool_choice=choice, thinking=THINKS).sent
    assert (sent["tool_choice"], "thinking" in sent) == (choice, False)


def test_a_forced_call_is_otherwise_asked_for_in_words_and_insisted_on():
    plays = says(Think("No.")), says(Call("read", {"path": "a"}))
    choice = {"type": "tool", "name": "read"}
    said = ask(*plays, tools=[tool("other"), tool()], tool_choice=choice)
    assert [offered["name"] for offered in said.sent["tools"]] == ["read"]
    assert "tool_choice" not in said.sent
    assert "You must answer with a tool call" in said.sent["system"][0]["text"]
    assert said.calls == [("read", {"path": "a"})]
    options = {"tools": [tool()], "tool_choice": {"type": "any"}, "stream": False}
    assert "made no call" in ask(says("I will not."), **options).error


def with_schema(schema, *plays):
    config = {"format": {"type": "json_schema", "schema": schema}}
    return ask(*plays, says('{"n": 1}'), output_config=config)


def test_a_schema_is_closed_and_its_other_rules_are_described():
    sent = with_schema(SCHEMA).sent["output_config"]["format"]["schema"]
    assert sent["additionalProperties"] is False
    assert sent["properties"]["n"] == {
        "type": "integer",
        "description": '{"minimum":1}',
    }


@pytest.mark.parametrize(
    ("schema", "plays"),
    [
        ({}, []),
        ({"type": "object"}, []),
        ({**SCHEMA, "additionalProperties": {"type": "string"}}, []),
        (SCHEMA, [rejects("Schema is too complex for compilation.")]),
    ],
)
def test_a_schema_that_it_cannot_enforce_is_asked_for_in_words(schema, plays):
    said = with_schema(schema, *plays)
    assert "format" not in said.sent.get("output_config", {})
    assert "only one JSON value" in said.sent["system"][0]["text"]
    assert said.seen.text == '{"n": 1}'


@pytest.mark.parametrize(
    ("complaint", "gone"),
    [
        ("max_tokens: 128000 > 32000, which is the maximum allowed", "128000"),
        ("`max_tokens` exceed context limit: 150000 + 128000 > 200000", "128000"),
        ("adaptive thinking is not supported on this model", "adaptive"),
        ("This model does not support the effort parameter.", "effort"),
        ("thinking.adaptive.display: Extra inputs are not permitted", "display"),
        ("thinking.block_binding: Extra inputs are not permitted", "binding"),
        (
            "Unexpected value(s) `thinking-binding-controls-2026-08-01` for the "
            "`anthropic-beta` header.",
            "binding",
        ),
    ],
)
def test_a_complaint_is_met_without_giving_up_the_rest(complaint, gone):
    fields = {"thinking": THINKS, "output_config": {"effort": "high"}, "system": "Hi."}
    said = ask(rejects(complaint), says("Fine."), **fields)
    first, second = (f"{request.headers} {request.body}" for request in said.requests)
    assert gone in first and gone not in second
    assert "cache_control" in second and "thinking" in said.sent


def test_an_unknown_rejection_gets_the_plain_form():
    long_id = "call_" + "x" * 60
    loop = [user("Go."), assistant(call(id=long_id)), user(result("Ok.", id=long_id))]
    said = ask(rejects("No."), says("Fine."), messages=loop, tools=[tool()])
    assert set(said.sent) == {"model", "messages", "tools", "max_tokens", "stream"}
    assert not re.search(f"cache_control|{long_id}", json.dumps(said.sent))
    assert said.seen.text == "Fine."


def test_tokens_are_counted_by_the_upstream():
    counted = json_play(200, {"input_tokens": 77})
    said = talk("anthropic", counted, path="/v1/messages/count_tokens", tools=[tool()])
    assert said.seen.json == {"input_tokens": 77}
    assert set(said.sent) == {"model", "messages", "tools"}


@pytest.mark.parametrize(
    ("model", "plays", "is_offered"),
    [("", [], True), ("some-copy", [], False), ("", [rejects("Not enabled.")], False)],
)
def test_a_search_that_codex_always_offers_gives_way(model, plays, is_offered):
    tools = [
        {"type": "function", "name": "f", "parameters": {}},
        {"type": "web_search"},
    ]
    said = talk(
        "anthropic",
        *plays,
        says("Fine."),
        to=model,
        path="/v1/responses",
        headers={"x-codex-window-id": "1"},
        input="Go.",
        tools=tools,
    )
    assert said.seen.status == 200
    assert ("web_search" in json.dumps(said.sent["tools"])) == is_offered


def search_call(index):
    block = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search"}
    query = {"type": "input_json_delta", "partial_json": '{"query":"keels"}'}
    return frames.anthropic_block(index, {**block, "input": {}}, [query])


def search_result(index):
    page = {"url": "https://a.example", "title": "A", "encrypted_content": "e"}
    block = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1"}
    content = [{"type": "web_search_result", **page}]
    return frames.anthropic_block(index, {**block, "content": content}, [])


def test_a_paused_search_is_shown_to_the_model_and_goes_on():
    paused = streamed(
        frames.frames("anthropic", [Think("Hm.")], signature="sig")[1:-2],
        frames.anthropic_text(1, ["Looking", " it up."]),
        search_call(2),
        stop="pause_turn",
    )
    rest = streamed(search_result(0), frames.anthropic_text(1, [" Found."]))
    said = ask(paused, rest, tools=[{**SEARCH, "allowed_domains": ["a.example"]}])
    assert said.sent["tools"][0]["allowed_domains"] == ["a.example"]
    thought, words, searching = said.sent["messages"][-1]["content"]
    assert (thought["signature"], words["text"]) == ("sig", "Looking it up.")
    assert searching["input"] == {"query": "keels"}
    assert (said.seen.text, said.seen.stop_reason) == (
        "Looking it up. Found.",
        "end_turn",
    )
    searched, found = said.seen.blocks[2:4]
    assert searched["id"].startswith(marks.SEARCH_ID_PREFIX)
    assert searched["input"] == {"query": "keels"}
    assert found["content"][0]["url"] == "https://a.example"


@pytest.mark.parametrize("reason", ["server_timeout", "pause_turn", "of_tomorrow"])
def test_an_ending_that_only_claude_has_is_never_taken_for_a_whole_reply(reason):
    stopped = streamed(frames.anthropic_text(0, ["A keel"]), stop=reason)
    assert ask(stopped, says("A keel steadies.")).seen.text == "A keel steadies."
    assert "this reply is incomplete" in ask(stopped).seen.text


def test_recorded_replies_come_out_whole(recorded_streams):
    def played(name):
        data = (recorded_streams / "anthropic" / f"{name}.sse").read_bytes()
        return ask(Play([data]), tools=[SEARCH], thinking=THINKS)

    searched = played("web_search")
    assert "web_search_tool_result" in searched.kinds
    assert searched.seen.message["usage"]["server_tool_use"]["web_search_requests"]
    hidden = played("redacted_thinking")
    replayed = ask(messages=next_turn(hidden)).sent["messages"][1]["content"]
    assert replayed[0]["type"] == "redacted_thinking"
