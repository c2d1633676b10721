"""The first inputs of the targets whose client speaks Anthropic's protocol."""

import json
from pathlib import Path

from streamkeel.core import marks
from streamkeel.core.failure import Cause
from streamkeel.lab.client import question
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.frames import Call, Think, error_frame, frames
from streamkeel.lab.model import words_of
from streamkeel.lab.rig import MODELS as DIALECTS

from . import oracles
from .exchanges import AGAIN, RESET

ROOT = Path(__file__).resolve().parents[2]


def json_lines(*documents: object) -> list[bytes]:
    return [json.dumps(document).encode() + b"\n" for document in documents]


def fixtures(dialect: DialectName) -> list[bytes]:
    return [
        file.read_bytes()
        for file in sorted((ROOT / "fixtures/streams" / dialect).glob("*.sse"))
    ]


def streams(dialect: DialectName) -> list[bytes]:
    words = words_of("A keel keeps a boat upright and on course.")
    whole = frames(dialect, [Think("Hm."), *words, Call("read", {"path": "a"})])
    bodies = [*fixtures(dialect), b"".join(whole)]
    cut = [body[: len(body) * 2 // 3] + RESET for body in bodies]
    return [
        *bodies,
        *cut,
        *(first + AGAIN + body for first, body in zip(cut, bodies, strict=True)),
    ]


def errors() -> list[bytes]:
    retry = {"@type": "RetryInfo", "retryDelay": "12.5s", "quotaId": "PerDay"}
    return [
        error_frame(dialect).partition(b"data: ")[2] for dialect in DIALECTS
    ] + json_lines(
        [{"error": {"code": 429, "message": "Retry in 1m2s", "details": [retry]}}],
        {
            "error": {
                "message": "Provider returned error",
                "metadata": {"raw": '{"error": "no"}'},
            }
        },
        {
            "error": {
                "message": "maximum context length is 8192 tokens, got 9000",
                "n_ctx": 8192,
            }
        },
        {
            "detail": [
                {"msg": "Extra inputs", "loc": ["body", "reasoning"], "input": "x"}
            ]
        },
    )


def messages_requests() -> list[bytes]:
    """Our replies to the fixtures as histories, and a request with every option."""
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
    }
    document = {
        "type": "document",
        "title": "T",
        "source": {"type": "content", "content": [image]},
    }
    found = {
        "type": "search_result",
        "source": "s",
        "title": "T",
        "content": [{"type": "text", "text": "x"}],
    }
    nudge = {
        "type": "text",
        "text": "Output token limit hit.",
        "cache_control": {"type": "ephemeral"},
    }
    asked, requests = question()["messages"], []
    for dialect in DIALECTS:
        for body in fixtures(dialect):
            blocks = oracles.reply_to(dialect, [body], len(body)).blocks
            calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
            results = [
                {"type": "tool_result", "tool_use_id": id, "content": [image]}
                for id in calls
            ]
            reply = {"role": "assistant", "content": blocks}
            requests.append(
                question(
                    messages=[
                        *asked,
                        reply,
                        {"role": "user", "content": results or [nudge]},
                    ]
                )
            )
    path = {
        "anyOf": [
            {"$ref": "#/$defs/a"},
            {"type": ["array", "null"], "prefixItems": [{"enum": [1]}]},
        ]
    }
    schema = {
        "type": "object",
        "properties": {"path": path},
        "$defs": {"a": {"pattern": r"\p{L}"}},
    }
    reference = {"type": "tool_reference", "tool_name": "read"}
    addition = {"type": "tool_addition", "tool": {**reference, "name": "read"}}
    everything = question(
        system=[{"type": "text", "text": "Be brief."}],
        messages=[
            {"role": "user", "content": [image, document, found]},
            {
                "role": "system",
                "content": [addition],
                "output_config": {"effort": "low"},
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": [reference]}
                ],
            },
        ],
        tools=[{"name": "read", "input_schema": schema, "defer_loading": True}],
        tool_choice={"type": "tool", "name": "read", "disable_parallel_tool_use": True},
        thinking={"type": "enabled", "budget_tokens": 2000},
        output_config={
            "effort": "high",
            "format": {"type": "json_schema", "schema": schema},
        },
        stop_sequences=["END"],
        temperature=0.5,
    )
    search = question(
        tools=[
            {
                "type": "web_search_20250305",
                "name": "web_search",
                "allowed_domains": ["a"],
            }
        ]
    )
    return json_lines(*requests, everything, search)


def signatures() -> list[bytes]:
    details = (
        '{"details": [{"type": "reasoning.encrypted", "data": "AAAA"}], '
        '"call_extras": [{"a": 1}]}'
    )
    origins = [oracles.target_for(dialect).origin for dialect in DIALECTS]
    replies = [
        oracles.reply_to(d, [body], len(body)) for d in DIALECTS for body in fixtures(d)
    ]
    texts = [
        block.get("signature") or block.get("id")
        for seen in replies
        for block in seen.blocks
    ]
    texts += [marks.sign(origin, details) for origin in origins] + [
        marks.OURS,
        marks.notice(Cause.RESET),
    ]
    return [text.encode() for text in texts if text]


def recordings() -> list[bytes]:
    return [(ROOT / "tests/observe/version-1.jsonl").read_bytes()]


def agy_output() -> list[bytes]:
    named = {"conversation_id": "c"}
    step = {
        **named,
        "step_index": 1,
        "state": "DONE",
        "step_type": "agent_response",
        "text_delta": "Hi",
    }
    result = {
        **named,
        "status": "ERROR",
        "response": "Hi",
        "error": "old",
        "finished_reason": "error",
    }
    turn = json_lines(
        {"event": "init", **named},
        {"event": "step_update", "step_update": step},
        {"event": "result", "result": result},
    )
    return [b"".join(turn), b"\xc2\x01\x07\x1a\x05\x0a\x03old"]
