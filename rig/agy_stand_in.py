"""A stand-in for agy that writes a real SQLite database in WAL mode.

It shares no code with the launcher. Each prompt is a JSON list of actions, which it
performs in order. It reports signals on stderr.
"""

import json
import os
import select
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
PRAGMA user_version = 1;
CREATE TABLE steps (
    idx integer PRIMARY KEY, step_type integer, status integer,
    has_subtrajectory numeric, metadata blob, error_details blob, permissions blob,
    task_details blob, render_info blob, step_payload blob,
    step_format integer
);
"""


def varint(number):
    return (
        bytes([number])
        if number < 128
        else bytes([number % 128 + 128]) + varint(number // 128)
    )


def field(number, value):
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    return varint(number * 8 + 2) + varint(len(value)) + value


def payload(step_type, status, text):
    """As agy lays it out: metadata in 5, and an error's text in 24, 3, 2."""
    metadata = field(1, field(1, 1_790_000_000)) + field(12, b"an-execution-id")
    if step_type == 17:
        details = field(2, text.encode()) + field(6, b"an-error-id")
        body = field(24, field(3, details))
    else:
        body = field(20, field(1, text.encode()))
    return field(1, step_type) + field(4, status) + field(5, metadata) + body


class Conversation:
    def __init__(self, path):
        is_new = not path.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(path, isolation_level=None)
        if is_new:
            self.db.executescript(SCHEMA)

    def perform(self, action):
        """Returns what the action prints."""
        match action:
            case ["event", event]:
                return (
                    json.dumps(
                        event, separators=(",", ":"), ensure_ascii=False
                    ).encode()
                    + b"\n"
                )
            case ["print", text]:
                return text.encode("latin-1")
            case ["row", idx, step_type, status, text]:
                self.db.execute(
                    "REPLACE INTO steps (idx, step_type, status, step_payload) "
                    "VALUES (?, ?, ?, ?)",
                    (idx, step_type, status, payload(step_type, status, text)),
                )
            case ["sql", script]:
                self.db.executescript(script)
            case ["await_file", path]:
                while not os.path.exists(path):
                    time.sleep(0.01)
            case ["stderr", text]:
                report(text)
            case ["start_tool"]:
                tool = subprocess.Popen(
                    [sys.executable, "-c", "import time; time.sleep(120)"]
                )
                report(f"tool {tool.pid}")
            case ["ignore_signals"]:
                handle_signals(lambda number, _: report(signal.Signals(number).name))
            case ["exit", code]:
                sys.exit(code)
            case ["die", number]:
                os.kill(os.getpid(), number)
            case _:
                raise ValueError(action)
        return b""


def report(text):
    os.write(2, f"{text}\n".encode())


def handle_signals(handler):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, handler)


def prompt_lines():
    """Polls, as Python puts off a signal that lands just before a blocking read."""
    rest = b""
    while True:
        if select.select([0], [], [], 0.05)[0]:
            if not (chunk := os.read(0, 2**16)):
                return
            *lines, rest = (rest + chunk).split(b"\n")
            yield from lines


def main(args):
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    name = args[args.index("--conversation") + 1]
    conversation = Conversation(
        Path.home() / f".gemini/antigravity-cli/conversations/{name}.db"
    )

    def perform(action):
        output = conversation.perform(action)
        while output:
            output = output[os.write(1, output) :]

    def interrupted(number, _):
        report(signal.Signals(number).name)
        result = {
            "conversation_id": name,
            "status": "ERROR",
            "response": "",
            "error": "interrupted",
        }
        perform(["event", {"event": "result", "result": result}])
        os._exit(1)

    handle_signals(interrupted)
    perform(
        [
            "event",
            {"event": "init", "conversation_id": name, "init": {"pid": os.getpid()}},
        ]
    )
    for line in prompt_lines():
        for action in json.loads(json.loads(line)["message"]["content"]):
            perform(action)


if __name__ == "__main__":
    main(sys.argv[1:])
