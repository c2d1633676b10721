"""The body of a Gemini request, apart from its contents."""

from typing import NamedTuple

from streamkeel.core.dialect import Ask, Expected, Outbound
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Tool, ToolMode
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.gemini.contents import contents_of
from streamkeel.protocols.translation import plain, tuning
from streamkeel.protocols.translation.conversation import Conversation, unsupported

_MODES = {ToolMode.ANY: "ANY", ToolMode.NAMED: "ANY", ToolMode.NONE: "NONE"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 8192}
_SMALLEST_BUDGET = 512
_DYNAMIC = -1  # the model decides
_MODEST_LIMIT = 8192  # every Gemini takes it, and thinking counts against it
IN_PIECES = "streamFunctionCallArguments"
_WHOLE_CALLS = "no streamed call arguments"  # a change of the plain form


class SearchSupport(NamedTuple):
    """How a platform takes Google Search."""

    excludes_domains: bool
    needs_flag_beside_tools: bool


def request(ask: Ask, path: str, support: SearchSupport) -> Outbound:
    conversation = Conversation(ask)
    body = prompt_body(ask, conversation, support)
    config = generation_config(ask, conversation.changes)
    body["generationConfig"] = {**config, **_json_schema(ask, body)}
    if ask.checkpoint:
        body["continuationToken"] = ask.checkpoint
    search = conversation.search
    expected = Expected(
        one_call=ask.prompt.choice.one_call,
        allowed_domains=search.allowed_domains if search else (),
        blocked_domains=search.blocked_domains if search else (),
    )
    return Outbound(
        path,
        body,
        tool_names=conversation.tool_names,
        unlimited=is_unlimited(config, ask),
        expected=expected,
        simplified=sorted(conversation.changes),
        advice=conversation.advice,
    )


def is_unlimited(config: Json, ask: Ask) -> bool:
    limit = config.get("maxOutputTokens")
    return limit is None or limit > ask.max_tokens


def asks_for_pieces(outbound: Outbound) -> bool:
    """Whether the request asks for calls' arguments as they are written."""
    config = outbound.body.get("toolConfig", {})
    return IN_PIECES in config.get("functionCallingConfig", {})


def prompt_body(ask: Ask, conversation: Conversation, support: SearchSupport) -> Json:
    body = {"contents": contents_of(ask, conversation)}
    tools: list[Json] = []
    config: Json = {}
    if conversation.functions:
        tools.append({"functionDeclarations": _declarations(conversation)})
        if calling := _calling_config(ask, conversation):
            config["functionCallingConfig"] = calling
    if not (conversation.needs_search or ask.target.facts.search_with_tools):
        conversation.search = None
    search = conversation.search
    if search and ask.prompt.choice.mode is not ToolMode.NONE:
        tools.append({"googleSearch": _search(ask, conversation, search, support)})
        if conversation.functions and support.needs_flag_beside_tools:
            config["includeServerSideToolInvocations"] = True
    optional: Json = {"tools": tools, "toolConfig": config}
    if conversation.system:
        optional["systemInstruction"] = {"parts": [{"text": conversation.system}]}
    return {**body, **{name: value for name, value in optional.items() if value}}


def _declarations(conversation: Conversation) -> list[Json]:
    return [
        {"name": f.name, "description": f.description, "parametersJsonSchema": f.schema}
        for f in conversation.functions
    ]


def _calling_config(ask: Ask, conversation: Conversation) -> Json:
    config = _calling_mode(ask, conversation)
    if not ask.target.facts.streams_calls or config.get("mode") == "NONE":
        return config
    return config | request_for_pieces(ask, conversation.changes)


def request_for_pieces(ask: Ask, changes: set[str]) -> Json:
    """For a model that can send a call in pieces, unless that may be its trouble."""
    if Complaint.STREAMED_CALLS.found_in(ask.complaints):
        return {}
    if ask.plain:
        changes.add(_WHOLE_CALLS)
        return {}
    return {IN_PIECES: True}


