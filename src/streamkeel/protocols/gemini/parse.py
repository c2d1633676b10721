"""A Gemini request as a `Prompt`."""

from functools import partial

from streamkeel.clients import client_of
from streamkeel.clients.gemini_cli import GEMINI_CLI
from streamkeel.core.failure import Failure, HttpError, Json
from streamkeel.core.frontend import Request
from streamkeel.core.prompt import Part, Prompt
from streamkeel.protocols.estimate import estimate_tokens
from streamkeel.protocols.gemini import addresses
from streamkeel.protocols.gemini.google_schema import json_schema
from streamkeel.protocols.gemini.read_contents import messages_of, parts_of
from streamkeel.protocols.gemini.read_tools import tools_of
from streamkeel.protocols.gemini.request_shapes import (
    GenerateFields,
    GenerationFields,
    listed,
    read,
    thinking_config,
)
from streamkeel.protocols.gemini.stream_writer import split_ending
from streamkeel.protocols.json_body import decode
from streamkeel.protocols.parsing import NO_LIMIT
from streamkeel.protocols.translation.conversation import unsupported

_LONGEST_MODEL = 512
_JSON = "application/json"


def parse(request: Request, *, room: int, counting: bool) -> Prompt:
    address = addresses.model_path(request.path)
    if address is None or not 0 < len(address.model) <= _LONGEST_MODEL:
        raise HttpError(400, f"a model's name has 1 to {_LONGEST_MODEL} characters")
    given, size = decode(request.body, room)
    body = _body(given, counting)
    config = _config(body)
    thinking = thinking_config(body)
    system = _system(body)
    messages = messages_of(listed(body["contents"]))
    tools, choice = tools_of(body)
    query = addresses.harmless_query(request.query)
    prompt = Prompt(
        protocol="gemini",
        client=client_of(request.headers, GEMINI_CLI),
        model=address.model,
        stream=address.method == "streamGenerateContent",
        system=system,
        messages=messages,
        tools=tools,
        choice=choice,
        max_tokens=config.max_output_tokens or NO_LIMIT,
        stop_sequences=config.stop_sequences or (),
        schema=_schema(config),
        thinks=thinking.thinking_budget != 0,  # Gemini thinks unless it is told not to
        thinking_budget=max(thinking.thinking_budget or 0, 0) or None,
        effort=(thinking.thinking_level or "").lower() or None,
        temperature=config.temperature,
        top_p=config.top_p,
        top_k=None if config.top_k is None else int(config.top_k),
        wants_cache=True,  # Google caches unasked, so its clients never ask
        may_be_shortened=False,
        untranslatable=_untranslatable(body, config),
        extras=body,
        headers=request.headers,
        path=request.path,
        query=query,
        received=request.received,
        length=len(request.body),
        size=size,
        estimate_tokens=partial(estimate_tokens, system, messages, tools),
    )
    if query == addresses.AS_EVENTS:
        prompt.split_ending = split_ending
    else:
        prompt.stream_type = _JSON.encode()
    return prompt


def _body(given: object, counting: bool) -> Json:
    if not isinstance(given, dict):
        raise HttpError(400, "the request body must be a JSON object")
    fields = read(given, GenerateFields, "")
    if counting and fields.generate_content_request:
        return _body(given["generateContentRequest"], counting=False)
    if not fields.contents:
        raise HttpError(400, "`contents` must hold at least one message")
    return given


def _config(body: Json) -> GenerationFields:
    config = read(body.get("generationConfig"), GenerationFields, "generationConfig")
    if (config.candidate_count or 1) > 1:
        problem = "`candidateCount` must be 1; send a request for each candidate"
        raise HttpError(400, f"streamkeel: {problem}")
    return config


def _system(body: Json) -> list[Part]:
    given = body.get("systemInstruction")
    if isinstance(given, str):
        given = body["systemInstruction"] = {"parts": [{"text": given}]}
    return parts_of(given or {}, "systemInstruction")


def _schema(config: GenerationFields) -> Json | None:
    given = config.response_json_schema or config.response_schema
    if config.response_mime_type == _JSON:
        return json_schema(given or {})
    if given and config.response_mime_type is None:
        return json_schema(given)
    return None


def _untranslatable(body: Json, config: GenerationFields) -> Failure | None:
    modalities = {name.upper() for name in config.response_modalities or ()}
    uses = {
        "cachedContent": body.get("cachedContent"),
        "continuationToken": body.get("continuationToken"),
        "responseModalities": modalities - {"TEXT"},
        "responseFormat": config.response_format,
        "responseLogprobs": config.response_logprobs,
        "responseMimeType": config.response_mime_type
        not in (None, _JSON, "text/plain"),
    }
    for name, is_used in uses.items():
        if is_used:
            return unsupported(f"this `{name}` works only on a Gemini upstream")
    return None
