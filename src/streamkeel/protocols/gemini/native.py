"""A Gemini client's own request, changed as little as possible."""

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.failure import Json
from streamkeel.core.prompt import ToolKind, ToolMode
from streamkeel.protocols.gemini import encode
from streamkeel.protocols.gemini.native_contents import native_contents
from streamkeel.protocols.gemini.request_shapes import without
from streamkeel.protocols.translation import plain

_LIMIT, _THINKING = "maxOutputTokens", "thinkingConfig"
_TUNING = (_LIMIT, _THINKING, "temperature", "topP", "topK")
_COUNTED = ("systemInstruction", "tools", "cachedContent")
_ROUTING_HEADERS = b"x-vertex-ai-llm-"  # they choose how the request is billed


def is_renamed(ask: Ask) -> bool:
    """If so, the client chose its options for another model."""
    return ask.target.model.removeprefix("models/") != ask.prompt.model


def may_ask_for_pieces(ask: Ask) -> bool:
    if not ask.target.facts.streams_calls or ask.prompt.choice.mode is ToolMode.NONE:
        return False
    return any(tool.kind is ToolKind.FUNCTION for tool in ask.prompt.tools)


def request(ask: Ask, path: str) -> Outbound:
    changes: set[str] = set()
    messages = ask.messages
    if ask.plain and is_renamed(ask):
        messages = plain.history(ask, changes)
    body = without(ask.prompt.extras, "model")  # the path names it
    body["contents"] = native_contents(ask, messages)
    config = _generation_config(ask, changes)
    if config or "generationConfig" in body:
        body["generationConfig"] = config
    if tool_config := _tool_config(ask, changes):
        body["toolConfig"] = tool_config
    else:
        body.pop("toolConfig", None)
    if ask.checkpoint:
        body["continuationToken"] = ask.checkpoint
    headers = [h for h in ask.prompt.headers if h[0].startswith(_ROUTING_HEADERS)]
    unlimited = is_renamed(ask) and encode.is_unlimited(config, ask)
    return Outbound(
        path, body, headers, unlimited=unlimited, simplified=sorted(changes)
    )


def counted_body(ask: Ask) -> Json:
    given = ask.prompt.extras
    counted = {name: given[name] for name in _COUNTED if given.get(name)}
    return {"contents": native_contents(ask, ask.messages), **counted}


def _generation_config(ask: Ask, changes: set[str]) -> Json:
    given: Json = ask.prompt.extras.get("generationConfig") or {}
    if is_renamed(ask):
        return without(given, *_TUNING) | encode.generation_config(ask, changes)
    config = dict(given)
    if given.get(_LIMIT) and ask.max_tokens != ask.prompt.max_tokens:
        config[_LIMIT] = max(ask.max_tokens, 1)
    if ask.effort and (lowered := encode.thinking_config(ask)):
        rest = without(given.get(_THINKING) or {}, "thinkingBudget", "thinkingLevel")
        config[_THINKING] = rest | lowered
    return config


def _tool_config(ask: Ask, changes: set[str]) -> Json:
    """Whether calls come in pieces is our choice, since the client gets them whole."""
    given: Json = ask.prompt.extras.get("toolConfig") or {}
    calling = without(given.get("functionCallingConfig") or {}, encode.IN_PIECES)
    if may_ask_for_pieces(ask):
        calling |= encode.request_for_pieces(ask, changes)
    config = without(given, "functionCallingConfig")
    if calling:
        config["functionCallingConfig"] = calling
    return config
