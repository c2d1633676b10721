"""The exact reply that each synthetic stream gives."""

import pytest
from contract.streams import NAMES, blocks_of, replay_of

from streamkeel.lab.replay_run import detect_dialect


def text(words, **more):
    return {"type": "text", "text": words, **more}


def thinking(words, signature):
    return {"type": "thinking", "thinking": words, "signature": signature}


def call(call_id, name, arguments, kind="tool_use"):
    return {"type": kind, "id": call_id, "name": name, "input": arguments}


def search(call_id, results):
    return [
        call(call_id, "web_search", {"query": "tide"}, "server_tool_use"),
        {"type": "web_search_tool_result", "tool_use_id": call_id, "content": results},
    ]


TIDE = {"at": "Åland ⛵"}
CUT = (
    "max_tokens",
    [
        text(
            "A keel\n\n"
            "[streamkeel: the upstream is at capacity; this reply is incomplete]"
        )
    ],
)
SOURCE = {"type": "web_search_result", "url": "https://a.test", "title": "Tides"}
# The tag is made from the upstream's address and model.
OPENAI = "streamkeel:1:openai-c3980254:"
RESPONSES = "streamkeel:1:responses-b75fd5dc:"
REPLIES = {
    "anthropic/error": CUT,
    "anthropic/max_tokens_in_call": ("max_tokens", []),
    "anthropic/parallel_calls": (
        "tool_use",
        [call("t1", "tide", TIDE), call("t2", "wind", {})],
    ),
    "anthropic/refusal": ("refusal", []),
    "anthropic/server_tool": (
        "end_turn",
        [*search("s1", []), text("At six.", citations=[{"url": "https://a.test"}])],
    ),
    "anthropic/thinking_text": (
        "stop_sequence",
        [
            thinking("Hm.", "c2ln"),
            {"type": "redacted_thinking", "data": "eA=="},
            text("龙骨 🌊"),
        ],
    ),
    "anthropic/unknown_block": (
        "pause_turn",
        [{"type": "chart", "scale": 2, "depth": 5}],
    ),
    "gemini/error_as_bare_json": CUT,
    "gemini/grounding": (
        "end_turn",
        [
            text("At six."),
            *search(
                "srvtoolu_skID", [{**SOURCE, "encrypted_content": "", "page_age": None}]
            ),
        ],
    ),
    "gemini/max_tokens": ("max_tokens", [text("A keel is")]),
    "gemini/parallel_calls": (
        "tool_use",
        [
            text("Checking."),
            thinking("", "streamkeel:1:gemini:call:c2ln"),
            call("toolu_skID_1_6331", "tide", TIDE),
            call("toolu_skID_2", "wind", {}),
        ],
    ),
    "gemini/prompt_blocked": ("refusal", []),
    "gemini/safety": ("refusal", [text("First,")]),
    "gemini/stop_on_every_chunk": ("end_turn", [text("龙骨很稳 🌊")]),
    "gemini/thinking_text": (
        "end_turn",
        [thinking("Hm.", "streamkeel:1:gemini:text:c2ln"), text("Keels add grip.")],
    ),
    "openai/error_after_length": CUT,
    "openai/max_tokens_without_done": ("max_tokens", [text("A keel is")]),
    "openai/no_finish_reason": ("end_turn", [text("Aye.")]),
    "openai/parallel_calls": (
        "tool_use",
        [
            call("toolu_skID_1_6331", "tide", TIDE),
            call("toolu_skID_2_6332", "wind", {}),
        ],
    ),
    "openai/reasoning_text": (
        "end_turn",
        [thinking("Hm.", OPENAI + '{"field":"reasoning_content"}'), text("龙骨 🌊")],
    ),
    "openai/refusal": ("refusal", [text("No.")]),
    "openai/signed_call_without_index": (
        "tool_use",
        [
            thinking(
                "Hm.",
                OPENAI
                + '{"field":"reasoning",'
                + '"details":[{"type":"reasoning.encrypted","data":"eA=="}]}',
            ),
            call("toolu_skID_1_6331", "wind", {}),
        ],
    ),
    "responses/failed": CUT,
    "responses/limit_in_call": ("max_tokens", []),
    "responses/only_at_the_end": ("end_turn", [text("Aye.")]),
    "responses/parallel_calls": (
        "tool_use",
        [
            call("toolu_skID_1_6331", "tide", TIDE),
            call("toolu_skID_2_6332", "wind", {}),
        ],
    ),
    "responses/reasoning_text": (
        "end_turn",
        [
            thinking(
                "Hm.",
                RESPONSES
                + '{"item":{"id":"rs_1","encrypted_content":"eA=="},"shown":"summary",'
                + '"message_id":"msg_1","phase":"final_answer"}',
            ),
            text("龙骨 🌊"),
        ],
    ),
    "responses/refusal": ("refusal", [text("No.")]),
    "responses/web_search": (
        "end_turn",
        [
            text("At six."),
            *search(
                "srvtoolu_skID", [{**SOURCE, "encrypted_content": "", "page_age": None}]
            ),
        ],
    ),
}
ERRORS = {"gemini/malformed_call": (502, "the model made a malformed tool call")}


def test_every_file_has_a_stated_result():
    assert sorted([*REPLIES, *ERRORS]) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_file_is_labelled_and_its_dialect_is_detected(name):
    replay = replay_of(name)
    assert replay.body.startswith(b": synthetic")
    assert detect_dialect(replay.body) == replay.dialect


@pytest.mark.parametrize("name", REPLIES)
async def test_streamed(name, autojump_clock):
    result = await replay_of(name).run()
    assert result.violations == []
    assert (result.seen.stop_reason, blocks_of(result)) == REPLIES[name]


@pytest.mark.parametrize("name", REPLIES)
async def test_not_streamed(name, autojump_clock):
    replay = replay_of(name)
    result = await replay.judge(replay.play(None, 0), stream=False)
    assert result.violations == []
    if REPLIES[name] is CUT:
        assert result.seen.status == 503
    else:
        assert (result.seen.stop_reason, blocks_of(result)) == REPLIES[name]


@pytest.mark.parametrize("name", ERRORS)
async def test_an_early_failure_is_an_http_error(name, autojump_clock):
    result = await replay_of(name).run()
    status, cause = ERRORS[name]
    assert (result.violations, result.seen.status) == ([], status)
    assert cause in result.seen.json["error"]["message"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("anthropic/thinking_text", [9, 20, 7]),
        ("gemini/thinking_text", [10, 20, 6]),
        ("openai/reasoning_text", [10, 20, 6]),
        ("responses/reasoning_text", [10, 20, 6]),
    ],
)
async def test_usage_sets_cached_tokens_apart_and_counts_thinking(
    name, counts, autojump_clock
):
    usage = (await replay_of(name).run()).seen.message["usage"]
    assert [
        usage["input_tokens"],
        usage["cache_read_input_tokens"],
        usage["output_tokens"],
    ] == counts


async def test_the_stop_sequence_is_named(autojump_clock):
    assert (await replay_of("anthropic/thinking_text").run()).seen.message[
        "stop_sequence"
    ] == "END"


async def test_unknown_events_and_fields_pass_through(autojump_clock):
    seen = (await replay_of("anthropic/unknown_block").run()).seen
    assert {"type": "weather"} in seen.events
    assert seen.message["mood"] == "calm"
