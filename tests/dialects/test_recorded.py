"""Providers' recorded streams.

What each should give is read from it here, with `json` or the provider's SDK.
"""

import json
from itertools import pairwise

import pytest
from dialects.talk import SEARCH, next_turn, talk
from openai.types.responses import Response
from plays import DIALECTS, NO_RECOVERY

from streamkeel.lab.upstream import Play

FAILING = {
    "gemini/error_mid_stream_bare_json": "reported an error",
    "openai/groq_error_mid_stream": "malformed tool call",
    "responses/failed": "quota is used up",
    "openai/openrouter_error_after_length": "rejected the request",
}
IN_PIECES = "gemini/parallel_calls_3_partial_args"  # see test_streamed_calls.py
STOP_REASONS = {
    "STOP": "end_turn",
    "MAX_TOKENS": "max_tokens",
    "SAFETY": "refusal",
    "length": "max_tokens",
}


def payloads(data):
    lines = (
        line[5:].strip() for line in data.split(b"\n") if line.startswith(b"data:")
    )
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def read_gemini(chunks):
    candidates = [
        candidate for chunk in chunks for candidate in chunk.get("candidates", ())
    ]
    pieces = [
        part
        for candidate in candidates
        for part in candidate.get("content", {}).get("parts", ())
    ]
    calls = [
        (p["functionCall"]["name"], p["functionCall"]["args"])
        for p in pieces
        if "functionCall" in p
    ]
    reason = (
        candidates[-1]["finishReason"]
        if candidates
        else chunks[0]["promptFeedback"]["blockReason"]
    )
    usage = None
    if counts := chunks[-1].get("usageMetadata"):
        prompt, cached = (
            counts["promptTokenCount"],
            counts.get("cachedContentTokenCount", 0),
        )
        output = (
            counts["totalTokenCount"]
            - prompt
            - counts.get("toolUsePromptTokenCount", 0)
        )
        usage = (prompt - cached, cached, output)
    return {
        "text": "".join(
            part.get("text", "") for part in pieces if not part.get("thought")
        ),
        "thinking": "".join(part["text"] for part in pieces if part.get("thought")),
        "calls": calls,
        "stop": "tool_use" if calls else STOP_REASONS[reason],
        "usage": usage,
        # The signature of a trailing empty part is optional, and is let go.
        "replayed": [
            p["thoughtSignature"]
            for p in pieces
            if "thoughtSignature" in p and p.get("text") != ""
        ],
    }


def read_openai(chunks):
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    deltas = [choice["delta"] for choice in choices]
    calls = []
    for function in (
        fragment["function"] for d in deltas for fragment in d.get("tool_calls") or ()
    ):
        calls += [[function["name"], ""]] if function.get("name") else []
        calls[-1][1] += function.get("arguments") or ""
    [*_, counts] = (chunk["usage"] for chunk in chunks if chunk.get("usage"))
    prompt, cached = (
        counts["prompt_tokens"],
        counts.get("prompt_tokens_details", {}).get("cached_tokens", 0),
    )
    thinking = "".join(
        d.get("reasoning_content") or d.get("reasoning") or "" for d in deltas
    )
    details = [detail for d in deltas for detail in d.get("reasoning_details") or ()]
    reason = next((c["finish_reason"] for c in choices if c.get("finish_reason")), None)
    return {
        "text": "".join(d.get("content") or "" for d in deltas),
        "thinking": thinking,
        "calls": [(name, json.loads(arguments)) for name, arguments in calls],
        "stop": "tool_use" if calls else STOP_REASONS.get(reason, "end_turn"),
        "usage": (prompt - cached, cached, counts["total_tokens"] - prompt),
        "replayed": [
            part
            for part in (thinking, *(detail.get("signature") for detail in details))
            if part
        ],
    }


def read_anthropic(events):
    def joined(field, index=None):
        return "".join(
            e["delta"].get(field, "")
            for e in events
            if "delta" in e and index in (None, e.get("index"))
        )

    blocks = [event["content_block"] for event in events if "content_block" in event]
    closed = [
        event["index"] for event in events if event["type"] == "content_block_stop"
    ]
    [ending] = (event for event in events if event["type"] == "message_delta")
    counts = {**events[0]["message"]["usage"], **ending["usage"]}
    return {
        "text": joined("text"),
        "thinking": joined("thinking"),
        "calls": [
            (blocks[index]["name"], json.loads(joined("partial_json", index) or "{}"))
            for index in closed
            if blocks[index]["type"] == "tool_use"
        ],
        "stop": ending["delta"]["stop_reason"],
        "usage": (
            counts["input_tokens"],
            counts.get("cache_read_input_tokens", 0),
            counts["output_tokens"],
        ),
        "replayed": [
            part
            for part in (joined("signature"), *(b.get("data") for b in blocks))
            if part
        ],
    }


