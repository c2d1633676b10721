"""Translated requests, checked against the providers' own SDK types.

An unknown field fails. The SDKs' types say nothing of order or names, so the
documented rules for those are checked too.
"""

import collections.abc
import json
import re
import types
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin

from google.genai import types as genai
from openai._types import SequenceNotStr
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.input_token_count_params import InputTokenCountParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import get_type_hints, is_typeddict

# What compatible providers add to an assistant message or its calls, and want back.
EXTENSIONS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
# DeepSeek's and OpenRouter's own fields of a request.
OPTIONS = {"thinking": {"type": "disabled"}, "cache_control": {"type": "ephemeral"}}


_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence, SequenceNotStr)


class _GeminiBody(genai._common.BaseModel):
    contents: list[genai.Content]
    system_instruction: genai.Content | None = None
    tools: list[genai.Tool] | None = None
    tool_config: genai.ToolConfig | None = None
    generation_config: genai.GenerationConfig | None = None
    continuation_token: str | None = None


def check_gemini(body):
    """Raises unless `body` is a legal generateContent or countTokens request."""
    if "generateContentRequest" in body:
        assert list(body) == ["generateContentRequest"]
        body = dict(body["generateContentRequest"])
        assert body.pop("model").startswith("models/")
    request = _GeminiBody.model_validate_json(json.dumps(body))
    _check_enums(request)

    contents = request.contents
    assert [c.role for c in contents] == [
        ("user", "model")[i % 2] for i in range(len(contents))
    ]
    calls = []
    for content in contents:
        assert content.parts
        assert all(part.text != "" for part in content.parts)
        responses = [
            part.function_response for part in content.parts if part.function_response
        ]
        assert [(r.id, r.name) for r in responses] == [
            (call.id, call.name) for call in calls
        ]
        calls = [part.function_call for part in content.parts if part.function_call]
    assert not calls, "a call has no response"

    functions = [
        function
        for tool in request.tools or ()
        for function in tool.function_declarations or ()
    ]
    _check_names([function.name for function in functions], r"[A-Za-z_][\w.:-]{0,127}")
    assert all(
        function.parameters_json_schema["type"] == "object" for function in functions
    )
    thinking = request.generation_config and request.generation_config.thinking_config
    if thinking:
        assert thinking.thinking_budget is None or thinking.thinking_level is None


def _check_enums(value):
    """The SDK only warns of a value that an enum lacks."""
    if isinstance(value, genai._common.CaseInSensitiveEnum):
        assert value.name in type(value).__members__, (
            f"{value.name} is no {type(value).__name__}"
        )
    elif isinstance(value, list):
        for item in value:
            _check_enums(item)
    elif isinstance(value, genai._common.BaseModel):
        _check_enums([item for _, item in value])


def check_openai(body):
    """Raises unless `body` is a legal streaming chat request, but for `EXTENSIONS`."""
    messages = [_standard(message) for message in body["messages"]]
    standard = {
        name: value
        for name, value in body.items()
        if (name, value) not in OPTIONS.items()
    }
    fault = _fault(
        {**standard, "messages": messages}, CompletionCreateParamsStreaming, "body"
    )
    assert fault is None, fault

    waiting = []
    for index, message in enumerate(messages):
        assert message["role"] != "system" or index == 0, (
            "many chat templates reject a later one"
        )
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, "a result has no call"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, "a call has no result"
        waiting = [call["id"] for call in message.get("tool_calls", ())]
        _check_names(waiting, r".{1,40}")
    assert not waiting, "a call has no result"
    _check_names(
        [tool["function"]["name"] for tool in body.get("tools", ())], r"[\w-]{1,64}"
    )
    assert body.get("tools") or not {
        "tools",
        "tool_choice",
        "parallel_tool_calls",
    } & set(body)


def check_responses(body):
    """Raises unless `body` is a legal request to stream a response, or to count one."""
    shape = ResponseCreateParamsStreaming if "stream" in body else InputTokenCountParams
    standard = dict(item for item in body.items() if item not in OPTIONS.items())
    fault = _fault(standard, shape, "body")
    assert fault is None, fault
    assert body.get("max_output_tokens", 16) >= 16

    items, waiting = body["input"], []
    for item, after in zip(items, [*items[1:], {}], strict=True):
        if item["type"] == "function_call":
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            assert item["call_id"] in waiting, "a result has no call"
            waiting.remove(item["call_id"])
        elif item["type"] == "reasoning":
            assert item.get("encrypted_content") or item.get("content"), "not stored"
            assert after.get("id"), "reasoning lacks the item that followed it"
        elif item["role"] == "user":
            assert not waiting, "a call has no result"
    assert not waiting, "a call has no result"
    calls = [item["call_id"] for item in items if item["type"] == "function_call"]
    _check_names(calls, r".{1,64}")
    tools = body.get("tools", ())
    _check_names([tool["name"] for tool in tools if "name" in tool], r"[\w-]{1,64}")
    assert tools or not {"tools", "tool_choice", "parallel_tool_calls"} & set(body)


CHECKS = {"gemini": check_gemini, "openai": check_openai, "responses": check_responses}


def _check_names(names, pattern):
    assert len(set(names)) == len(names), names
    assert all(re.fullmatch(pattern, name, re.ASCII) for name in names), names


def _standard(message):
    if message.get("role", "assistant") != "assistant":
        return message
    kept = {name: value for name, value in message.items() if name not in EXTENSIONS}
    return (
        {**kept, "tool_calls": list(map(_standard, kept["tool_calls"]))}
        if "tool_calls" in kept
        else kept
    )


@cache
def _fields(shape):
    marked = get_type_hints(shape, include_extras=True)
    required = {
        name
        for name, hint in marked.items()
        if getattr(get_origin(hint), "_name", "") == "Required"
    }
    return get_type_hints(shape), required


def _fault(value, shape, where):
    """Why `value` is not a `shape`, or None.

    pydantic would skip `Iterable` fields and unknown keys.
    """
    origin, arguments = get_origin(shape), get_args(shape)
    if shape in (object, Any):
        return None
    if origin in (Union, types.UnionType):
        faults = [_fault(value, option, where) for option in arguments]
        return max(faults, key=len) if all(faults) else None
    if origin is Literal:
        return None if value in arguments else f"{where}: wrong value"
    if is_typeddict(shape) and isinstance(value, dict):
        hints, required = _fields(shape)
        if odd := (set(value) - set(hints)) | (required - set(value)):
            return f"{where}: unknown or missing {sorted(odd)}"
        inner = [(item, hints[name], f"{where}.{name}") for name, item in value.items()]
    elif origin is dict and isinstance(value, dict):
        inner = [
            (item, arguments[1], f"{where}.{name}") for name, item in value.items()
        ]
    elif origin in _LISTS and isinstance(value, list):
        inner = [
            (item, arguments[0], f"{where}[{index}]")
            for index, item in enumerate(value)
        ]
    else:
        fits = type(value) is shape or (shape is float and type(value) is int)
        return None if fits else f"{where}: wrong type"
    return next(filter(None, (_fault(*item) for item in inner)), None)
