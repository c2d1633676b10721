"""Short names for Responses requests and replies."""

import copy

from plays import DIALECTS

from streamkeel.lab.callers.responses import PATH, RESPONSES_CALLER, response_of

EVERY_DIALECT = sorted({*DIALECTS, "responses"})
TRANSLATED = [dialect for dialect in EVERY_DIALECT if dialect != "responses"]
AS_CODEX = {"x-codex-window-id": "thread-1:0", "thread-id": "thread-1"}
ANSWER = " ".join(f"word{number}" for number in range(100))
PATH_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"type": "function", "name": "read", "parameters": PATH_SCHEMA}
PATCH = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
FINDER = {"type": "tool_search", "execution": "client", "parameters": PATH_SCHEMA}
gist = RESPONSES_CALLER.gist


def user(content):
    return {"role": "user", "content": content}


def assistant(*texts, **fields):
    content = [{"type": "output_text", "text": text} for text in texts]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": [*tools]}


def request(*items, **fields):
    return {"model": "m", "stream": True, "input": [*items] or "Hello.", **fields}


async def ask(rig, body=None, headers=None, path=PATH):
    """Every reply is held to the contract."""
    seen = await rig.send(request() if body is None else body, headers, path=path)
    assert RESPONSES_CALLER.violations(seen) == []
    return seen


def output(seen, kind=None):
    items = response_of(seen)["output"]
    return [item for item in items if kind in (None, item["type"])]


def sent(rig):
    return rig.upstream.requests[-1].body


def bent(value, odd):
    """Copies, each with one thing within replaced by `odd`."""
    yield odd
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for inner in bent(value[key], odd):
                changed = copy.copy(value)
                changed[key] = inner
                yield changed
