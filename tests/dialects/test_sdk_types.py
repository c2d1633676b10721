"""The validators can fail."""

import pytest
from dialects.sdk_types import check_gemini, check_openai, check_responses

HELLO = {"role": "user", "parts": [{"text": "hi"}]}
USER = {"role": "user", "content": "hi"}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.mark.parametrize(
    "fault",
    [
        {"metadata": {}},
        {
            "contents": [
                {"role": "user", "parts": [{"text": "hi", "cache_control": {}}]}
            ]
        },
        {"contents": [HELLO, HELLO]},
        {
            "contents": [
                HELLO,
                {"role": "model", "parts": [{"functionCall": {"name": "f"}}]},
                HELLO,
            ]
        },
        {"generationConfig": {"maxOutputTokens": "many"}},
        {"generationConfig": {"thinkingConfig": {"thinkingLevel": "MAX"}}},
        {
            "generationConfig": {
                "thinkingConfig": {"thinkingLevel": "LOW", "thinkingBudget": 1}
            }
        },
        {
            "tools": [
                {
                    "functionDeclarations": [
                        {"name": "a b", "parametersJsonSchema": {"type": "object"}}
                    ]
                }
            ]
        },
    ],
)
@pytest.mark.filterwarnings("ignore:MAX is not a valid")
def test_gemini(fault):
    check_gemini({"contents": [HELLO]})
    with pytest.raises((AssertionError, ValueError)):
        check_gemini({"contents": [HELLO], **fault})


@pytest.mark.parametrize(
    "fault",
    [
        {"top_k": 1},
        {"reasoning_effort": "some"},
        {"tool_choice": "auto"},
        {"messages": [{"role": "user"}]},
        {"messages": [{**USER, "reasoning": "x"}]},
        {
            "messages": [
                {
                    "role": "user",
                    "content": [{"type": "text", "text": "hi", "cache_control": {}}],
                }
            ]
        },
        {"messages": [USER, {"role": "assistant", "tool_calls": [CALL]}, USER]},
        {
            "tools": [
                {"type": "function", "function": {"name": "f", "input_examples": []}}
            ]
        },
    ],
)
def test_openai(fault):
    good = {"model": "m", "stream": True, "messages": [USER]}
    check_openai(good)
    with pytest.raises(AssertionError):
        check_openai({**good, **fault})


SAID = {"type": "message", "role": "user", "content": "hi"}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}
MADE = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}


@pytest.mark.parametrize(
    "fault",
    [
        {"stop": ["x"]},
        {"reasoning": {"effort": "some"}},
        {"max_output_tokens": 1},
        {"tool_choice": "auto"},
        {"input": [{**SAID, "content": [{"type": "text", "text": "hi"}]}]},
        {"input": [SAID, MADE, SAID]},
        {"input": [SAID, THOUGHT, SAID]},
        {"tools": [{"type": "function", "name": "f", "parameters": {}}]},
    ],
)
def test_responses(fault):
    good = {"model": "m", "stream": True, "input": [SAID]}
    check_responses(good)
    with pytest.raises(AssertionError):
        check_responses({**good, **fault})
