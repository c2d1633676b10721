"""Gemini's and OpenAI's streams, in the shapes that providers really send."""

import pytest
from dialects.talk import SEARCH, delta, next_turn, parts, stream, talk, text, tool
from plays import DIALECTS, NO_RECOVERY, says

from streamkeel.lab.faults import paced
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.upstream import Play

DONE = "[DONE]"


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_reply_names_the_model_that_was_asked_for(dialect, streaming):
    asked = talk(dialect, to="model-x", model="fast", stream=streaming)
    assert asked.seen.message["model"] == "fast"
    assert "model-x" in asked.requests[0].path or asked.sent["model"] == "model-x"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_leading_byte_order_mark_is_ignored(dialect):
    play = Play([b"\xef", 1, b"\xbb\xbf", *frames(dialect, ["Hi."])])
    assert talk(dialect, play).seen.blocks == [text("Hi.")]


def test_output_is_estimated_where_no_count_comes():
    play = stream(delta("tool_calls", tool_calls=[piece(0, "x", "f", '{"a":"bcde"}')]))
    assert talk("openai", play).seen.message["usage"]["output_tokens"] == 3


def test_a_trailing_signature_leaves_the_text_last():
    play = stream(
        parts({"text": "Hi."}),
        parts({"text": "", "thoughtSignature": "c2ln"}, finish="STOP"),
    )
    assert talk("gemini", play).seen.blocks == [text("Hi.")]


@pytest.mark.parametrize(
    "reason", ["MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "OTHER", "NOVEL"]
)
def test_a_failed_gemini_finish_is_retried(reason):
    failed = stream(parts(finish=reason))
    assert talk("gemini", failed, says(Call("read", {}))).calls == [("read", {})]
    assert reason in talk("gemini", failed).error


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_clean_close_in_mid_sentence_is_a_failure(dialect):
    unended = frames(dialect, ["It was a"])[: -1 if dialect == "gemini" else -3]
    seen = talk(dialect, Play(unended), more=NO_RECOVERY).seen
    assert seen.stop_reason == "max_tokens"
    assert seen.text.startswith(
        "It was a\n\n[streamkeel: the upstream stream ended early"
    )


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_slow_call_gets_keepalives(dialect):
    steps = frames(dialect, ["Writing.", Call("write", {"text": "x" * 100_000})])
    slow = talk(dialect, Play(paced(steps, 60)))
    assert slow.calls == [("write", {"text": "x" * 100_000})]
    assert slow.seen.body.count(b": keepalive") >= 50


def test_counts_that_come_last_are_reported():
    counts = {"promptTokenCount": 90, "cachedContentTokenCount": 70}
    counts |= {"candidatesTokenCount": 2, "thoughtsTokenCount": 3}
    gemini = stream(parts({"text": "Hi"}), parts(finish="STOP", usage=counts))
    counts = {
        "prompt_tokens": 90,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 70},
    }
    openai = stream(
        delta(content="Hi"), delta("stop"), {"choices": [], "usage": counts}, DONE
    )
    for dialect, play in (("gemini", gemini), ("openai", openai)):
        usage = talk(dialect, play).seen.events[-2]["usage"]
        assert usage["input_tokens"] == 20
        assert usage["cache_read_input_tokens"] == 70
        assert usage["output_tokens"] == 5


