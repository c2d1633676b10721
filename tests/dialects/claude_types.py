"""A translated Messages request, checked against the `anthropic` SDK's types."""

import json
import re

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from dialects.sdk_types import _fault

SAMPLING = ("temperature", "top_p", "top_k")  # only older API versions have them


def check_anthropic(body):
    """The SDK's types, and the documented rules that they cannot state."""
    typed_body = {name: body[name] for name in body if name not in SAMPLING}
    assert _fault(typed_body, MessageCreateParamsStreaming, "body") is None
    waiting = []
    for index, message in enumerate(body["messages"]):
        assert message["role"] == ("user", "assistant")[index % 2]
        blocks = message["content"]
        assert all(b["text"].strip() for b in blocks if b["type"] == "text")
        assert [b["tool_use_id"] for b in blocks[: len(waiting)]] == waiting
        waiting = [b["id"] for b in blocks if b["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in waiting)
    names = [tool["name"] for tool in body.get("tools", ())]
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names)
    assert json.dumps(body).count('"cache_control"') <= 4
    assert body.get("thinking", {}).get("budget_tokens", 0) < body["max_tokens"]
