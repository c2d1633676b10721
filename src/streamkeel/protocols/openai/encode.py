"""The body of a chat completions request, apart from its messages."""

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.failure import Json
from streamkeel.core.level import Level
from streamkeel.core.prompt import ToolMode
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.openai.messages import messages_of
from streamkeel.protocols.translation import openai_terms, plain, tuning
from streamkeel.protocols.translation.conversation import Conversation, unsupported

_CHOICES = {ToolMode.ANY: "required", ToolMode.NONE: "none"}


def request(ask: Ask, limit_field: str) -> Outbound:
    conversation = Conversation(ask)
    if conversation.search and conversation.needs_search:
        advice = "route this model to a Gemini or Anthropic upstream"
        raise unsupported(f"it has no web search; {advice}")
    # These two may add to the system text.
    fields = {**_tools(ask, conversation), **_format(ask, conversation)}
    messages = messages_of(ask, conversation)
    body = {"model": ask.target.model, "messages": messages, "stream": True, **fields}
    body.update(_options(ask, conversation))
    limit = openai_terms.output_limit(ask, conversation.changes)
    if limit is not None:
        body[limit_field] = limit
    if must_stop_thinking(ask):
        body["reasoning_effort"] = "none"
    return Outbound(
        "/chat/completions",
        body,
        tool_names=conversation.tool_names,
        unlimited=limit is None or limit > ask.max_tokens,
        expected=openai_terms.expected(ask, conversation),
        simplified=sorted(conversation.changes),
        advice=conversation.advice,
    )


def _options(ask: Ask, conversation: Conversation) -> Json:
    hints, tuned = _hints(ask), _tuning(ask, conversation)
    if not ask.plain:
        return {**hints, **tuned}
    if hints:
        conversation.changes.add(plain.NO_HINTS)
    if tuned:
        conversation.changes.add(plain.NO_TUNING)
    return {}


def _hints(ask: Ask) -> Json:
    facts = ask.target.facts
    hints: Json = {}
    # Writing to Claude's cache costs extra, so it is the client who decides.
    if facts.cache_mark and ask.prompt.wants_cache:
        hints["cache_control"] = {"type": "ephemeral"}
    if facts.cache_key:
        hints["prompt_cache_key"] = openai_terms.cache_key(ask.prompt)
    if not Complaint.STREAM_OPTIONS.found_in(ask.complaints):
        hints["stream_options"] = {"include_usage": True}
    return hints


def _tuning(ask: Ask, conversation: Conversation) -> Json:
    if Complaint.TUNING.found_in(ask.complaints):
        return {}
    prompt = ask.prompt
    asked = {"temperature": prompt.temperature, "top_p": prompt.top_p}
    thinking = thinking_at(tuning.wanted_level(ask), ask)
    fields = {**tuning.sampling(ask, asked), **thinking}
    if conversation.functions and prompt.choice.one_call:
        fields["parallel_tool_calls"] = False
    return fields


def thinking_at(wanted: Level | None, ask: Ask) -> Json:
    facts = ask.target.facts
    if wanted == "none" and facts.thinking_switch:
        return {"thinking": {"type": "disabled"}}
    if wanted == "none" and "claude" in ask.target.model:
        return {}  # Claude thinks only when asked
    if wanted and facts.thinking_levels:
        return {"reasoning_effort": tuning.nearest_level(wanted, facts.thinking_levels)}
    return {}


def must_stop_thinking(ask: Ask) -> bool:
    if Complaint.NO_THINKING.found_in(ask.complaints):
        return False  # it cannot
    return bool(Complaint.THINKING_WITH_TOOLS.found_in(ask.complaints))


def _format(ask: Ask, conversation: Conversation) -> Json:
    schema = ask.prompt.schema
    if schema is None:
        return {}
    if openai_terms.schema_in_words(ask, conversation):
        return {"response_format": {"type": "json_object"}}
    named = {"name": "answer", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


def _tools(ask: Ask, conversation: Conversation) -> Json:
    functions, mode = openai_terms.tools_on_offer(ask, conversation)
    choice: Json = {}
    if mode is ToolMode.NAMED and conversation.forced:
        named = {"name": conversation.forced}
        choice["tool_choice"] = {"type": "function", "function": named}
    elif mode in _CHOICES:
        choice["tool_choice"] = _CHOICES[mode]
    if not functions:
        return {}
    declared = (
        {"name": f.name, "description": f.description, "parameters": f.schema}
        for f in functions
    )
    return {"tools": [{"type": "function", "function": f} for f in declared], **choice}
