"""One request through the real gateway.

Every reply is held to the contract, every request to its SDK.
"""

import json
from dataclasses import dataclass

from dialects.sdk_types import CHECKS
from plays import error, says

from streamkeel.lab.client import Seen, question
from streamkeel.lab.contract import violations
from streamkeel.lab.rig import at_once, config_for, open_rig
from streamkeel.lab.upstream import Play, Received, in_turn

TRANSLATED = ("gemini", "openai", "responses")
PNG = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="},
}
PDF = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0x"},
}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@dataclass
class Talk:
    seen: Seen
    requests: list[Received]

    @property
    def sent(self):
        return self.requests[-1].body

    @property
    def error(self):
        return self.seen.json["error"]["message"]

    @property
    def calls(self):
        return [
            (block["name"], block["input"])
            for block in self.seen.blocks
            if block["type"] == "tool_use"
        ]

    @property
    def kinds(self):
        return [block["type"] for block in self.seen.blocks]


def talk(
    config,
    *plays,
    to="",
    more="",
    headers=None,
    path="/v1/messages",
    check=True,
    **fields,
):
    """`config` may be a dialect, with the upstream model `to` and `more` settings."""
    config = config_for(config, more, model=to) if isinstance(config, str) else config
    body = question(**fields)

    async def run():
        async with open_rig(config, in_turn(*plays or [says("Fine.")])) as rig:
            return Talk(await rig.send(body, headers, path=path), rig.upstream.requests)

    result = at_once(run)
    if path.partition("?")[0] == "/v1/messages":
        assert violations(result.seen, model=body["model"]) == []
    for request in result.requests if check else ():
        CHECKS.get(request.dialect, id)(request.body)
    return result


def stream(*payloads, ending="clean"):
    texts = (
        payload if isinstance(payload, str) else json.dumps(payload)
        for payload in payloads
    )
    return Play([f"data: {text}\n\n".encode() for text in texts], ending)


def parts(*items, finish=None, usage=None, **candidate):
    """A Gemini chunk."""
    content = {"role": "model", "parts": list(items)}
    candidate = {
        "content": content,
        **({"finishReason": finish} if finish else {}),
        **candidate,
    }
    return {"candidates": [candidate], **({"usageMetadata": usage} if usage else {})}


def delta(finish=None, **fields):
    """An OpenAI chunk."""
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def rejects(message, status=400, **fields):
    return error(status, message, **fields)


def tool(name="read", **fields):
    return {
        "name": name,
        "description": "Does it.",
        "input_schema": {"type": "object"},
        **fields,
    }


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {
        "role": "user",
        "content": [text(b) if isinstance(b, str) else b for b in blocks],
    }


def assistant(*blocks):
    return {**user(*blocks), "role": "assistant"}


def call(name="read", id="toolu_1"):
    return {"type": "tool_use", "id": id, "name": name, "input": {"path": "a"}}


def result(*blocks, id="toolu_1", **fields):
    return {
        "type": "tool_result",
        "tool_use_id": id,
        "content": user(*blocks)["content"],
        **fields,
    }


def next_turn(first):
    """The history after a reply: its calls are answered, or else the person goes on."""
    results = [
        result("done", id=b["id"]) for b in first.seen.blocks if b["type"] == "tool_use"
    ]
    return [user("Go."), assistant(*first.seen.blocks), user(*results or ["More."])]
