"""Prompts and asks, for what looks at the core without a gateway around it."""

import json
import sys
from functools import cache

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Headers, Json
from streamkeel.core.frontend import Request
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.rig import config_for
from streamkeel.protocols.anthropic.frontend import MESSAGES


def prompt_of(
    body: Json | bytes, headers: Headers | None = None, room: int = sys.maxsize
) -> Prompt:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = Request("/v1/messages", "", list(headers or ()), data)
    return MESSAGES.parse(request, room=room, counting=False)


@cache
def target_for(dialect: DialectName, model: str = "") -> Target:
    return config_for(dialect, model=model).targets("any")[0]


def ask_for(target: Target, prompt: Prompt, **fields: bool) -> Ask:
    """As a first attempt has it, with the history repaired."""
    ask = Ask(prompt, target, [], prompt.max_tokens, "0", **fields)
    ask.messages = ask.history()
    return ask
