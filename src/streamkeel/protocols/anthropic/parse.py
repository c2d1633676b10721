"""A Messages request as a `Prompt`."""

import re
from functools import partial

from streamkeel.clients import client_of
from streamkeel.clients.claude_code import CLAUDE_CODE
from streamkeel.core.failure import Cause, Failure, HttpError, Json
from streamkeel.core.frontend import Request
from streamkeel.core.prompt import Message, Prompt, Role, ToolChoice, ToolMode
from streamkeel.protocols.anthropic.estimate import estimate_tokens
from streamkeel.protocols.anthropic.read_blocks import BlockReader, tool_of
from streamkeel.protocols.anthropic.shapes import ChoiceField, RequestFields
from streamkeel.protocols.json_body import decode_with_source
from streamkeel.protocols.parsing import checked

ROLES = {"user": Role.USER, "assistant": Role.MODEL, "system": Role.SYSTEM}
_MODES = {"any": ToolMode.ANY, "tool": ToolMode.NAMED, "none": ToolMode.NONE}
_ONLY_ON_ANTHROPIC = ("mcp_servers", "container", "compaction")
_MODEL_FIRST = re.compile(rb'\s*\{\s*"model"\s*:\s*"([^"\\]*)"')


def parse(request: Request, *, room: int, counting: bool) -> Prompt:
    body, size, source = decode_with_source(request.body, room)
    fields = checked(body, RequestFields, "")
    if not counting and "max_tokens" not in body:
        raise HttpError(400, "Object missing required field `max_tokens`")
    if counting or not _opens_with_model(source, fields.model):
        source = b""
    reader = BlockReader()
    system = reader.parts(body.get("system"), "system")
    messages = [
        _message(reader, message, index)
        for index, message in enumerate(body["messages"])
    ]
    given_tools = body.get("tools") or ()
    thinking = fields.thinking
    return Prompt(
        protocol="anthropic",
        client=client_of(request.headers, CLAUDE_CODE),
        model=fields.model,
        stream=bool(fields.stream),
        system=system,
        messages=messages,
        tools=list(map(tool_of, fields.tools or (), given_tools)),
        choice=_choice(fields.tool_choice),
        max_tokens=fields.max_tokens,
        stop_sequences=fields.stop_sequences or (),
        schema=_schema(fields),
        thinks=None if thinking is None else thinking.type != "disabled",
        thinking_budget=thinking.budget_tokens if thinking else None,
        effort=_effort(fields),
        temperature=fields.temperature,
        top_p=fields.top_p,
        top_k=fields.top_k,
        wants_cache=reader.met_cache_mark or _marks_cache(body, *given_tools),
        may_be_shortened=reader.met_compaction or _clears_context(body),
        untranslatable=_untranslatable(body),
        extras=body,
        source=source,
        headers=request.headers,
        path=request.path,
        received=request.received,
        query="?beta=true" if "beta=true" in request.query else "",
        length=len(request.body),
        size=size,
        estimate_tokens=partial(estimate_tokens, body),
    )


def _opens_with_model(source: bytes, model: str) -> bool:
    """Of a name that is given twice we route by the last, and some read the first."""
    opening = _MODEL_FIRST.match(source)
    return opening is not None and opening[1].decode() == model


def _message(reader: BlockReader, given: Json, index: int) -> Message:
    role = ROLES[given["role"]]
    if "content" not in given and role is not Role.SYSTEM:
        problem = "Object missing required field `content`"
        raise HttpError(400, f"messages[{index}]: {problem}")
    mends = reader.mends
    parts = reader.parts(given.get("content"), f"messages[{index}].content")
    return Message(parts, given, reader.mends > mends, role)


def _choice(given: ChoiceField | None) -> ToolChoice:
    if given is None:
        return ToolChoice()
    mode = _MODES.get(given.type, ToolMode.AUTO)
    return ToolChoice(mode, given.name, bool(given.disable_parallel_tool_use))


def _schema(fields: RequestFields) -> Json | None:
    if fields.output_config and fields.output_config.format:
        return fields.output_config.format.schema
    return fields.output_format.schema if fields.output_format else None


def _effort(fields: RequestFields) -> str | None:
    """A system message's effort holds from there on, over the request's."""
    for message in reversed(fields.messages):
        if message.output_config and message.output_config.effort:
            return message.output_config.effort
    if fields.output_config and fields.output_config.effort:
        return fields.output_config.effort
    return None


def _marks_cache(*holders: Json) -> bool:
    return any(holder.get("cache_control") for holder in holders)


def _clears_context(body: Json) -> bool:
    match body.get("context_management"):
        case {"edits": list(edits)}:
            return any("clear_thinking" not in str(edit) for edit in edits)
    return False


def _untranslatable(body: Json) -> Failure | None:
    if isinstance(body.get("thread"), dict):
        problem = "it keeps no threads; send the whole conversation"
        code = {"details": {"error_code": "thread_unsupported_request"}}
        return Failure(Cause.UNSUPPORTED, problem, fields=code)
    for name in _ONLY_ON_ANTHROPIC:
        if body.get(name):
            problem = f"`{name}` works only on Anthropic's own API"
            return Failure(Cause.UNSUPPORTED, problem)
    return None