def _calling_mode(ask: Ask, conversation: Conversation) -> Json:
    if ask.prompt.choice.mode not in _MODES:
        return {}
    mode, forced = _MODES[ask.prompt.choice.mode], conversation.forced
    if not forced:
        return {"mode": mode}
    if any(function.name == forced for function in conversation.functions):
        return {"mode": mode, "allowedFunctionNames": [forced]}
    return {"mode": "NONE"}  # what is forced is the search


def _search(
    ask: Ask, conversation: Conversation, search: Tool, support: SearchSupport
) -> Json:
    if conversation.functions and not ask.target.facts.search_with_tools:
        problem = "cannot have web search and other tools in one request"
        raise unsupported(f"{ask.target.model} {problem}")
    allowed, blocked = search.allowed_domains, search.blocked_domains
    if allowed or blocked:
        wanted = " OR ".join(f"site:{domain}" for domain in allowed)
        terms = " ".join([wanted, *(f"-site:{domain}" for domain in blocked)]).strip()
        conversation.instruct(
            f"Add `{terms}` to every search query, and use only pages that fit it."
        )
    if blocked and support.excludes_domains:
        return {"excludeDomains": blocked}
    return {}


def _json_schema(ask: Ask, body: Json) -> Json:
    mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    if ask.prompt.schema is None or mode == "ANY":  # a forced call has no text to shape
        return {}
    uses_tools = "tools" in body and mode != "NONE"
    if uses_tools and not ask.target.facts.search_with_tools:
        problem = "cannot have a JSON schema and tools in one request"
        raise unsupported(f"{ask.target.model} {problem}")
    config: Json = {"responseMimeType": "application/json"}
    if ask.prompt.schema:  # an empty one asks for any JSON
        config["responseJsonSchema"] = ask.prompt.schema
    return config


def generation_config(ask: Ask, changes: set[str]) -> Json:
    if Complaint.TUNING.found_in(ask.complaints):
        return {}
    config = _tuning(ask)
    if not ask.plain:
        return config
    if len(config) > 1:
        changes.add(plain.NO_TUNING)
    if config["maxOutputTokens"] > _MODEST_LIMIT:
        changes.add(plain.LOWER_LIMIT)
    return {"maxOutputTokens": min(config["maxOutputTokens"], _MODEST_LIMIT)}


def _tuning(ask: Ask) -> Json:
    prompt, facts = ask.prompt, ask.target.facts
    thinking = thinking_config(ask)
    can_think = bool(facts.thinking_budget or facts.thinking_levels)
    thinks = can_think and thinking.get("thinkingBudget") != 0
    if thinks and prompt.thinks:
        thinking["includeThoughts"] = True
    limit = tuning.output_limit(ask, thinks=thinks)
    if facts.continues:  # the total over all requests; left out, it does not go on
        limit = max(limit, ask.max_tokens)
    asked = {
        "temperature": prompt.temperature,
        "topP": prompt.top_p,
        "topK": prompt.top_k,
    }
    config = {"maxOutputTokens": limit, **tuning.sampling(ask, asked)}
    if thinking:
        config["thinkingConfig"] = thinking
    return config


def thinking_config(ask: Ask) -> Json:
    facts, wanted = ask.target.facts, tuning.wanted_level(ask)
    if facts.thinking_budget:
        budget = _BUDGETS.get(wanted or "", _DYNAMIC)
        if wanted != "none" and ask.prompt.thinking_budget:
            budget = max(ask.prompt.thinking_budget, _SMALLEST_BUDGET)
        if budget != _DYNAMIC:
            least, most = facts.thinking_budget
            budget = min(max(budget, least), most)
        return {"thinkingBudget": budget}
    if facts.thinking_levels and wanted:
        level = tuning.nearest_level(wanted, facts.thinking_levels)
        return {"thinkingLevel": level.upper()}
    return {}
