"""A Gemini client's own `contents`, as repair and recovery have left them."""

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Media,
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.gemini.contents import DUMMY_SIGNATURE
from streamkeel.protocols.gemini.request_shapes import without


def native_contents(ask: Ask, messages: list[Message]) -> list[Json]:
    contents: list[Json] = []
    calls: dict[str, Json] = {}  # as the client wrote them, by their repaired ids
    for message in messages:
        if message.role is Role.MODEL:
            role, parts = "model", _model_parts(message.parts, ask)
            for part in message.parts:
                if isinstance(part, ToolCall):
                    calls[part.id] = part.extras["functionCall"]
        else:
            role, parts = "user", [_user_part(part, calls) for part in message.parts]
        if contents and contents[-1]["role"] == role:
            contents[-1]["parts"] += parts
        else:
            contents.append({**message.extras, "role": role, "parts": parts})
    return contents


def _model_parts(given: list[Part], ask: Ask) -> list[Json]:
    parts: list[Json] = []
    closing: list[Json] = []  # empty texts that bear a signature
    signature = ""  # for the next part
    needs_dummy = ask.target.facts.signed_calls  # on the first call, if it has none
    for part in given:
        if not isinstance(part, Thought):
            if isinstance(part, ToolCall) and needs_dummy:
                signature, needs_dummy = signature or DUMMY_SIGNATURE, False
            parts.append(_part(part))
            if signature:
                parts[-1] = {**parts[-1], "thoughtSignature": signature}
            signature = ""
        elif not part.extras:
            signature = part.signature
        elif part.extras.get("thought"):
            parts.append(part.extras)
        else:
            closing.append(part.extras)
    return parts + closing


def _user_part(part: Part, calls: dict[str, Json]) -> Json:
    if not isinstance(part, ToolResult):
        return _part(part)
    if not part.extras:  # repair has made it, for a call that had none
        call = calls[part.call_id]
        identity = {name: call[name] for name in ("id", "name") if call.get(name)}
        return {"functionResponse": {**identity, "response": {"error": _words(part)}}}
    if not part.edited:
        return part.extras
    # Notes have taken the place of media that this model cannot read.
    result = without(part.extras["functionResponse"], "parts")
    result["response"] = {"error" if part.failed else "output": _words(part)}
    files = [inner for inner in part.parts if isinstance(inner, Media | Document)]
    if files:
        result["parts"] = [file.extras for file in files]
    return {**part.extras, "functionResponse": result}


def _words(result: ToolResult) -> str:
    return "\n".join(part.text for part in result.parts if isinstance(part, Text))


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {**part.extras, "text": part.text}
    assert isinstance(part, ToolCall | ToolResult | Media | Document | Foreign)
    return part.extras
