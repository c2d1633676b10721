"""Each target: its oracle, its first inputs, and the files that lend it words."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from streamkeel.core import marks
from streamkeel.core.failure import Cause
from streamkeel.lab.client import question
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.frames import Call, Think, error_frame, frames
from streamkeel.lab.model import words_of
from streamkeel.lab.rig import MODELS as DIALECTS

from . import oracles

ROOT = Path(__file__).resolve().parents[2]


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    sources: str  # globs in the package


def _lines(*documents: object) -> list[bytes]:
    return [json.dumps(document).encode() + b"\n" for document in documents]


def _fixtures(dialect: DialectName) -> list[bytes]:
    return [
        file.read_bytes()
        for file in sorted((ROOT / "fixtures/streams" / dialect).glob("*.sse"))
    ]


def _streams(dialect: DialectName) -> list[bytes]:
    words = words_of("A keel keeps a boat upright and on course.")
    whole = frames(dialect, [Think("Hm."), *words, Call("read", {"path": "a"})])
    bodies = [*_fixtures(dialect), b"".join(whole)]
    cut = [body[: len(body) * 2 // 3] + oracles.RESET for body in bodies]
    return [
        *bodies,
        *cut,
        *(
            first + oracles.AGAIN + body
            for first, body in zip(cut, bodies, strict=True)
        ),
    ]


def _errors() -> list[bytes]:
    retry = {"@type": "RetryInfo", "retryDelay": "12.5s", "quotaId": "PerDay"}
    return [
        error_frame(dialect).partition(b"data: ")[2] for dialect in DIALECTS
    ] + _lines(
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


def _requests() -> list[bytes]:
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
        for body in _fixtures(dialect):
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
    return _lines(*requests, everything, search)


def _signatures() -> list[bytes]:
    details = (
        '{"details": [{"type": "reasoning.encrypted", "data": "AAAA"}], '
        '"call_extras": [{"a": 1}]}'
    )
    origins = [oracles.target_for(dialect).origin for dialect in DIALECTS]
    replies = [
        oracles.reply_to(d, [body], len(body))
        for d in DIALECTS
        for body in _fixtures(d)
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


def _recordings() -> list[bytes]:
    return [(ROOT / "tests/observe/version-1.jsonl").read_bytes()]


def _agy_output() -> list[bytes]:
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
    turn = _lines(
        {"event": "init", **named},
        {"event": "step_update", "step_update": step},
        {"event": "result", "result": result},
    )
    return [b"".join(turn), b"\xc2\x01\x07\x1a\x05\x0a\x03old"]


TARGETS = {
    **{
        dialect: Target(
            partial(oracles.stream, dialect),
            partial(_streams, dialect),
            f"protocols/{dialect}/*.py core/reply.py",
        )
        for dialect in DIALECTS
    },
    "errors": Target(oracles.error, _errors, "protocols/errors/*.py"),
    "requests": Target(
        oracles.request,
        _requests,
        "protocols/anthropic/*.py protocols/translation/*.py core/repair.py",
    ),
    "signatures": Target(
        oracles.signatures, _signatures, "core/marks.py protocols/openai/messages.py"
    ),
    "recordings": Target(
        oracles.recordings,
        _recordings,
        "observe/recording.py config/settings.py core/target.py",
    ),
    "agy": Target(oracles.agy, _agy_output, "agy/events.py agy/turn.py"),
}