@pytest.mark.parametrize("token_comes_early", [False, True])
def test_a_continuation_repeats_the_request_with_its_token(token_comes_early):
    token, counts = (
        {"continuationToken": "dG9r"},
        {"promptTokenCount": 10, "candidatesTokenCount": 65_536},
    )
    first = stream(
        parts({"text": "One, "}, **token if token_comes_early else {}),
        parts(
            finish="CONTINUATION", usage=counts, **{} if token_comes_early else token
        ),
    )
    second = stream(
        parts({"text": "two."}, finish="STOP", usage={**counts, "promptTokenCount": 99})
    )
    long = talk("gemini", first, second, to="gemini-4-neon", max_tokens=200_000)
    assert (long.seen.blocks, long.seen.stop_reason) == (
        [text("One, two.")],
        "end_turn",
    )
    assert long.sent == {**long.requests[0].body, **token}
    assert long.sent["generationConfig"]["maxOutputTokens"] == 200_000
    usage = long.seen.message["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (10, 131_072)

    endless = talk("gemini", first, to="gemini-4-neon", max_tokens=128_000)
    assert (len(endless.requests), endless.seen.stop_reason) == (2, "max_tokens")


@pytest.mark.parametrize(
    "chunk",
    [
        {"promptFeedback": {"blockReason": "JAILBREAK"}},
        parts({"text": "So"}, finish="RECITATION"),
    ],
)
def test_a_safety_block_is_a_refusal(chunk):
    blocked = talk("gemini", stream(chunk))
    assert (blocked.seen.stop_reason, len(blocked.requests)) == ("refusal", 1)


@pytest.mark.parametrize(
    ("reasons", "wanted"),
    [
        (
            "stop STOP eos eos_token end end_turn stop_sequence COMPLETE normal",
            "end_turn",
        ),
        ("length MAX_TOKENS model_length model_context_window_exceeded", "max_tokens"),
        ("content_filter sensitive SAFETY guardrail_intervened", "refusal"),
        (
            "error abort network_error insufficient_system_resource "
            "incomplete tool_calls novel",
            None,
        ),
    ],
)
def test_openai_finish_reasons(reasons, wanted):
    for reason in reasons.split():
        seen = talk(
            "openai", stream(delta(content="Hi"), delta(reason), DONE), more=NO_RECOVERY
        ).seen
        assert (seen.stop_reason, seen.text == "Hi") == (
            wanted or "max_tokens",
            bool(wanted),
        ), reason


def test_a_closing_stop_does_not_hide_the_length_limit():
    play = stream(delta("length", content="Hi"), delta("stop"), DONE)
    assert talk("openai", play).seen.stop_reason == "max_tokens"


def piece(index, id, name, arguments):
    return {
        "index": index,
        "id": id,
        "function": {"name": name, "arguments": arguments},
    }


A, B = ("f", {"a": 1}), ("f", {"b": 2})
FRAGMENTS = {
    "whole": ([(0, "x", "f", '{"a":1}')], [A]),
    "an object": ([(1, "x", "f", {"a": 1})], [A]),
    "no arguments": ([(0, "x", "f", None), (1, "y", "f", "null")], [("f", {})] * 2),
    "all numbered 0": ([(0, "x", "f", '{"a":1}'), (0, "y", "f", '{"b":2}')], [A, B]),
    "no ids or numbers": (
        [(None, None, "f", '{"a":1}'), (None, None, "f", '{"b":2}')],
        [A, B],
    ),
    "one id for both": ([(0, "x", "f", '{"a":1}'), (1, "x", "f", '{"b":2}')], [A, B]),
    "interleaved": (
        [(0, "x", "f", '{"a"'), (1, "y", "f", '{"b":2}'), (0, "", "", ":1}")],
        [A, B],
    ),
    "by id alone": (
        [(None, "x", "f", '{"a"'), (None, "y", "f", '{"b":2}'), (None, "x", "", ":1}")],
        [A, B],
    ),
    "name repeated": ([(0, "x", "f", '{"a"'), (0, "x", "f", ":1}")], [A]),
    "id changes": ([(0, "x", "f", '{"a"'), (0, "y", "f", ":1}")], [A]),
    "number changes": ([(0, "x", "f", '{"a"'), (1, None, None, ":1}")], [A]),
    "name comes late": ([(0, "x", "", '{"a":1}'), (0, None, "f", "")], [A]),
    "stand-in first": (
        [(0, "x", "f", "{}"), (0, None, None, '{"a"'), (0, None, None, ":1}")],
        [A],
    ),
}


@pytest.mark.parametrize("shape", FRAGMENTS)
def test_tool_fragments(shape):
    pieces, wanted = FRAGMENTS[shape]
    reply = talk(
        "openai",
        stream(*(delta(tool_calls=[piece(*p)]) for p in pieces), delta("stop")),
    )
    assert (reply.calls, reply.seen.stop_reason) == (wanted, "tool_use")
    assert len(talk("openai", messages=next_turn(reply)).sent["messages"]) == 2 + len(
        wanted
    )


def test_a_call_cut_by_the_limit_is_not_delivered():
    cut = talk(
        "openai",
        stream(
            delta(content="So", tool_calls=[piece(0, "x", "f", '{"a')]), delta("length")
        ),
    )
    assert (cut.kinds, cut.seen.stop_reason) == (["text"], "max_tokens")


REDIRECT = "https://vertexaisearch.cloud.google.com/grounding-api-redirect/"
TITLES = ["docs.python.org", "notpython.org", "google.com"]
GROUNDING = {
    "webSearchQueries": ["keels"],
    "groundingChunks": [
        {"web": {"uri": f"{REDIRECT}{n}", "title": title}}
        for n, title in enumerate(TITLES)
    ],
}
GROUNDED = stream(parts({"text": "Keels."}, finish="STOP", groundingMetadata=GROUNDING))


def test_web_search_is_google_search():
    found = talk(
        "gemini",
        GROUNDED,
        tools=[SEARCH],
        tool_choice={"type": "tool", "name": "web_search"},
    )
    assert found.sent["tools"] == [{"googleSearch": {}}]
    assert found.kinds == ["text", "server_tool_use", "web_search_tool_result"]
    _, search, results = found.seen.blocks
    assert (search["input"], results["tool_use_id"]) == (
        {"query": "keels"},
        search["id"],
    )
    assert [source["title"] for source in results["content"]] == TITLES
    assert found.seen.message["usage"]["server_tool_use"]["web_search_requests"] == 1
    for dialect in DIALECTS:
        data = talk(dialect, messages=next_turn(found)).requests[0].data
        assert b"docs.python.org" in data
        assert b'"encrypted_content"' not in data


@pytest.mark.parametrize(
    ("limit", "terms", "kept"),
    [
        (
            {"allowed_domains": ["python.org", "b.org"]},
            "`site:python.org OR site:b.org`",
            TITLES[:1],
        ),
        ({"blocked_domains": ["google.com"]}, "`-site:google.com`", TITLES[:2]),
        ({"blocked_domains": ["b.org"]}, "`-site:b.org`", TITLES),
    ],
)
def test_search_domains_are_asked_for_and_checked(limit, terms, kept):
    found = talk("gemini", GROUNDED, tools=[{**SEARCH, **limit}])
    assert terms in found.sent["systemInstruction"]["parts"][0]["text"]
    assert [source["title"] for source in found.seen.blocks[-1]["content"]] == kept
    assert ("the domain filter rules out" in found.seen.text) == (kept != TITLES)


def test_search_where_there_is_none():
    assert "no web search" in talk("openai", tools=[SEARCH]).error
    talked = talk("gemini", to="gemini-2.5-pro", tools=[SEARCH, tool()])
    assert "search and other tools" in talked.error
    assert talk("gemini", tools=[SEARCH, tool()]).sent["toolConfig"][
        "includeServerSideToolInvocations"
    ]
