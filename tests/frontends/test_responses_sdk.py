"""The official SDK reads our Responses, over real loopback sockets."""

import os

import openai
import pytest
import trio
from core.helpers import cut_after
from frontends.responses_talk import EVERY_DIALECT, PATCH, READ, user
from openai.types.responses import Response, ResponseStreamEvent
from plays import NO_RECOVERY, error, says
from pydantic import TypeAdapter

from streamkeel.lab.demo_stage import gateway_at, listening
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn, json_play

each_dialect = pytest.mark.parametrize("dialect", EVERY_DIALECT)
ASKED = {"model": "m", "input": "Hello.", "tools": [READ, PATCH]}


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


async def with_sdk(use, dialect, *plays):
    def run(url):
        options = {"api_key": "unused", "max_retries": 0, "timeout": 60}
        with openai.OpenAI(base_url=f"{url}/v1", **options) as sdk:
            try:
                return use(sdk.responses)
            except openai.APIError as raised:
                return raised

    more = f"{NO_RECOVERY}[timeouts]\nkeepalive = 0.1"
    async with (
        listening(ScriptedUpstream(in_turn(*plays)).handle) as upstream_url,
        gateway_at(config_for(dialect, more, url=upstream_url)) as url,
    ):
        return await trio.to_thread.run_sync(run, url)


def gathered(responses):
    with responses.stream(**ASKED) as stream:
        return [event.type for event in stream], stream.get_final_response()


def raw_events(responses):
    return [event.to_dict() for event in responses.create(**ASKED, stream=True)]


def whole(responses):
    return responses.create(**ASKED)


@each_dialect
async def test_a_tool_loop(dialect):
    def loop(responses):
        _, first = gathered(responses)
        [call] = [item for item in first.output if item.type == "function_call"]
        result = {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": "5",
        }
        history = [user("Hello."), *first.output, result]
        return first, call, responses.create(**{**ASKED, "input": history})

    reply = says(Think("Hm."), "Let me ", "look.", Call("read", {"path": "x"}))
    first, call, second = await with_sdk(loop, dialect, reply, says("Five."))

    assert (first.output_text, call.arguments) == ("Let me look.", '{"path":"x"}')
    assert (second.status, second.output_text) == ("completed", "Five.")
    Response.model_validate(second.to_dict())


async def test_each_event_has_the_fields_that_the_sdk_requires():
    calls = Call("read", {}, "a"), Call("apply_patch", {"input": "+x"}, "b")
    events = await with_sdk(raw_events, "gemini", says(Think("Hm."), "So.", *calls))

    shape = TypeAdapter(ResponseStreamEvent)
    typed = [shape.validate_python(e) for e in events if e["type"] != "keepalive"]
    assert len({event.type for event in typed}) == 17


async def test_keepalives_do_no_harm():
    kinds, response = await with_sdk(gathered, "gemini", says("A", "B", every=0.4))

    assert "keepalive" in kinds and response.output_text == "AB"


@each_dialect
@pytest.mark.parametrize("use", [gathered, raw_events, whole])
async def test_a_cut_reply_raises(dialect, use):
    raised = await with_sdk(use, dialect, cut_after("Half", silence=0.05))

    assert isinstance(raised, openai.APIError) and "was lost" in raised.message


async def test_a_limit_is_incomplete():
    response = await with_sdk(whole, "gemini", says("Half", stop="max_tokens"))

    assert response.status == "incomplete"
    assert response.incomplete_details.reason == "max_output_tokens"


async def test_an_overflow_has_its_code():
    raised = await with_sdk(whole, "anthropic", error(400, "prompt is too long"))

    assert (raised.status_code, raised.code) == (400, "context_length_exceeded")


async def test_tokens_are_counted():
    def count(responses):
        return responses.input_tokens.count(**ASKED).input_tokens

    assert await with_sdk(count, "anthropic", json_play(200, {"input_tokens": 7})) == 7
