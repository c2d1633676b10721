"""Client requests that the fuzzer found."""

import pytest

from streamkeel.lab.client import question
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn


async def test_a_tool_result_in_a_system_message_is_refused_by_name(autojump_clock):
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Done."}
    async with open_rig(config_for("gemini"), in_turn(Play())) as rig:
        seen = await rig.send(
            question(messages=[{"role": "system", "content": [result]}])
        )
    assert seen.status == 400
    assert "belongs in a user message" in seen.json["error"]["message"]


async def test_a_tool_result_inside_a_document_is_refused_by_name(autojump_clock):
    source = {
        "type": "content",
        "content": [{"type": "tool_result", "tool_use_id": "toolu_1"}],
    }
    message = {"role": "user", "content": [{"type": "document", "source": source}]}
    async with open_rig(config_for("openai"), in_turn(Play())) as rig:
        seen = await rig.send(question(messages=[message]))
    assert seen.status == 400
    message = seen.json["error"]["message"]
    assert "source.content[0]: a `tool_result` block cannot be inside" in message


@pytest.mark.parametrize("kind", ["functionCall", "functionResponse"])
async def test_a_function_inside_a_gemini_response_is_refused(autojump_clock, kind):
    result = {"name": "read", "parts": [{kind: {"name": "read"}}]}
    body = {"contents": [{"parts": [{"functionResponse": result}]}]}
    async with open_rig(config_for("openai"), in_turn(Play())) as rig:
        seen = await rig.send(body, path="/v1beta/models/m:generateContent")
    assert seen.status == 400
    assert "functionResponse.parts[0]: a function's" in seen.json["error"]["message"]