def read_responses(events):
    """By the SDK's own model of the response, which the last event holds."""
    response = Response.construct(**events[-1]["response"])
    items = {kind: [] for kind in ("message", "reasoning", "function_call")}
    for item in response.output:
        items.setdefault(item.type, []).append(item)
    parts = [part for message in items["message"] for part in message.content]
    refusal = "".join(part.refusal for part in parts if part.type == "refusal")
    thoughts = [
        part.text
        for item in items["reasoning"]
        for part in item.summary or item.content or ()
    ]
    calls = [
        (call.name, json.loads(call.arguments))
        for call in items["function_call"]
        if call.status == "completed"
    ]
    stop = "tool_use" if calls else "refusal" if refusal else "end_turn"
    usage = response.usage
    cached = usage.input_tokens_details.cached_tokens
    # The last event has the reasoning encrypted anew. What led to a search is let go.
    done = [e["item"] for e in events if e["type"] == "response.output_item.done"]
    replayed = [
        item.get("encrypted_content") or item["content"][0]["text"]
        for item, after in pairwise(done)
        if item["type"] == "reasoning" and after["type"] != "web_search_call"
    ]
    return {
        "text": response.output_text + refusal,
        "thinking": "\n\n".join(thoughts),
        "calls": calls,
        "stop": "max_tokens" if response.status == "incomplete" else stop,
        "usage": (usage.input_tokens - cached, cached, usage.output_tokens),
        "replayed": replayed,
    }


READERS = {
    "gemini": read_gemini,
    "openai": read_openai,
    "anthropic": read_anthropic,
    "responses": read_responses,
}


def healthy(folder, dialect):
    files = [
        file
        for file in sorted(folder.glob(f"{dialect}/*.sse"))
        if f"{dialect}/{file.stem}" not in (*FAILING, IN_PIECES)
    ]
    assert len(files) >= 10
    return [
        (file.name, data := file.read_bytes(), READERS[dialect](payloads(data)))
        for file in files
    ]


@pytest.mark.parametrize(
    ("streaming", "size"), [(True, 10**6), (True, 97), (False, 10**6)]
)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_healthy_recording_comes_out_whole(
    recorded_streams, dialect, streaming, size
):
    for name, data, wanted in healthy(recorded_streams, dialect):
        steps = [
            step
            for at in range(0, len(data), size)
            for step in (data[at : at + size], 0.001)
        ]
        got = talk(dialect, Play(steps), stream=streaming)
        seen, usage = got.seen, got.seen.message["usage"]
        thinking = "".join(block.get("thinking", "") for block in seen.blocks)
        assert (seen.text, thinking, got.calls) == (
            wanted["text"],
            wanted["thinking"],
            wanted["calls"],
        ), name
        assert (seen.stop_reason, len(got.requests)) == (wanted["stop"], 1), name
        counts = (
            usage["input_tokens"],
            usage.get("cache_read_input_tokens", 0),
            usage["output_tokens"],
        )
        assert wanted["usage"] in (None, counts), name


@pytest.mark.parametrize("second", DIALECTS)
@pytest.mark.parametrize("first", DIALECTS)
def test_signatures_and_reasoning_return_to_their_provider_only(
    recorded_streams, first, second
):
    signed = [
        entry for entry in healthy(recorded_streams, first) if entry[2]["replayed"]
    ]
    assert len(signed) >= 3
    for name, data, wanted in signed:
        history = next_turn(talk(first, Play([data])))
        # Some recordings have stand-ins for signatures, which are not base64.
        after = talk(
            second, messages=history, check=first != second or b"REDACTED" not in data
        )
        for part in wanted["replayed"]:
            found = (
                json.dumps(part, ensure_ascii=False).encode() in after.requests[0].data
            )
            assert found == (first == second), name


@pytest.mark.parametrize("name", FAILING)
def test_a_failing_recording_is_not_passed_off_as_whole(recorded_streams, name):
    data = (recorded_streams / f"{name}.sse").read_bytes()
    seen = talk(name.partition("/")[0], Play([data]), more=NO_RECOVERY).seen
    if name == "responses/failed":  # before any content
        assert (seen.status, FAILING[name] in seen.body.decode()) == (429, True)
    else:
        assert seen.text.endswith(f"{FAILING[name]}; this reply is incomplete]")


def test_search_recordings_keep_their_sources(recorded_streams):
    data = (recorded_streams / "gemini/grounding.sse").read_bytes()
    sources = payloads(data)[-1]["candidates"][0]["groundingMetadata"][
        "groundingChunks"
    ]
    results = talk("gemini", Play([data]), tools=[SEARCH]).seen.blocks[-1]["content"]
    assert [entry["url"] for entry in results] == [
        source["web"]["uri"] for source in sources
    ]

    data = (recorded_streams / "anthropic/web_search.sse").read_bytes()
    citations = [
        e["delta"]["citation"]
        for e in payloads(data)
        if "citation" in e.get("delta", ())
    ]
    blocks = talk("anthropic", Play([data]), tools=[SEARCH]).seen.blocks
    cited = [citation for block in blocks for citation in block.get("citations") or ()]
    assert cited == citations
    assert citations != []
