"""The checker of Gemini's contract rejects a broken example of each rule."""

import json

import pytest

from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.client import Seen

USAGE = {"promptTokenCount": 1, "candidatesTokenCount": 2, "totalTokenCount": 3}
NO_JSON = b"data: streamkeel\r\n\r\n"


def frame(part, role="model", usage=USAGE, **beside):
    candidate = {"content": {"role": role, "parts": [part]}, **beside}
    response = {"candidates": [candidate], "usageMetadata": usage}
    return b"data: %b\r\n\r\n" % json.dumps(response, ensure_ascii=False).encode()


def error(code):
    return json.dumps(
        {"error": {"code": code, "message": "No.", "status": "X"}}
    ).encode()


def cut(code=424):
    return b"data: %b\r\n\r\n" % error(code)


def stream(*chunks, every=1, **fields):
    timed = [(at * every, chunk) for at, chunk in enumerate(chunks)]
    usual = {"status": 200, "headers": {"content-type": "text/event-stream"}}
    return Seen(chunks=timed, **usual | {"complete": True, "closed": True} | fields)


TEXT, STOP = frame({"text": "Yes."}), frame({"text": ""}, finishReason="STOP")
CALL = frame({"functionCall": {"name": "f", "args": {}, "id": "1"}})
NOTICE = frame({"text": "[streamkeel: cut; this reply is incomplete]"})


@pytest.mark.parametrize(
    "seen",
    [
        stream(b"\r\n\r\n", TEXT, b"\r\n\r\n", STOP),
        stream(TEXT, NOTICE, cut(), NO_JSON),
        stream(CALL, NOTICE, STOP),
        stream(error(503), status=503, headers={}),
    ],
)
def test_a_legal_response_passes(seen):
    assert GEMINI_CALLER.violations(seen) == []


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        (stream(TEXT, b": keepalive\n\n", STOP), "no data frame"),
        (stream(frame({"text": "a\u2028b"}), STOP), "no data frame"),
        (stream(TEXT, NOTICE, error(424)), "no data frame"),
        (stream(TEXT, NO_JSON, STOP), "not JSON"),
        (stream(TEXT), "no finish reason"),
        (stream(STOP, TEXT, STOP), "follows the finish"),
        (stream(TEXT, STOP, complete=False), "aborted"),
        (stream(TEXT, STOP, every=5), "silent"),
        (stream(TEXT, STOP, head_time=70), "head came too late"),
        (stream(frame({"text": "a"}, role="user"), STOP), "role"),
        (stream(frame({"text": "a", "thoughtSignature": "a:1:b"}), STOP), "base64"),
        (
            stream(frame({"functionCall": {"name": "f", "args": "{"}}), STOP),
            "not whole",
        ),
        (stream(CALL, CALL, STOP), "share an id"),
        (
            stream(frame({}, usage={"totalTokenCount": 1}, finishReason="STOP")),
            "add up",
        ),
        (stream(TEXT, NOTICE, STOP), "take for success"),
        (stream(TEXT, cut(), NO_JSON), "no notice"),
        (stream(NOTICE, cut()), "skips error frames"),
        (stream(NOTICE, cut(503), NO_JSON), "asks again"),
        (stream(CALL, NOTICE, cut(), NO_JSON), "never run"),
        (stream(error(400), status=401, headers={}), "Google's shape"),
        (stream(b"{}", status=400, headers={}), "field is missing"),
        (
            stream(error(502), status=502, headers={"x-should-retry": "false"}),
            "lasting",
        ),
    ],
)
def test_a_broken_response_is_caught(seen, words):
    [violation] = GEMINI_CALLER.violations(seen)
    assert words in violation
