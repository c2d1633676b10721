"""The body of a Messages request."""

import re

from msgspec import structs

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Expected, Outbound
from streamkeel.core.failure import Json
from streamkeel.core.prompt import (
    Foreign,
    Message,
    Part,
    Role,
    Text,
    Thought,
    ToolCall,
    ToolResult,
)
from streamkeel.protocols.anthropic import mending
from streamkeel.protocols.anthropic.plain_form import PlainRequest
from streamkeel.protocols.anthropic.read_blocks import describe
from streamkeel.protocols.anthropic.write_blocks import written_block, written_message
from streamkeel.protocols.translation import schemas, toolbox

_BUDGETS: dict[str | None, int] = {"medium": 8192, "low": 2048}
_PLAIN_PARTS = frozenset((Text, ToolCall))  # every upstream takes them back
_STATED_LIMIT = re.compile(r"max_tokens: \d+ > (\d{1,9})")
_SERVER_CALL_ID = re.compile(r"srvtoolu_[A-Za-z0-9_]+")


def is_claude(ask: Ask) -> bool:
    return "claude" in ask.target.model.lower()


def prompt_body(ask: Ask) -> Json:
    for_claude = is_claude(ask)
    messages = []
    for message in ask.messages:
        if message.role is Role.MODEL and not _is_plain(message):
            message = _as_it_was_sent(message)
            if for_claude:
                message = _without_foreign_calls(message)
        messages.append(written_message(message))
    return {**ask.prompt.extras, "model": ask.target.model, "messages": messages}


def request_body(ask: Ask) -> Json:
    max_tokens = _max_tokens(ask)
    body = {**prompt_body(ask), "max_tokens": max_tokens, "stream": True}
    if ask.effort:
        _lower_effort(ask, body)
    if ask.prompt.thinks and body["thinking"]["type"] == "enabled":
        _fit_thinking_budget(ask, body)
    return body


def finished(ask: Ask, outbound: Outbound, *, mends: bool) -> Outbound:
    """With the corrections so far, and what its decoder must know."""
    if mends and ask.complaints:
        outbound.body = mending.mended_body(ask, outbound.body)
        outbound.headers = mending.mended_headers(ask, outbound.headers)
    if ask.plain:
        _simplify(ask, outbound)
    sent = outbound.body.get("tools") or ()
    loaded = [tool.get("name", "") for tool in sent if not tool.get("defer_loading")]
    outbound.advice = toolbox.advice(loaded)
    simple = (t.name for t in ask.prompt.tools if schemas.requires_nothing(t.schema))
    outbound.expected = Expected(need_no_input=frozenset(simple))
    return outbound


def stated_limit(ask: Ask) -> int | None:
    """The model's output limit, if a rejection has named it."""
    stated = _STATED_LIMIT.search(ask.complaints)
    return int(stated[1]) if stated else None


def _max_tokens(ask: Ask) -> int:
    limit = stated_limit(ask) or ask.target.facts.max_output
    return min(ask.max_tokens, limit or ask.max_tokens)


def _lower_effort(ask: Ask, body: Json) -> None:
    """In the terms that the client used, since a model may know only one of the two."""
    budget = ask.prompt.thinking_budget
    if budget:
        most = _BUDGETS.get(ask.effort, budget)
        body["thinking"] = {**body["thinking"], "budget_tokens": min(budget, most)}
    if ask.prompt.effort or not budget:
        body.update(_with_effort(body, ask))
        body["messages"] = [
            _with_effort(message, ask) if _sets_effort(message) else message
            for message in body["messages"]
        ]


def _sets_effort(message: Json) -> bool:
    return "effort" in (message.get("output_config") or ())


def _with_effort(holder: Json, ask: Ask) -> Json:
    config = holder.get("output_config") or {}
    return {**holder, "output_config": {**config, "effort": ask.effort}}


def _fit_thinking_budget(ask: Ask, body: Json) -> None:
    """With a budget, a tool loop must begin with thinking, and the budget must fit."""
    max_tokens = body["max_tokens"]
    budget = body["thinking"].get("budget_tokens") or 0
    was_lowered = max_tokens < ask.prompt.max_tokens
    is_too_large = was_lowered and budget >= max_tokens
    if not ask.old_thinking:
        mending.stop_thinking(body)
    elif is_too_large and max_tokens <= mending.SMALLEST_THINKING_BUDGET:
        mending.stop_thinking(body)
    elif is_too_large:
        body["thinking"] = {**body["thinking"], "budget_tokens": max_tokens - 1}


def _simplify(ask: Ask, outbound: Outbound) -> None:
    request = PlainRequest(ask, may_judge=is_claude(ask))
    body = request.body(outbound.body)
    headers = request.headers(outbound.headers, body)
    if request.changes:  # else it would be the same request, only spelled otherwise
        outbound.body, outbound.headers = body, headers
        outbound.simplified = sorted(request.changes)


def _is_plain(reply: Message) -> bool:
    """Asking this first saves a hundredth of a 400 KB request's work."""
    return _PLAIN_PARTS.issuperset(map(type, reply.parts))


def _as_it_was_sent(reply: Message) -> Message:
    """An upstream that does not sign its thinking gets it back without our mark."""
    parts: list[Part] = []
    for part in reply.parts:
        if _is_marked(part):
            part = structs.replace(part, extras={**part.extras, "signature": ""})
        parts.append(part)
    return reply.with_parts(parts)


def _is_marked(part: Part) -> bool:
    return isinstance(part, Thought) and bool(marks.read_signature(part.signature)[0])


def _without_foreign_calls(reply: Message) -> Message:
    """Claude rejects another provider's server calls, so they become text."""
    if not any(map(_is_anothers_call, reply.parts)):
        return reply
    parts: list[Part] = []
    for part in reply.parts:
        if _is_anothers_call(part):
            parts.append(Text(describe(written_block(part))))
        else:  # its citations would point into what is now text
            extras = {k: v for k, v in part.extras.items() if k != "citations"}
            parts.append(structs.replace(part, extras=extras))
    return reply.with_parts(parts)


def _is_anothers_call(part: Part) -> bool:
    if isinstance(part, ToolResult):  # in a reply, so of a server's call
        return not _SERVER_CALL_ID.fullmatch(part.call_id)
    if not isinstance(part, Foreign):
        return False
    if part.type_name == "server_tool_use":
        return not _SERVER_CALL_ID.fullmatch(part.awaits or "")
    if part.answers is None or part.type_name == "mcp_tool_result":
        return False
    return not _SERVER_CALL_ID.fullmatch(part.answers)
