"""The Chat Completions checker catches each kind of broken reply."""

import json

import pytest

from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.client import Seen

HEADING = {"id": "a", "object": "chat.completion.chunk", "created": 1, "model": "m"}
PROBLEM = {"error": {"message": "No.", "type": "server_error", "code": 1, "param": 1}}
NOTICE = "\n\n[streamkeel: it broke; this reply is incomplete]"


def frame(payload):
    return b"data: %b\n\n" % json.dumps(payload).encode()


def chunk(reason=None, heading=HEADING, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return frame({**heading, "choices": [choice]})


def call(index=0, call_id="c", arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    made = {"index": index, "id": call_id, "type": "function", "function": function}
    return chunk(tool_calls=[made])


def usage(total):
    counts = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": total}
    return frame({**HEADING, "choices": [], "usage": counts})


def judged(*frames, status=200, headers=None, every=0, complete=True, closed=True):
    headers = headers or {"content-type": "text/event-stream"}
    chunks = [(place * every, data) for place, data in enumerate(frames)]
    seen = Seen(status, headers, 0, chunks, complete, closed)
    return " / ".join(CHAT_CALLER.violations(seen))


ROLE, TEXT, CUT = chunk(role="assistant"), chunk(content="a"), chunk(content=NOTICE)
STOP, CALLED, DONE = chunk("stop"), chunk("tool_calls"), b"data: [DONE]\n\n"
KEEPALIVE, ERROR = b": keepalive\n\n", frame(PROBLEM)


@pytest.mark.parametrize(
    "frames",
    [
        (ROLE, KEEPALIVE, TEXT, STOP, usage(3), DONE),
        (ROLE, TEXT, CUT, ERROR),
        (ROLE, call(), call(1, "d"), CUT, CALLED, DONE),
    ],
)
def test_a_legal_stream_passes(frames):
    assert judged(*frames, every=3) == ""


@pytest.mark.parametrize(
    ("frames", "complaint"),
    [
        ((ROLE, TEXT, STOP, DONE[:-1]), "whole frame"),
        ((ROLE, TEXT, STOP), "OpenAI's shape"),
        ((ROLE, TEXT, STOP, DONE, KEEPALIVE), "no chunk"),
        ((ROLE, b"data: {\n\n", STOP, DONE), "no chunk"),
        ((ROLE, TEXT, DONE), "no finish reason"),
        ((TEXT, STOP, DONE), "role"),
        ((ROLE, ROLE, STOP, DONE), "role"),
        ((ROLE, chunk("stop", {**HEADING, "id": "b"}), DONE), "differ"),
        ((ROLE, STOP, TEXT, DONE), "follows the finish"),
        ((ROLE, usage(3), STOP, DONE), "lack a choice"),
        ((ROLE, TEXT, STOP, usage(4), DONE), "add up"),
        ((ROLE, TEXT, chunk("end_turn"), DONE), "not OpenAI's"),
        ((ROLE, TEXT, CUT, STOP, DONE), "must end in an error"),
        ((ROLE, TEXT, ERROR), "follow a notice"),
        ((ROLE, call(), CUT, ERROR), "no call"),
        ((ROLE, call(), call(), CALLED, DONE), "come once"),
        ((ROLE, call(), call(1), CALLED, DONE), "share an id"),
        ((ROLE, call(arguments='{"a'), CALLED, DONE), "not whole"),
        ((ROLE, TEXT, CALLED, DONE), "promises a call"),
        ((ROLE, call(), STOP, DONE), "ends with stop"),
    ],
)
def test_a_broken_stream_is_caught(frames, complaint):
    assert complaint in judged(*frames)


def test_silence_and_a_bad_end_are_caught():
    whole = ROLE, TEXT, STOP, DONE

    assert "silent" in judged(*whole, every=4)
    assert "did not end" in judged(*whole, complete=False)
    assert "not closed" in judged(*whole, closed=False)


def test_an_error_response_needs_its_shape_and_one_hint():
    def error(payload, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return judged(json.dumps(payload).encode(), status=502, headers=named)

    assert error(PROBLEM, retry_after="1") == ""
    assert "shape" in error({"error": "No."}, retry_after="1")
    assert "either" in error(PROBLEM, retry_after="1", x_should_retry="false")
    assert "1 to 60" in error(PROBLEM, retry_after="600")


def test_a_document_must_be_finished():
    def document(text, **fields):
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        counts = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
        whole = {**HEADING, "choices": [choice], "usage": counts, **fields}
        return judged(json.dumps(whole).encode(), headers={"content-type": "json"})

    assert document("a", object="chat.completion") == ""
    assert "unfinished" in document(NOTICE, object="chat.completion")
    assert "not a chat completion" in document("a")
