"""A Responses request as a `Prompt`."""

import math
from functools import partial

from msgspec import structs

from streamkeel.clients import client_of
from streamkeel.clients.chat_client import CHAT_CLIENT
from streamkeel.clients.codex import CODEX, is_codex
from streamkeel.core.client import Client
from streamkeel.core.failure import Cause, Failure, Headers, HttpError, Json
from streamkeel.core.frontend import NoRoom, Request
from streamkeel.core.prompt import (
    Message,
    Part,
    Prompt,
    Text,
    Tool,
    ToolChoice,
    ToolMode,
)
from streamkeel.protocols.estimate import estimate_tokens
from streamkeel.protocols.json_body import decode
from streamkeel.protocols.parsing import NO_LIMIT, checked
from streamkeel.protocols.responses.names import flat_name
from streamkeel.protocols.responses.output_items import is_our_id
from streamkeel.protocols.responses.read_items import ItemReader, kind_of
from streamkeel.protocols.responses.read_tools import ToolReader
from streamkeel.protocols.responses.request_fields import ChosenTool, ResponseOptions

_MODES = {"required": ToolMode.ANY, "none": ToolMode.NONE}
_STORED = ("previous_response_id", "conversation", "prompt")
_SEND_ALL = "send the whole conversation in `input`, with `store: false`"
_LOGPROBS = "message.output_text.logprobs"
_SDK = structs.replace(CHAT_CLIENT, pulse_seconds=math.inf)  # keepalives are events


def parse(request: Request, *, room: int, counting: bool) -> Prompt:
    body, size = decode(request.body, room)
    options = checked(body, ResponseOptions, "")
    items = items_of(body)
    stored = _stored_field(body, items)
    _check_is_servable(options, items, stored)
    tool_reader = ToolReader()
    tool_reader.add(options.tools or [], "tools")
    reader = ItemReader(tool_reader, room - size, stored=stored is not None)
    try:
        reader.read(items)
    except NoRoom as needed:
        raise NoRoom(size + reader.size + needed.size) from None
    _check_references(items)
    system: list[Part] = [Text(options.instructions)] if options.instructions else []
    system += reader.system
    messages = reader.messages or [Message([Text("(empty)")], {"items": []})]
    tools = _allowed(tool_reader.tools(), options)
    effort = reader.effort or (options.reasoning.effort if options.reasoning else None)
    return Prompt(
        protocol="responses",
        client=_client(request.headers),
        model=options.model,
        stream=bool(options.stream),
        system=system,
        messages=messages,
        tools=tools,
        choice=_choice(options),
        max_tokens=options.max_output_tokens or NO_LIMIT,
        stop_sequences=(),
        schema=_schema(options),
        thinks=effort != "none",  # with no effort, that is left to the model
        thinking_budget=None,
        effort=effort,
        temperature=options.temperature,
        top_p=options.top_p,
        top_k=None,
        wants_cache=True,  # this API caches unasked
        may_be_shortened=_may_be_shortened(body, items),
        untranslatable=_untranslatable(body, stored, tool_reader.clash),
        extras=body,
        headers=request.headers,
        path=request.path,
        query="",
        received=request.received,
        length=len(request.body),
        size=size + reader.size,
        estimate_tokens=partial(estimate_tokens, system, messages, tools),
    )


def items_of(body: Json) -> list[Json]:
    given = body.get("input") or []
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return list(given)


def _client(headers: Headers) -> Client:
    return CODEX if is_codex(headers) else client_of(headers, _SDK)


def _stored_field(body: Json, items: list[Json]) -> str | None:
    """What names a part of the prompt that only its provider has."""
    for name in _STORED:
        if body.get(name):
            return name
    if any(kind_of(item) == "item_reference" for item in items):
        return "item_reference"
    return None


def _check_is_servable(
    options: ResponseOptions, items: list[Json], stored: str | None
) -> None:
    if options.background:
        problem = "`background` is not served, as the gateway keeps no responses"
        advice = "leave it out, and stream the reply"
        fields = {"param": "background"}
        raise HttpError(400, f"streamkeel: {problem}; {advice}", fields=fields)
    if not (items or stored or options.instructions):
        raise HttpError(400, "`input` is missing or empty", fields={"param": "input"})


def _check_references(items: list[Json]) -> None:
    for item in items:
        if kind_of(item) == "item_reference" and is_our_id(item.get("id") or ""):
            problem = "an `item_reference` names an item that no upstream has stored"
            message = f"streamkeel: {problem}, as the gateway wrote it; {_SEND_ALL}"
            raise HttpError(400, message, fields={"param": "input"})


def _wants_logprobs(body: Json) -> bool:
    included = body.get("include")
    return isinstance(included, list) and _LOGPROBS in included


def _untranslatable(
    body: Json, stored: str | None, clash: str | None
) -> Failure | None:
    if stored:
        problem = f"`{stored}` works only on an upstream that stores responses"
        fields = {"param": stored}
        return Failure(Cause.UNSUPPORTED, f"{problem}; {_SEND_ALL}", fields=fields)
    if _wants_logprobs(body):
        problem = f"`{_LOGPROBS}` works only on a Responses upstream"
        return Failure(Cause.UNSUPPORTED, problem, fields={"param": "include"})
    if clash:
        problem = f"it has no namespaces, and two tools would be named `{clash[:200]}`"
        return Failure(Cause.UNSUPPORTED, problem)
    return None


def _choice(options: ResponseOptions) -> ToolChoice:
    given, one_call = options.tool_choice, options.parallel_tool_calls is False
    if not isinstance(given, ChosenTool):
        return ToolChoice(_MODES.get(given or "", ToolMode.AUTO), None, one_call)
    if given.type == "allowed_tools":
        return ToolChoice(_MODES.get(given.mode, ToolMode.AUTO), None, one_call)
    return ToolChoice(ToolMode.NAMED, _name_of(given), one_call)


def _allowed(tools: list[Tool], options: ResponseOptions) -> list[Tool]:
    given = options.tool_choice
    if not isinstance(given, ChosenTool) or given.type != "allowed_tools":
        return tools
    names = set(map(_name_of, given.tools))
    return [tool for tool in tools if tool.name in names]


def _name_of(chosen: ChosenTool) -> str:
    if chosen.type.startswith("web_search"):
        return "web_search"
    return flat_name(chosen.namespace, chosen.name or chosen.type)


def _schema(options: ResponseOptions) -> Json | None:
    wanted = options.text.format if options.text else None
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return {}
    if wanted.schema is None:
        raise HttpError(400, "text.format: Object missing required field `schema`")
    return wanted.schema


def _may_be_shortened(body: Json, items: list[Json]) -> bool:
    if body.get("truncation") == "auto" or body.get("context_management"):
        return True
    return any(kind_of(item) == "compaction" for item in items)
