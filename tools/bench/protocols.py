"""Each client protocol: how it asks, and how its stream is read.

A prompt is made as a Messages request, and the other protocols spell the same one. The
readers take any legal stream, since they must judge the peers too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.json import encode

Json = dict
DONE: Json = {"done": True}  # stands for Chat's last line, which is no JSON


class Protocol(NamedTuple):
    path: str
    key_headers: str
    spell: Callable[[Json, str], Json]  # a Messages request, for a model
    text_of: Callable[[Json], str]  # one event's
    ends_well: Callable[[list[Json], str], bool]  # given the events and their text


def _blocks(message: Json) -> list[Json]:
    if isinstance(message["content"], str):
        return [{"type": "text", "text": message["content"]}]
    return message["content"]


def _system(fields: Json) -> str:
    return "".join(block["text"] for block in fields.get("system", ()))


def _functions(fields: Json, schema_field: str) -> list[Json]:
    return [
        {
            "name": tool["name"],
            "description": tool["description"],
            schema_field: tool["input_schema"],
        }
        for tool in fields.get("tools", ())
    ]


def _function_call(block: Json) -> Json:
    return {"name": block["name"], "arguments": encode(block["input"]).decode()}


def _without_empty(body: Json) -> Json:
    return {name: value for name, value in body.items() if value not in ("", [])}


# Anthropic's Messages


def _messages(fields: Json, model: str) -> Json:
    return {"model": model, **fields}


def _messages_text(event: Json) -> str:
    return event.get("delta", {}).get("text", "")


def _messages_ends_well(events: list[Json], text: str) -> bool:
    reasons = {event.get("delta", {}).get("stop_reason") for event in events}
    if reasons - {None} not in ({"end_turn"}, {"tool_use"}):
        return False
    return events[-1].get("type") == "message_stop"


# Chat Completions


def _chat(fields: Json, model: str) -> Json:
    messages = list(map(_chat_message, fields["messages"]))
    if system := _system(fields):
        messages.insert(0, {"role": "system", "content": system})
    functions = _functions(fields, "parameters")
    return _without_empty(
        {
            "model": model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": each} for each in functions],
            "messages": messages,
        }
    )


def _chat_message(message: Json) -> Json:
    first, *calls = _blocks(message)
    if first["type"] == "tool_result":
        call_id = first["tool_use_id"]
        return {"role": "tool", "tool_call_id": call_id, "content": first["content"]}
    spelled = [
        {"id": call["id"], "type": "function", "function": _function_call(call)}
        for call in calls
    ]
    role = message["role"]
    return _without_empty(
        {"role": role, "content": first["text"], "tool_calls": spelled}
    )


def _chat_text(event: Json) -> str:
    deltas = (choice["delta"] for choice in event.get("choices", ()))
    return "".join(delta.get("content") or "" for delta in deltas)


def _chat_ends_well(events: list[Json], text: str) -> bool:
    choices = [choice for event in events for choice in event.get("choices", ())]
    reasons = {choice.get("finish_reason") for choice in choices}
    return reasons - {None} == {"stop"} and events[-1] is DONE


# Responses


def _responses(fields: Json, model: str) -> Json:
    functions = _functions(fields, "parameters")
    return _without_empty(
        {
            "model": model,
            "stream": True,
            "store": False,
            "instructions": _system(fields),
            "tools": [{"type": "function", "strict": False, **f} for f in functions],
            "input": [item for each in fields["messages"] for item in _items(each)],
        }
    )


def _items(message: Json) -> Iterator[Json]:
    role = message["role"]
    kind = {"user": "input_text", "assistant": "output_text"}[role]
    for block in _blocks(message):
        match block["type"]:
            case "text":
                content = [{"type": kind, "text": block["text"]}]
                yield {"type": "message", "role": role, "content": content}
            case "tool_use":
                call = _function_call(block)
                yield {"type": "function_call", "call_id": block["id"], **call}
            case "tool_result":
                result = {"call_id": block["tool_use_id"], "output": block["content"]}
                yield {"type": "function_call_output", **result}


def _responses_text(event: Json) -> str:
    if event.get("type") == "response.output_text.delta":
        return event["delta"]
    return ""


def _responses_ends_well(events: list[Json], text: str) -> bool:
    """The last event says the whole text again."""
    last = [event for event in events if event is not DONE][-1]
    if last.get("type") != "response.completed":
        return False
    items = [item for item in last["response"]["output"] if item["type"] == "message"]
    return text == "".join(part["text"] for item in items for part in item["content"])


# Gemini


def _gemini(fields: Json, model: str) -> Json:
    names: dict[str, str] = {}  # each call's, by its id

    def part(block: Json) -> Json:
        match block["type"]:
            case "tool_use":
                names[block["id"]] = block["name"]
                call = {"id": block["id"], "name": block["name"]}
                return {"functionCall": {**call, "args": block["input"]}}
            case "tool_result":
                call = {"id": block["tool_use_id"], "name": names[block["tool_use_id"]]}
                response = {"output": block["content"]}
                return {"functionResponse": {**call, "response": response}}
        return {"text": block["text"]}

    body: Json = {}
    if system := _system(fields):
        body["systemInstruction"] = {"parts": [{"text": system}]}
    if functions := _functions(fields, "parametersJsonSchema"):
        body["tools"] = [{"functionDeclarations": functions}]
    roles = {"user": "user", "assistant": "model"}
    body["contents"] = [
        {"role": roles[message["role"]], "parts": list(map(part, _blocks(message)))}
        for message in fields["messages"]
    ]
    return body


def _gemini_text(event: Json) -> str:
    contents = (each.get("content", {}) for each in event.get("candidates", ()))
    parts = (part for content in contents for part in content.get("parts", ()))
    return "".join(part.get("text", "") for part in parts)


def _gemini_ends_well(events: list[Json], text: str) -> bool:
    candidates = [each for event in events for each in event.get("candidates", ())]
    return {each.get("finishReason") for each in candidates} - {None} == {"STOP"}


_BEARER = "authorization: Bearer {key}"
PROTOCOLS = {
    "messages": Protocol(
        "/v1/messages",
        "anthropic-version: 2023-06-01\r\nx-api-key: {key}",
        _messages,
        _messages_text,
        _messages_ends_well,
    ),
    "chat": Protocol(
        "/v1/chat/completions", _BEARER, _chat, _chat_text, _chat_ends_well
    ),
    "responses": Protocol(
        "/v1/responses", _BEARER, _responses, _responses_text, _responses_ends_well
    ),
    "gemini": Protocol(
        "/v1beta/models/{model}:streamGenerateContent?alt=sse",
        "x-goog-api-key: {key}",
        _gemini,
        _gemini_text,
        _gemini_ends_well,
    ),
}
MESSAGES = PROTOCOLS["messages"]
