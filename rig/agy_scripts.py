"""Conversations for the Antigravity CLI's stand-in to act out."""

import json
import sys
from contextlib import closing
from pathlib import Path

from . import agy_stand_in as stand_in

NAME = "c0ffee-1"
OLD_ERROR = "The stream was interrupted. Please continue the task you were working on."
ROW_TYPES = {
    "user_input": 14,
    "agent_response": 15,
    "error_message": 17,
    "checkpoint": 23,
    "system_message": 101,
    "subagent": 132,
    "tool": 132,
}
INIT = ["event", {"event": "init", "conversation_id": NAME}]
STREAM_ARGS = [
    "--input-format",
    "stream-json",
    "--output-format",
    "stream-json",
    "--conversation",
    NAME,
]
REPORT = ["stderr", 'AGY_ERROR: {"short_error":"UNAVAILABLE (code 503)"}']
START = 4  # the first index after `history`


def row(index, step_type, text="", status=3):
    return ["row", index, ROW_TYPES[step_type], status, text]


def update(index, step_type, text="", state="DONE", **more):
    fields = {
        "conversation_id": NAME,
        "step_index": index,
        "state": state,
        "step_type": step_type,
    }
    delta = {"text_delta": text} if text else {}
    return ["event", {"event": "step_update", "step_update": fields | delta | more}]


def step(index, step_type, text=""):
    """A finished step, saved and then streamed."""
    return [
        row(index, step_type, text),
        update(index, step_type, "" if step_type == "error_message" else text),
    ]


def result(response, error=OLD_ERROR, **more):
    """With `error=None`, a success."""
    fields = {
        "conversation_id": NAME,
        "status": "ERROR" if error else "SUCCESS",
        "response": response,
    }
    failure = {"error": error, "finished_reason": "error"} if error else {}
    return [
        "event",
        {
            "event": "result",
            "result": fields | failure | {"duration_seconds": 9.1} | more,
        },
    ]


def history(error=OLD_ERROR):
    return [
        row(0, "user_input", "first"),
        row(1, "agent_response", "Fine."),
        row(2, "user_input", "second"),
        row(3, "error_message", error),
    ]


def healthy_turn(start=START, text="Ready\n", error=OLD_ERROR):
    return [
        *step(start, "user_input"),
        *step(start + 1, "agent_response", text),
        result(text, error),
    ]


def prompt(actions):
    return (
        json.dumps(
            {"event": "user", "message": {"content": json.dumps(actions)}}
        ).encode()
        + b"\n"
    )


def database_path(home):
    return home / f".gemini/antigravity-cli/conversations/{NAME}.db"


def act_out(path, actions):
    """Performs the actions on the database at `path`, and returns what they print."""
    conversation = stand_in.Conversation(path)
    with closing(conversation.db):
        return b"".join(map(conversation.perform, actions))


def install(path, text=None):
    """Writes an executable: the stand-in, unless `text` is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        text or f"#!{sys.executable} -IS\n{Path(stand_in.__file__).read_text()}"
    )
    path.chmod(0o755)
    return path
