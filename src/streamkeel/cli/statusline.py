"""`streamkeel statusline`: the real model, the spend, and any recovery under way.

Claude Code runs it after every message, so it imports little. Whatever goes wrong, it
prints one line within its time and exits with 0.
"""

import json
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, urlencode, urlsplit

SECONDS = 2
_MOST_BYTES = 2**20
_LONGEST_PART = 120
_KEY_HEADER = "x-streamkeel-key"
_HELP = """\
usage: streamkeel statusline

Prints the real model, the conversation's spend, and any recovery under way. It reads
Claude Code's JSON on stdin. To use it, put this in ~/.claude/settings.json:

  "statusLine": {
    "type": "command", "command": "streamkeel statusline", "refreshInterval": 2
  }
"""


class _Line:
    """Holds the best line so far, for whenever the time is up."""

    def __init__(self) -> None:
        self.parts = ["streamkeel: no status JSON on stdin"]

    def work_out(self, env: Mapping[str, str]) -> None:
        status = _json_object(_read_stdin())
        if not status:
            return
        model = _text(status, "model", "id")
        name = _text(status, "model", "display_name") or model
        gateway = _gateway(env)
        if gateway is None:
            self.parts = [name, "not through streamkeel"]
            return
        self.parts = [name, "streamkeel does not answer"]
        query = {
            "id": _text(status, "session_id"),
            "model": model.removesuffix("[1m]"),  # which requests leave out
        }
        with suppress(OSError, ValueError, HTTPException):
            self._take(name, *_ask(gateway, _key(gateway, env), query))

    def _take(self, name: str, status: int, body: bytes) -> None:
        answer = _json_object(body)
        if status in (401, 403):
            self.parts = [name, "the gateway refuses the key"]
        elif "streamkeel" not in answer:
            self.parts = [name, "not through streamkeel"]
        else:
            self.parts = [
                _text(answer, "streamkeel", "target") or name,
                _text(answer, "streamkeel", "spend"),
                _text(answer, "streamkeel", "trouble"),
            ]


def main(argv: list[str]) -> int:
    if argv in (["-h"], ["--help"]):
        print(_HELP, end="")
        return 0
    if argv or os.isatty(0):
        print(_HELP, end="", file=sys.stderr)
        return 2
    line = _Line()
    # Only a thread can be left behind in a name look-up, or in stdin that never ends.
    worker = threading.Thread(target=line.work_out, args=(os.environ,), daemon=True)
    worker.start()
    worker.join(SECONDS)
    shown = " · ".join(_printable(part) for part in line.parts if part)
    with suppress(OSError):  # a newer status line has taken our place
        os.write(1, f"{shown}\n".encode())
    return 0


def _read_stdin() -> bytes:
    """Unbuffered, as Python cannot exit while a thread holds a buffer's lock."""
    data = b""
    with suppress(OSError):
        while len(data) < _MOST_BYTES and (more := os.read(0, _MOST_BYTES)):
            data += more
    return data


def _json_object(data: bytes) -> dict[str, object]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(data), dict):
            return value
    return {}


def _text(value: object, *path: str) -> str:
    for name in path:
        if not isinstance(value, dict):
            return ""
        value = value.get(name)
    return value if isinstance(value, str) else ""


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text[:_LONGEST_PART]))


def _gateway(env: Mapping[str, str]) -> SplitResult | None:
    """Under `run` the page's link names it, and under `serve` the client's own URL."""
    named = env.get("STREAMKEEL_STATUS_URL") or env.get("ANTHROPIC_BASE_URL", "")
    with suppress(ValueError):
        url = urlsplit(named.strip())
        if url.hostname not in (None, "api.anthropic.com"):
            return url
    return None


def _key(gateway: SplitResult, env: Mapping[str, str]) -> str:
    """Only what the client itself sends to that address."""
    if gateway.fragment.startswith("key="):
        return gateway.fragment.removeprefix("key=")
    for line in env.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines():
        name, _, value = line.partition(":")
        if name.strip().lower() == _KEY_HEADER:
            return value
    return env.get("ANTHROPIC_AUTH_TOKEN") or env.get("ANTHROPIC_API_KEY", "")


def _ask(gateway: SplitResult, key: str, query: dict[str, str]) -> tuple[int, bytes]:
    kind = HTTPSConnection if gateway.scheme == "https" else HTTPConnection
    connection = kind(gateway.netloc.rpartition("@")[2], timeout=SECONDS)
    path = f"{gateway.path.rstrip('/')}/conversation?{urlencode(query)}"
    connection.request("GET", path, headers={"x-api-key": key.strip()})
    with connection.getresponse() as response:
        return response.status, response.read(_MOST_BYTES)
