"""Upstream streams that the fuzzer found."""

import json
import re

import pytest

from streamkeel.lab.client import question
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.replay_run import Replay
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn
from streamkeel.protocols.translation.schemas import parameters


@pytest.mark.parametrize(
    ("dialect", "key"), [("gemini", b"text"), ("openai", b"content")]
)
async def test_a_key_that_is_not_utf8_does_not_lose_its_text_unseen(
    dialect, key, autojump_clock
):
    first, second, *rest = frames(dialect, ["One", " two", " three."])
    mangled = second.replace(key, key[:2] + b"\xff" + key[2:])
    result = await Replay(dialect, b"".join([first, mangled, *rest])).run()
    assert result.violations == []
    assert result.seen.text.startswith("One\n\n[streamkeel: ")


async def test_an_unknown_deltas_field_is_not_taken_for_a_calls_input(autojump_clock):
    *opening, stop, delta, end = frames("anthropic", ["One."])
    odd = {
        "type": "content_block_delta",
        "index": 0,
        "delta": {"type": "new_delta", "partial_json": '{"a":'},
    }
    body = b"".join(
        [*opening, f"data: {json.dumps(odd)}\n\n".encode(), stop, delta, end]
    )
    for stream in (False, True):
        result = await Replay("anthropic", body).judge(Play([body]), stream=stream)
        assert result.violations == []
        assert result.seen.text == "One."


async def test_the_checker_bears_a_null_field_in_a_block(autojump_clock):
    body = b"".join(frames("anthropic", ["One."])).replace(
        b'"text":""', b'"text":"","partial_json":null'
    )
    assert b"partial_json" in body
    assert (await Replay("anthropic", body).run()).violations == []


@pytest.mark.parametrize("before", [[], ["Checking."]])
async def test_a_gemini_part_with_both_text_and_a_call_loses_neither(
    before, autojump_clock
):
    body = b"".join(frames("gemini", [*before, Call("read", {})]))
    result = await Replay(
        "gemini", body.replace(b'{"functionCall"', b'{"text":"Now.","functionCall"')
    ).run()
    assert result.violations == []
    assert result.seen.text == "".join([*before, "Now."])
    assert result.seen.blocks[-1]["name"] == "read"


async def test_an_error_inside_an_ordinary_anthropic_event_is_a_failure(autojump_clock):
    body = b"".join(frames("anthropic", ["One."]))
    failing = body.replace(
        b'{"type":"message_stop"',
        b'{"error":{"type":"api_error"},"type":"message_stop"',
    )
    result = await Replay("anthropic", failing).run()
    assert result.violations == []
    assert result.seen.text.startswith("One.\n\n[streamkeel: ")


async def test_a_server_call_with_no_id_never_reaches_the_history(autojump_clock):
    body = b"".join(frames("anthropic", ["One.", Call("web_search", {})]))
    nameless = body.replace(
        b'"type":"tool_use","id":"call_1"', b'"type":"server_tool_use","id":{}'
    )
    result = await Replay("anthropic", nameless).run()
    assert result.violations == []
    assert [block["type"] for block in result.seen.blocks] == ["text"]


async def test_an_unknown_delta_sets_no_field_of_a_collected_text_block(autojump_clock):
    start, block, delta, *rest = frames("anthropic", ["One."])
    unknown = delta.replace(
        b'"text_delta","text":"One."', b'"future_delta","citations":7'
    )
    async with open_rig(
        config_for("anthropic"), in_turn(Play([start, block, delta, unknown, *rest]))
    ) as rig:
        assert (await rig.send(question(stream=False))).blocks == [
            {"type": "text", "text": "One."}
        ]


def test_branches_inside_each_other_do_not_multiply_a_schema():
    inner = {"description": "x" * 100_000}
    for _ in range(50):
        inner = {"properties": {"p": inner}}
    branches = [{"$ref": "#/$defs/a" + "/properties/p" * n} for n in range(50)]
    schema = {"$defs": {"a": inner}, "anyOf": branches}
    assert len(json.dumps(parameters(schema))) < 4 * len(json.dumps(schema))


@pytest.mark.parametrize("name", ["type", "content", "model", "usage"])
@pytest.mark.parametrize("stream", [False, True])
async def test_an_endings_stray_field_does_not_replace_the_messages_own(
    autojump_clock, name, stream
):
    body = b"".join(frames("anthropic", ["One."]))
    odd, count = re.subn(rb'"stop_reason": ?"', rb'"%b":0,\g<0>' % name.encode(), body)
    result = await Replay("anthropic", odd).judge(Play([odd]), stream=stream)
    assert (count, result.violations, result.seen.text) == (1, [], "One.")


@pytest.mark.parametrize("kind", ["tool_removal", "image", "server_tool_use"])
async def test_a_block_that_could_not_come_back_is_not_passed_on(autojump_clock, kind):
    start, *rest = frames("anthropic", ["One."])
    opening = {"type": "content_block_start", "content_block": {"type": kind}}
    events = [opening, {"type": "content_block_stop"}]
    odd = [f"data: {json.dumps({**e, 'index': 9})}\n\n".encode() for e in events]
    result = await Replay("anthropic", b"".join([start, *odd, *rest])).run()
    assert result.violations == []
    assert kind.encode() not in result.seen.body
