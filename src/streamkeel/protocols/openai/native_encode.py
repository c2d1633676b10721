"""A chat completions client's own request, changed as little as possible."""

from streamkeel.core.dialect import Ask, Expected, Outbound
from streamkeel.core.effort import asked_level
from streamkeel.core.failure import Headers, Json
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.openai import encode, legacy
from streamkeel.protocols.openai.native_messages import native_messages
from streamkeel.protocols.openai.parse import stated_limit
from streamkeel.protocols.translation import openai_terms, schemas, toolbox, tuning

LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")
_SAMPLING = ("temperature", "top_p", "top_k")
_TUNING = (*LIMIT_FIELDS, *_SAMPLING, "reasoning_effort", "parallel_tool_calls")
# They say who may see or keep the prompt, so no form goes without them.
_BINDING = ("provider", "store")
_STANDARD_FIELDS = "only the basic fields"  # a change of the plain form
# They speak of the client's account, its reply or its retries, and not of ours.
_CLIENTS_ALONE = (b"openai-organization", b"openai-project", b"accept", b"x-stainless-")


def is_renamed(ask: Ask) -> bool:
    """Then the client could not know what the model takes."""
    return ask.target.model != ask.prompt.model


def request(ask: Ask, limit_field: str) -> Outbound:
    prompt = ask.prompt
    remade = (*LIMIT_FIELDS, *legacy.FIELDS, "stream_options")
    body = {name: value for name, value in prompt.extras.items() if name not in remade}
    body.update(model=ask.target.model, messages=native_messages(ask), stream=True)
    if not Complaint.STREAM_OPTIONS.found_in(ask.complaints):
        options = object_in(prompt.extras, "stream_options")
        body["stream_options"] = {**options, "include_usage": True}
    if limit := _limit(ask):
        body[limit_field] = limit
    if is_renamed(ask) and not ask.target.facts.sampling:
        _drop(body, _SAMPLING)
    _set_effort(ask, body)
    expected = _mend(ask, body)
    names = [tool.name for tool in prompt.tools]
    return Outbound(
        "/chat/completions",
        body,
        _headers(ask),
        unlimited=_exceeds_the_clients_limit(ask, body.get(limit_field)),
        expected=expected,
        advice=toolbox.advice(names),
    )


def as_plain_form(ask: Ask, translated: Outbound) -> Outbound:
    """The plain form is that of any other client, so it has no unknown field."""
    given = ask.prompt.extras
    translated.body.update({name: given[name] for name in _BINDING if name in given})
    left_out = given.keys() - translated.body.keys() - {*_TUNING, "stream_options"}
    if left_out:
        translated.simplified = sorted([*translated.simplified, _STANDARD_FIELDS])
    return translated


def _limit(ask: Ask) -> int | None:
    if stated_limit(ask.prompt.extras) is None:
        return None
    if is_renamed(ask):
        return openai_terms.output_limit(ask, set())
    return ask.max_tokens


def _exceeds_the_clients_limit(ask: Ask, sent: int | None) -> bool:
    if stated_limit(ask.prompt.extras) is None:
        return False
    return sent is None or sent > ask.max_tokens


def _set_effort(ask: Ask, body: Json) -> None:
    """In the form that the client used, and at a level that the model has."""
    levels = ask.target.facts.thinking_levels
    if ask.effort and isinstance(body.get("reasoning"), dict):
        body["reasoning"] = {**body["reasoning"], "effort": ask.effort}
        _drop(body["reasoning"], ("max_tokens",))
        _drop(body, ("reasoning_effort",))
        return
    is_stated = bool(body.get("reasoning_effort"))
    wanted = ask.effort
    if is_stated and is_renamed(ask):
        wanted = ask.effort or asked_level(ask.prompt)
    if wanted is None:
        return
    if levels is None:  # an unknown model
        if is_stated:
            body["reasoning_effort"] = wanted
    elif not is_renamed(ask) and levels:
        body["reasoning_effort"] = tuning.nearest_level(wanted, levels)
    else:
        _drop(body, ("reasoning_effort",))
        body.update(encode.thinking_at(wanted, ask))


def _mend(ask: Ask, body: Json) -> Expected:
    """Meets the upstream's complaints. Says what the decoder must then see to."""
    complaints, prompt = ask.complaints, ask.prompt
    if Complaint.TUNING.found_in(complaints):
        named = [name for name in _TUNING if name in complaints and name in body]
        _drop(body, tuple(named) or _TUNING)
    if encode.must_stop_thinking(ask):
        body["reasoning_effort"] = "none"
    instructions = []
    if prompt.schema and Complaint.JSON_SCHEMA.found_in(complaints):
        body["response_format"] = {"type": "json_object"}
        instructions.append(openai_terms.json_instruction(prompt.schema))
    if Complaint.TOOL_CHOICE.found_in(complaints):
        _choose_by_the_list(ask, body)
    if openai_terms.forces_in_words(ask):
        instructions.append(openai_terms.MUST_CALL)
    if instructions:
        _instruct(body, "\n\n".join(instructions))
    simple = (t.name for t in prompt.tools if schemas.requires_nothing(t.schema))
    return Expected(
        one_call=prompt.choice.one_call,
        some_call=openai_terms.forces_in_words(ask),
        need_no_input=frozenset(simple),
    )


def _choose_by_the_list(ask: Ask, body: Json) -> None:
    """Offer only the tools that the model may call."""
    choice = body.pop("tool_choice", None)
    forced = ask.prompt.choice.name
    offered = [t.extras for t in ask.prompt.tools if forced in (None, t.name)]
    body["tools"] = [tool for tool in offered if tool]
    if choice == "none" or not body["tools"]:
        _drop(body, ("tools", "parallel_tool_calls"))


def _instruct(body: Json, words: str) -> None:
    """Many chat templates take only one system message."""
    match body["messages"]:
        case [{"role": "system", "content": str(system)} as first, *rest]:
            body["messages"] = [{**first, "content": f"{system}\n\n{words}"}, *rest]
        case messages:
            body["messages"] = [{"role": "system", "content": words}, *messages]


def _headers(ask: Ask) -> Headers:
    headers = crossing.without_credentials(ask.prompt.headers)
    return [pair for pair in headers if not pair[0].startswith(_CLIENTS_ALONE)]


def _drop(body: Json, names: tuple[str, ...]) -> None:
    for name in names:
        body.pop(name, None)
