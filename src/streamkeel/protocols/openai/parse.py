"""A chat completions request as a `Prompt`."""

from functools import partial
from itertools import takewhile

from streamkeel.clients import client_of
from streamkeel.clients.chat_client import CHAT_CLIENT
from streamkeel.core import marks
from streamkeel.core.effort import LEVELS
from streamkeel.core.failure import Cause, Failure, HttpError, Json
from streamkeel.core.frontend import NoRoom, Request
from streamkeel.core.prompt import Message, Part, Prompt, Role, Text, ToolResult
from streamkeel.protocols.estimate import estimate_tokens
from streamkeel.protocols.json_body import decode
from streamkeel.protocols.openai import legacy, read_tools
from streamkeel.protocols.openai.read_content import parts_of
from streamkeel.protocols.openai.read_reply import ReplyReader
from streamkeel.protocols.openai.request_shapes import (
    ChatMessage,
    ChatRequest,
    RouterReasoning,
)
from streamkeel.protocols.parsing import NO_LIMIT, checked

_SYSTEM_ROLES = ("system", "developer")
_FORMATS = ("text", "json_object", "json_schema")
# Without these the answer would be another than was asked for. Mere hints, such as
# `seed` and the penalties, are left out where they have no equal.
_ONLY_NATIVE = ("logprobs", "top_logprobs", "logit_bias")


def parse(request: Request, *, room: int, counting: bool) -> Prompt:
    given, size = decode(request.body, room)
    modern = legacy.modernized(given)
    fields = checked(modern, ChatRequest, "")
    assert isinstance(modern, dict)
    body: Json = modern
    _refuse_what_cannot_be_served(fields)
    replies = ReplyReader(room - size)
    try:
        everything = _messages(fields.messages, body["messages"], replies)
    except NoRoom as needed:
        raise NoRoom(size + replies.size + needed.size) from None
    opening = len(leading_system(body))
    system = [part for message in everything[:opening] for part in message.parts]
    messages = everything[opening:]
    tools = read_tools.tools_of(fields, body)
    reasoning = fields.reasoning or RouterReasoning()
    effort = fields.reasoning_effort or reasoning.effort
    return Prompt(
        protocol="openai",
        client=client_of(request.headers, CHAT_CLIENT),
        model=fields.model,
        stream=bool(fields.stream),
        system=system,
        messages=messages,
        tools=tools,
        choice=read_tools.choice_of(fields),
        max_tokens=stated_limit(body) or NO_LIMIT,
        stop_sequences=_stop_sequences(fields),
        schema=_schema(fields),
        # With no effort, this leaves it to the model, as OpenAI does.
        thinks=_may_think(effort, reasoning, body),
        thinking_budget=max(reasoning.max_tokens or 0, 0) or None,
        effort=effort if effort in LEVELS else None,
        temperature=fields.temperature,
        top_p=fields.top_p,
        top_k=fields.top_k,
        wants_cache=_will_be_repeated(body, system, messages),
        may_be_shortened=False,
        untranslatable=_untranslatable(fields, body),
        extras=body,
        headers=request.headers,
        path=request.path,
        received=request.received,
        query="",
        length=len(request.body),
        size=size + replies.size,
        estimate_tokens=partial(estimate_tokens, system, messages, tools),
    )


def leading_system(body: Json) -> list[Json]:
    """The messages that make up the system prompt. The last is never among them."""
    earlier = body["messages"][:-1]
    return list(takewhile(lambda message: message["role"] in _SYSTEM_ROLES, earlier))


def stated_limit(body: Json) -> int | None:
    limit: int = body.get("max_completion_tokens") or body.get("max_tokens") or 0
    return limit if limit > 0 else None


def _refuse_what_cannot_be_served(fields: ChatRequest) -> None:
    if fields.n not in (None, 1):
        problem = "`n` above 1 is not supported; send a request for each choice"
        raise HttpError(400, f"streamkeel: {problem}", fields={"param": "n"})
    for modality in fields.modalities or ():
        if modality != "text":
            problem = f"{modality[:64]} output is not supported; remove `modalities`"
            blame = {"param": "modalities"}
            raise HttpError(400, f"streamkeel: {problem}", fields=blame)


def _messages(
    checked_messages: list[ChatMessage], given: list[Json], replies: ReplyReader
) -> list[Message]:
    """A run of tool messages makes one message of results."""
    messages: list[Message] = []
    last_role = ""
    for index, fields in enumerate(checked_messages):
        where = f"messages[{index}]"
        if fields.role == "assistant":
            messages.append(replies.message(fields, given[index], where))
        elif fields.role == "tool":
            if last_role != "tool":
                messages.append(Message([]))
            messages[-1].parts.append(_result(fields, given[index], where))
        else:
            messages.append(_spoken(fields, given[index], where))
        last_role = fields.role
    return messages


def _result(fields: ChatMessage, given: Json, where: str) -> ToolResult:
    if fields.tool_call_id is None:
        raise HttpError(400, f"{where}: Object missing required field `tool_call_id`")
    parts = parts_of(fields.content, f"{where}.content")
    return ToolResult(parts, given, call_id=marks.bare_id(fields.tool_call_id))


def _spoken(fields: ChatMessage, given: Json, where: str) -> Message:
    role = Role.USER if fields.role == "user" else Role.SYSTEM
    if fields.content is None and role is Role.USER:
        raise HttpError(400, f"{where}: Object missing required field `content`")
    return Message(parts_of(fields.content, f"{where}.content"), given, role=role)


def _stop_sequences(fields: ChatRequest) -> list[str]:
    given = [fields.stop] if isinstance(fields.stop, str) else fields.stop
    return [sequence for sequence in given or () if sequence]


def _schema(fields: ChatRequest) -> Json | None:
    """The empty schema stands for any JSON."""
    wanted = fields.response_format
    if wanted is None or wanted.type not in ("json_object", "json_schema"):
        return None
    if wanted.type == "json_object":
        return {}
    if wanted.json_schema is None:
        problem = "Object missing required field `json_schema`"
        raise HttpError(400, f"response_format: {problem}")
    return wanted.json_schema.schema or {}


def _may_think(effort: str | None, reasoning: RouterReasoning, body: Json) -> bool:
    if body.get("thinking") == {"type": "disabled"}:  # DeepSeek's and Z.ai's form
        return False
    return effort != "none" and reasoning.enabled is not False


def _will_be_repeated(body: Json, system: list[Part], messages: list[Message]) -> bool:
    """OpenAI caches unasked. Elsewhere that costs extra, which one question wastes."""
    if any(body.get(name) for name in ("tools", "prompt_cache_key", "cache_control")):
        return True
    if any(message.role is Role.MODEL for message in messages):
        return True
    parts = [*system, *(part for message in messages for part in message.parts)]
    return any(isinstance(part, Text) and part.cache_mark for part in parts)


def _untranslatable(fields: ChatRequest, body: Json) -> Failure | None:
    names = [f"`{name}`" for name in _ONLY_NATIVE if body.get(name)]
    if fields.response_format and fields.response_format.type not in _FORMATS:
        names.append("this type of `response_format`")
    if not names:
        return None
    problem = f"{names[0]} works only on an OpenAI-compatible upstream"
    return Failure(Cause.UNSUPPORTED, problem)
