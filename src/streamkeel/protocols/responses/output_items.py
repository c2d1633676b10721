"""The items of a response, whether it is streamed or sent whole."""

import re

import msgspec

from streamkeel.core.events import Channel, Searched, WholeCall
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Tool
from streamkeel.protocols.responses.read_tools import TOOL_SEARCH

_OUR_ID = re.compile(r"[a-z]+_sk[0-9a-f]+_\d+")
_ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
    "web_search_call": "ws",
}
_CALL_KINDS = {"custom": "custom_tool_call", TOOL_SEARCH: "tool_search_call"}


class _CustomArguments(msgspec.Struct):
    input: str


def our_id(kind: str, request_id: str, index: int) -> str:
    """Clients store it, so every later release must know it for ours."""
    return f"{_ID_PREFIXES.get(kind, 'item')}_sk{request_id}_{index}"


def is_our_id(item_id: str) -> bool:
    return _OUR_ID.fullmatch(item_id) is not None


def empty_item(channel: Channel, extras: Json) -> Json:
    if channel is Channel.TEXT:
        message = {"type": "message", "role": "assistant", "status": "in_progress"}
        return {**extras, **message, "content": []}
    item = {**extras, "type": "reasoning", "summary": []}
    item.pop("encrypted_content", None)  # it may be only the start of one
    return item


def text_part(text: str, annotations: list[Json]) -> Json:
    kind = {"type": "output_text", "logprobs": []}
    return {**kind, "text": text, "annotations": annotations}


def summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def whole_message(opening: Json, theirs: Json, part: Json) -> Json:
    """`theirs` is the upstream's finished item, which a resume may have outgrown."""
    match theirs.get("content"):
        case [{"type": "output_text", "text": text} as same] if text == part["text"]:
            part = {**part, **same}
    ours = {"id": opening["id"], "type": "message", "role": "assistant"}
    return {**opening, **theirs, **ours, "status": "completed", "content": [part]}


def whole_reasoning(opening: Json, theirs: Json, text: str, signature: str) -> Json:
    """The summary holds the exact text, since some upstreams check it on its return."""
    ours = {"id": opening["id"], "type": "reasoning", "encrypted_content": signature}
    item = {**opening, **theirs, **ours}
    if _summary_text(item) != text:
        item["summary"] = [summary_part(text)]
    if item.get("content") is not None:
        item["content"] = _parts_with_text(item["content"])
    if item.get("status"):
        item["status"] = "completed"
    return item


def call_item(call: WholeCall, tool: Tool | None) -> Json:
    """In the form of the tool that the client declared."""
    item = {**(call.extras.get("item") or _named(call, tool)), "call_id": call.id}
    if item["type"] == "custom_tool_call":
        item["input"] = _raw_input(call.arguments)
        item.pop("arguments", None)
    elif item["type"] == "tool_search_call":
        item["arguments"] = msgspec.Raw(msgspec.json.format(call.arguments, indent=-1))
    else:
        item["arguments"] = call.arguments
        item.pop("input", None)
    return {**item, "status": "completed"}


def search_item(search: Searched) -> Json:
    sources = [{"type": "url", "url": source.url} for source in search.sources]
    action = {"type": "search", "query": search.query, "sources": sources}
    return {"type": "web_search_call", "status": "completed", "action": action}


def _parts_with_text(content: object) -> list[Json]:
    """Any other would get the client's every later request refused."""
    if not isinstance(content, list):
        return []
    parts = (part for part in content if isinstance(part, dict))
    return [part for part in parts if isinstance(part.get("text"), str)]


def _summary_text(item: Json) -> str | None:
    try:
        return "\n\n".join(part["text"] for part in item["summary"])
    except (KeyError, TypeError):
        return None


def _named(call: WholeCall, tool: Tool | None) -> Json:
    if tool is None:  # the client tells the model of its mistake
        return {"type": "function_call", "name": call.name}
    kind = _CALL_KINDS.get(tool.type_name, "function_call")
    if kind == "tool_search_call":
        return {"type": kind, "execution": "client"}
    item: Json = {"type": kind, "name": tool.extras.get("name", call.name)}
    if namespace := tool.extras["namespace"]:
        item["namespace"] = namespace
    if _takes_ciphertext(tool):  # else Codex would hand plain words on as such
        item["encrypted_function_args"] = []
    return item


def _takes_ciphertext(tool: Tool) -> bool:
    match tool.schema:
        case {"properties": dict(properties)}:
            schemas = (each for each in properties.values() if isinstance(each, dict))
            return any(schema.get("encrypted") for schema in schemas)
    return False


def _raw_input(arguments: str) -> str:
    """We guess at no other arguments. The tool refuses them, and the model is told."""
    try:
        return msgspec.json.decode(arguments, type=_CustomArguments).input
    except msgspec.DecodeError:
        return arguments
