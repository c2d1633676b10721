"""A Messages request, made from the typed prompt alone."""

import re

import msgspec

from streamkeel.core.dialect import Ask, Expected, Outbound
from streamkeel.core.failure import Headers, Json
from streamkeel.core.prompt import Tool, ToolMode
from streamkeel.protocols.anthropic import encode, mending
from streamkeel.protocols.anthropic.plain_form import simplify_id
from streamkeel.protocols.anthropic.translated import answer_schema, turns
from streamkeel.protocols.anthropic.translated.manners import manners_of
from streamkeel.protocols.anthropic.translated.thinking import deliberation
from streamkeel.protocols.parsing import NO_LIMIT
from streamkeel.protocols.translation import plain, tuning
from streamkeel.protocols.translation.conversation import Conversation, as_json

_LIMIT_IF_UNKNOWN = 32_000  # servers that copy the protocol get this from Claude Code
_ROOM_IN_CONTEXT = re.compile(r"exceed context limit: (\d{1,9}) \+ \d+ > (\d{1,9})")
_SEARCH_NAME = "web_search"
_CHOICES = {ToolMode.ANY: "any", ToolMode.NONE: "none"}
_COUNTED = ("model", "system", "messages", "tools", "tool_choice")


class TranslatedRequest:
    """One attempt's body and headers. None of either is the client's own."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._manners = manners_of(ask)
        self._conversation = Conversation(turns.without_unreadable_media(ask))
        self._changes = self._conversation.changes
        self._thinking = deliberation(
            ask, self._manners, self._conversation.speeches, self._limit(thinks=False)
        )
        self.headers: Headers = [] if ask.plain else self._thinking.headers
        self.body = mending.without_rejected_hints(ask, self._body())

    def to_count(self) -> Json:
        return {name: self.body[name] for name in _COUNTED if name in self.body}

    def described(self, outbound: Outbound) -> Outbound:
        """With what its decoder and the person must know."""
        conversation = self._conversation
        outbound.tool_names = conversation.tool_names
        outbound.unlimited = self.body["max_tokens"] > self._ask.max_tokens
        outbound.expected = Expected(
            one_call=self._ask.prompt.choice.one_call,
            some_call=self._forces_in_words(),
            need_no_input=conversation.need_no_input,
        )
        outbound.simplified = sorted(self._changes)
        outbound.advice = conversation.advice
        return outbound

    def _body(self) -> Json:
        ask = self._ask
        # These two may add to the system text.
        body: Json = {"model": ask.target.model, **self._tools(), **self._format()}
        if self._conversation.system.strip():
            body["system"] = [turns.text_block(self._conversation.system)]
        body["messages"] = turns.messages_of(
            self._conversation.speeches, with_thinking=self._thinking.is_on
        )
        body["max_tokens"] = self._limit(thinks=self._thinking.is_on)
        body["stream"] = True
        # Claude rejects one of white space alone. The gateway watches for them all.
        if stops := [stop for stop in ask.prompt.stop_sequences if stop.strip()]:
            body["stop_sequences"] = stops
        if ask.plain:
            self._simplify(body)
        else:
            self._tune(body)
            for block in self._cache_points(body):
                block["cache_control"] = {"type": "ephemeral"}
        if ask.checkpoint:
            paused = msgspec.json.decode(ask.checkpoint)
            body["messages"].append({"role": "assistant", "content": paused})
        return body

    def _limit(self, *, thinks: bool) -> int:
        ask = self._ask
        limit = tuning.output_limit(ask, thinks=thinks)
        if limit >= NO_LIMIT and not ask.target.facts.max_output:
            limit = _LIMIT_IF_UNKNOWN
        for used, context in _ROOM_IN_CONTEXT.findall(ask.complaints):
            if int(context) - int(used) >= plain.MODEST_LIMIT:
                limit = min(limit, int(context) - int(used))
        return min(limit, encode.stated_limit(ask) or limit)

    def _forces_in_words(self) -> bool:
        is_forced = self._ask.prompt.choice.mode in (ToolMode.ANY, ToolMode.NAMED)
        has_functions = bool(self._conversation.functions)
        return is_forced and has_functions and not self._manners.forced_calls

    def _tools(self) -> Json:
        conversation = self._conversation
        functions = conversation.functions
        if self._forces_in_words():
            functions = [f for f in functions if conversation.forced in (None, f.name)]
        tools: list[Json] = []
        for function in functions:
            tool: Json = {"name": function.name, "input_schema": function.schema}
            if function.description:
                tool["description"] = function.description
            tools.append(tool)
        if conversation.search and self._offers_search():
            tools.append(_search_tool(conversation.search))
        if not tools:
            return {}
        choice = self._choice()
        if choice == {"type": "auto"}:
            return {"tools": tools}
        return {"tools": tools, "tool_choice": choice}

    def _offers_search(self) -> bool:
        conversation = self._conversation
        if any(function.name == _SEARCH_NAME for function in conversation.functions):
            return False  # that does the same work, and names must differ
        if conversation.needs_search:
            return True
        if not encode.is_claude(self._ask):
            return False
        if self._ask.plain:  # an organization or a cloud may have it turned off
            self._changes.add(plain.SIMPLE_TOOLS)
        return not self._ask.plain

    def _choice(self) -> Json:
        asked, forced = self._ask.prompt.choice, self._conversation.forced
        choice: Json = {"type": "auto"}
        if self._forces_in_words():
            self._conversation.instruct("You must answer with a tool call.")
        elif forced:
            choice = {"type": "tool", "name": forced}
        elif asked.mode in _CHOICES:
            choice = {"type": _CHOICES[asked.mode]}
        if asked.one_call and asked.mode is not ToolMode.NONE:
            choice["disable_parallel_tool_use"] = True
        return choice

    def _format(self) -> Json:
        schema = self._ask.prompt.schema
        if schema is None:
            return {}
        closed = answer_schema.enforceable(schema) if self._manners.schemas else None
        if closed and not self._ask.plain:
            enforced = {"type": "json_schema", "schema": closed}
            return {"output_config": {"format": enforced}}
        if closed:
            self._changes.add(plain.SCHEMA_IN_WORDS)
        instruction = "Answer with only one JSON value, in no code fence."
        if schema:
            instruction += f" It must fit this schema: {as_json(schema)}"
        self._conversation.instruct(instruction)
        return {}

    def _tune(self, body: Json) -> None:
        if self._thinking.field:
            body["thinking"] = self._thinking.field
        if self._thinking.effort:
            body.setdefault("output_config", {})["effort"] = self._thinking.effort
        body.update(self._sampling())

    def _sampling(self) -> Json:
        if self._thinking.is_on or not self._manners.sampling:
            return {}
        prompt = self._ask.prompt
        asked: Json = {"top_k": prompt.top_k}
        if prompt.temperature is None:  # it takes only one of the two
            asked["top_p"] = prompt.top_p
        else:
            asked["temperature"] = min(prompt.temperature, 1)  # others go up to 2
        return tuning.sampling(self._ask, asked)

    def _cache_points(self, body: Json) -> list[Json]:
        """The end of what is fixed, of this request, and of the one before it.

        Writing to the cache costs extra, so a lone question is not marked.
        """
        fixed: list[Json] = body.get("system") or body.get("tools") or []
        marked = fixed[-1:]
        messages = body["messages"]
        if "tools" in body or len(messages) > 1 or self._ask.prompt.wants_cache:
            asked = [message for message in messages if message["role"] == "user"]
            marked += [message["content"][-1] for message in asked[-2:]]
        return marked

    def _simplify(self, body: Json) -> None:
        if self._cache_points(body):
            self._changes.add(plain.NO_HINTS)
        if self._thinking.field or self._thinking.effort or self._sampling():
            self._changes.add(plain.NO_TUNING)
        if body["max_tokens"] > plain.MODEST_LIMIT:
            body["max_tokens"] = plain.MODEST_LIMIT
            self._changes.add(plain.LOWER_LIMIT)
        for message in body["messages"]:
            for block in message["content"]:
                simplify_id(block, self._changes)


def _search_tool(search: Tool) -> Json:
    tool: Json = {"type": "web_search_20250305", "name": _SEARCH_NAME}
    if search.allowed_domains:  # it takes only one of the two lists
        tool["allowed_domains"] = list(search.allowed_domains)
    elif search.blocked_domains:
        tool["blocked_domains"] = list(search.blocked_domains)
    return tool
