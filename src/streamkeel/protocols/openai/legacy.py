"""The deprecated `functions` form of a request, which older tools still send."""

from streamkeel.core.failure import Json

FIELDS = ("functions", "function_call")


def is_used(body: Json) -> bool:
    """Then a reply has one `function_call` in place of `tool_calls`."""
    return bool(body.get("functions"))


def modernized(body: object) -> object:
    """With tools for functions. What is malformed is left for the usual checks."""
    if not isinstance(body, dict) or not isinstance(body.get("messages"), list):
        return body
    modern = {**body, "messages": _messages(body["messages"])}
    if isinstance(modern.get("functions"), list) and is_used(modern):
        modern["tools"] = list(map(_as_tool, modern["functions"]))
        modern["parallel_tool_calls"] = False
        if choice := modern.get("function_call"):
            is_named = isinstance(choice, dict)
            modern["tool_choice"] = _as_tool(choice) if is_named else choice
    return modern


def _as_tool(function: object) -> Json:
    return {"type": "function", "function": function}


def _messages(messages: list[object]) -> list[object]:
    modern: list[object] = []
    call_id = "none"
    for place, message in enumerate(messages):
        match message:
            case {"tool_calls": [_, *_]}:
                modern.append(message)
            case {"function_call": dict(function), **rest}:
                call_id = f"call{place:05d}"
                call = {"id": call_id, **_as_tool(function)}
                modern.append({**rest, "tool_calls": [call]})
            case {"role": "function", **rest}:
                modern.append({**rest, "role": "tool", "tool_call_id": call_id})
            case _:
                modern.append(message)
    return modern
