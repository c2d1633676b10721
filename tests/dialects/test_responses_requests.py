"""What a Responses upstream is asked. `talk` holds each request to the SDK's types."""

import pytest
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
from plays import says

from streamkeel.config import settings
from streamkeel.lab import responses_frames as write
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import Play, json_play
from streamkeel.routing.config import Config

OPENAI = "https://api.openai.com/v1"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1"
THINKS = {"thinking": {"type": "adaptive"}}


def reply(*items):
    return Play(write.numbered(write.reply(items, write.counts(10, 5))))


def replayed(*items):
    """The items that stand for this reply in the next request."""
    history = next_turn(talk("responses", reply(*items)))
    sent = talk("responses", messages=history).sent["input"][1:]
    return [
        item for item in sent if "output" not in item and item.get("role") != "user"
    ]


def test_a_first_request():
    config = config_for("responses", url="http://api.openai.com/v1")
    got = talk(config, system="Be brief.", tools=[tool()], max_tokens=32000, **THINKS)
    assert got.requests[0].path == "/v1/responses"
    assert len(got.sent.pop("prompt_cache_key")) == 32
    assert [item["role"] for item in got.sent.pop("input")] == ["system", "user"]
    assert got.sent.pop("tools")[0]["strict"] is False
    assert got.sent == {
        "model": "gpt-6.3-astra",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto"},
        "max_output_tokens": 32000,
    }


def test_a_reply_goes_back_with_its_reasoning_ids_and_phases():
    sent = replayed(
        write.reasoning(["Look ", "first."], "SEALED"),
        write.message(["Looking."], phase="commentary"),
        write.reasoning([], "SEALED TOO", "rs_2"),
        write.function_call("read", ['{"path":"a"}'], "call_9"),
    )
    assert sent == [
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": "Look first."}],
            "encrypted_content": "SEALED",
        },
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "phase": "commentary",
            "content": [{"type": "output_text", "text": "Looking.", "annotations": []}],
        },
        {
            "type": "reasoning",
            "id": "rs_2",
            "summary": [],
            "encrypted_content": "SEALED TOO",
        },
        {
            "type": "function_call",
            "id": "fc_call_9",
            "call_id": "call_9",
            "name": "read",
            "arguments": '{"path":"a"}',
        },
    ]


def test_phases_go_back_where_there_was_no_reasoning():
    sent = replayed(
        write.message(["Looking."], "m1", phase="commentary"),
        write.message(["Found."], "m2", phase="final_answer"),
    )
    said = [(item["content"], item["phase"], item.get("id")) for item in sent]
    assert said == [("Looking.", "commentary", None), ("Found.", "final_answer", None)]


def test_reasoning_that_the_provider_could_not_read_stays_away():
    sent = replayed(write.reasoning(["Only a summary."], ""), write.message(["So."]))
    assert sent == [{"type": "message", "role": "assistant", "content": "So."}]


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "The encrypted content for item rs_0 could not be verified."),
        (
            400,
            "Item 'rs_0' of type 'reasoning' was provided without its required "
            "following item.",
        ),
        (
            404,
            "Item with id 'rs_0' not found. Items are not persisted when `store` is "
            "set to false.",
        ),
    ],
)
def test_rejected_reasoning_is_left_out_and_all_else_stays(status, message):
    first = talk("responses", says(Think("Hm."), Call("read", {})))
    got = talk(
        "responses", rejects(message, status), says("Fine."), messages=next_turn(first)
    )
    before, after = (request.body for request in got.requests)
    assert (before["input"][1]["type"], got.seen.text) == ("reasoning", "Fine.")
    assert not any("id" in item for item in after.pop("input"))
    assert after == {name: before[name] for name in before if name != "input"}


@pytest.mark.parametrize(
    ("message", "gone"),
    [
        (
            "Your organization must be verified to generate reasoning summaries.",
            "summary",
        ),
        ("Encrypted content is not supported with this model.", "include"),
        ("Unsupported value: 'reasoning.effort' does not support 'max'.", "effort"),
        ("Unsupported parameter: max_output_tokens", "max_output_tokens"),
    ],
)
def test_a_rejected_option_is_left_out(message, gone):
    effort = {"output_config": {"effort": "max"}, **THINKS}
    got = talk("responses", rejects(message), says("Fine."), max_tokens=9000, **effort)
    assert [f'"{gone}"'.encode() in r.data for r in got.requests] == [True, False]
    assert (b'"include"' in got.requests[1].data) == (gone != "include")  # not plain


def test_the_plain_form_still_stores_nothing():
    got = talk("responses", rejects("Bad."), says("Fine."), max_tokens=9000, **THINKS)
    assert set(got.sent) == {"model", "input", "stream", "store", "max_output_tokens"}
    assert (got.sent["store"], got.seen.text) == (False, "Fine.")


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("gpt-6.3-astra", "max", "max"),
        ("gpt-6.3-astra", None, "low"),
        ("gpt-6-luna", None, "none"),
        ("gpt-5.6-sol", "max", "max"),
        ("gpt-5.5", "max", "xhigh"),
        ("gpt-5-pro", "low", "high"),
        ("gpt-5.1-codex", None, "low"),
        ("gpt-4.1", "high", None),
        ("unknown", "high", None),
    ],
)
def test_the_effort_is_one_that_the_model_has(model, asked, sent):
    fields = {"thinking": {"type": "disabled"}}
    if asked:
        fields = {"output_config": {"effort": asked}, **THINKS}
    got = talk("responses", to=model, max_tokens=9000, **fields)
    assert got.sent.get("reasoning", {}).get("effort") == sent


