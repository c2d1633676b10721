"""The body of a Responses request that is translated, apart from its input."""

from msgspec import structs

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Tool, ToolMode
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.responses.history import items_of
from streamkeel.protocols.translation import openai_terms, plain, tuning
from streamkeel.protocols.translation.conversation import Conversation, Declaration

PATH = "/responses"
LEAST_LIMIT = 16  # a lower one is rejected
_ANY_JSON = {"text": {"format": {"type": "json_object"}}}


def request(ask: Ask) -> Outbound:
    conversation = Conversation(ask)
    # These two may add to the system text.
    fields = {**_tools(ask, conversation), **_format(ask, conversation)}
    body = {
        "model": ask.target.model,
        "input": items_of(ask, conversation),
        "stream": True,
        "store": False,
        **fields,
        **_options(ask, conversation),
    }
    limit = openai_terms.output_limit(ask, conversation.changes)
    if limit is not None:
        limit = body["max_output_tokens"] = max(limit, LEAST_LIMIT)
    expected = openai_terms.expected(ask, conversation)
    if search := conversation.search:
        expected = structs.replace(
            expected,
            allowed_domains=search.allowed_domains,
            blocked_domains=search.blocked_domains,
        )
    return Outbound(
        PATH,
        body,
        tool_names=conversation.tool_names,
        unlimited=limit is None or limit > ask.max_tokens,
        expected=expected,
        simplified=sorted(conversation.changes),
        advice=conversation.advice,
    )


def _options(ask: Ask, conversation: Conversation) -> Json:
    hints, tuned = _hints(ask, conversation), _tuning(ask, conversation)
    if not ask.plain:
        return {**hints, **tuned}
    for left_out, change in ((hints, plain.NO_HINTS), (tuned, plain.NO_TUNING)):
        if left_out:
            conversation.changes.add(change)
    return {}


def _hints(ask: Ask, conversation: Conversation) -> Json:
    facts = ask.target.facts
    hints: Json = {}
    if facts.cache_key:
        hints["prompt_cache_key"] = openai_terms.cache_key(ask.prompt)
    if facts.cache_mark and ask.prompt.wants_cache:
        hints["cache_control"] = {"type": "ephemeral"}
    wanted = []
    if facts.thinking_levels != ():  # OpenAI sends it unasked, but its copies may not
        wanted.append("reasoning.encrypted_content")
    if conversation.search:
        wanted.append("web_search_call.action.sources")
    if wanted and not Complaint.INCLUDE.found_in(ask.complaints):
        hints["include"] = wanted
    return hints


def _tuning(ask: Ask, conversation: Conversation) -> Json:
    if Complaint.TUNING.found_in(ask.complaints):
        return {}
    prompt = ask.prompt
    asked = {"temperature": prompt.temperature, "top_p": prompt.top_p}
    fields = tuning.sampling(ask, asked)
    if reasoning := _reasoning(ask, searches=bool(conversation.search)):
        fields["reasoning"] = reasoning
    if conversation.functions and prompt.choice.one_call:
        fields["parallel_tool_calls"] = False
    return fields


def _reasoning(ask: Ask, *, searches: bool) -> Json:
    levels, wanted = ask.target.facts.thinking_levels, tuning.wanted_level(ask)
    if not levels:
        return {}
    if wanted == "none" and "claude" in ask.target.model:
        return {}  # Claude thinks only when asked
    if searches:  # a model cannot search at this level
        levels = tuple(level for level in levels if level != "minimal") or levels
    reasoning: Json = {}
    if wanted:
        reasoning["effort"] = tuning.nearest_level(wanted, levels)
    thinks = reasoning.get("effort") != "none"
    if thinks and not Complaint.SUMMARY.found_in(ask.complaints):
        reasoning["summary"] = "auto"
    return reasoning


def _format(ask: Ask, conversation: Conversation) -> Json:
    schema = ask.prompt.schema
    if schema is None:
        return {}
    if not schema:  # the upstream wants the word in the prompt
        conversation.instruct("Answer with only JSON.")
        return _ANY_JSON
    if openai_terms.schema_in_words(ask, conversation):
        return _ANY_JSON
    named = {"name": "answer", "schema": schema, "strict": False}
    return {"text": {"format": {"type": "json_schema", **named}}}


def _tools(ask: Ask, conversation: Conversation) -> Json:
    functions, mode = openai_terms.tools_on_offer(ask, conversation)
    tools = list(map(_function, functions))
    if conversation.search:
        tools.append(_search(conversation.search))
        if conversation.search.blocked_domains:
            blocked = ", ".join(conversation.search.blocked_domains)
            conversation.instruct(f"Use no source from these domains: {blocked}.")
    if not tools:
        return {}
    if mode is ToolMode.AUTO:
        return {"tools": tools}
    return {"tools": tools, "tool_choice": _choice(ask, conversation)}


def _choice(ask: Ask, conversation: Conversation) -> str | Json:
    choice, search = ask.prompt.choice, conversation.search
    if choice.mode is ToolMode.NONE:
        return "none"
    if conversation.forced is None:
        return "required"
    if search is None or choice.name != search.name:
        return {"type": "function", "name": conversation.forced}
    if not conversation.functions:
        return "required"
    only_search = [{"type": "web_search"}]
    return {"type": "allowed_tools", "mode": "required", "tools": only_search}


def _function(function: Declaration) -> Json:
    """Unless told otherwise, the upstream makes every optional argument required."""
    return {
        "type": "function",
        "name": function.name,
        "description": function.description,
        "parameters": function.schema,
        "strict": False,
    }


def _search(tool: Tool) -> Json:
    if not tool.allowed_domains:
        return {"type": "web_search"}
    filters = {"allowed_domains": list(tool.allowed_domains)}
    return {"type": "web_search", "filters": filters}