def test_a_tiny_limit_is_raised_for_the_upstream_and_kept_for_the_client():
    got = talk("responses", says("word " * 16), to="gpt-4.1", max_tokens=1)
    assert got.sent["max_output_tokens"] == 16
    assert got.seen.stop_reason == "max_tokens"


def test_images_and_files_go_in_messages_and_results():
    linked = {"type": "document", "source": {"type": "url", "url": "https://a.test/x"}}
    history = [user("See.", PDF, linked), assistant(call()), user(result("It:", PNG))]
    asked, _, answered = talk("responses", messages=history).sent["input"]
    assert asked["content"][1:] == [
        {
            "type": "input_file",
            "filename": "document.pdf",
            "file_data": "data:application/pdf;base64,JVBERi0x",
        },
        {"type": "input_file", "file_url": "https://a.test/x"},
    ]
    assert [part["type"] for part in answered["output"]] == [
        "input_text",
        "input_image",
    ]


def test_media_follows_a_result_that_cannot_hold_it():
    history = [user("See."), assistant(call()), user(result(PNG))]
    more = '[[models]]\nmatch = "*"\nmedia_in_results = false'
    *_, answered, shown = talk("responses", messages=history, more=more).sent["input"]
    assert isinstance(answered["output"], str)
    assert shown["content"][-1]["type"] == "input_image"


def test_a_schema_is_sent_and_then_put_in_words():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    asked = {"format": {"type": "json_schema", "schema": schema}}
    refusal = rejects("'text.format' of type 'json_schema' is not supported.")
    got = talk("responses", refusal, says('{"n": 1}'), output_config=asked)
    assert got.requests[0].body["text"]["format"]["schema"] == schema
    assert got.sent["text"] == {"format": {"type": "json_object"}}
    assert '"integer"' in got.sent["input"][0]["content"]


@pytest.mark.parametrize(
    ("tools", "name", "choice"),
    [
        ([tool(), SEARCH], "read", {"type": "function", "name": "read"}),
        ([SEARCH], "web_search", "required"),
        (
            [tool(), SEARCH],
            "web_search",
            {
                "type": "allowed_tools",
                "mode": "required",
                "tools": [{"type": "web_search"}],
            },
        ),
    ],
)
def test_a_tool_can_be_forced(tools, name, choice):
    got = talk("responses", tools=tools, tool_choice={"type": "tool", "name": name})
    assert got.sent["tool_choice"] == choice


def test_a_search_has_its_filter_and_an_effort_that_can_search():
    search = {**SEARCH, "allowed_domains": ["a.test"]}
    sent = talk("responses", to="gpt-5", tools=[search]).sent
    filters = {"allowed_domains": ["a.test"]}
    assert sent["tools"] == [{"type": "web_search", "filters": filters}]
    assert "web_search_call.action.sources" in sent["include"]
    assert sent["reasoning"]["effort"] == "low"


def test_tokens_are_counted_by_the_upstream():
    counted = json_play(200, {"object": "response.input_tokens", "input_tokens": 77})
    got = talk("responses", counted, path="/v1/messages/count_tokens", tools=[tool()])
    assert got.requests[0].path == "/responses/input_tokens"
    assert got.seen.json == {"input_tokens": 77}


@pytest.mark.parametrize(
    ("url", "model", "fact", "dialect"),
    [
        (OPENAI, "gpt-6.3-astra", None, "responses"),
        (OPENAI, "gpt-7", None, "responses"),
        (OPENAI, "gpt-5.4-mini", None, "responses"),
        (OPENAI, "gpt-5.1-codex", None, "responses"),
        (OPENAI, "o3-pro", None, "responses"),
        ("https://eu.api.openai.com/v1", "gpt-6-sol", None, "responses"),
        ("https://a.openai.azure.com/openai/v1/", "gpt-6-sol", None, "responses"),
        (BEDROCK, "openai.gpt-5.5", None, "responses"),
        (BEDROCK, "openai.gpt-oss-120b", None, "openai"),
        ("https://a.openai.azure.com/openai/deployments/b", "gpt-6", None, "openai"),
        (OPENAI, "gpt-5.2", None, "openai"),
        (OPENAI, "gpt-4.1", None, "openai"),
        (OPENAI, "gpt-5.5-chat-latest", None, "openai"),
        ("https://openrouter.ai/api/v1", "openai/gpt-6-sol", None, "openai"),
        (OPENAI, "gpt-6-sol", "false", "openai"),
        ("http://localhost/v1", "my-deployment", "true", "responses"),
    ],
)
def test_the_model_chooses_the_api_at_openais_address(url, model, fact, dialect):
    text = f'upstreams.up = {{ kind = "openai", base_url = "{url}" }}\n'
    if fact:
        text += f'models = [{{ match = "*", responses_api = {fact} }}]'
    target = Config(settings.parse(text), {}).target("up", model)
    assert target.dialect.name == dialect
