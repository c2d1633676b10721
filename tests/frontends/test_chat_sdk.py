"""The official `openai` SDK reads our replies, over real loopback sockets."""

import os

import openai
import pydantic
import pytest
import trio
from core.helpers import cut_after
from frontends.chatting import CALL, READ, UPSTREAMS, result, user
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from plays import NO_RECOVERY, error, says

from streamkeel.lab.demo_stage import gateway_at, listening
from streamkeel.lab.frames import Think
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn

ASKED = {"model": "any", "messages": [user("Read.")]}
on_each_upstream = pytest.mark.parametrize("dialect", UPSTREAMS)


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


async def with_sdk(use, dialect, script, more=""):
    """What `use` makes of an SDK client, and the upstream's requests."""

    def run(url):
        with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", timeout=30) as sdk:
            return use(sdk)

    upstream = ScriptedUpstream(script)
    async with (
        listening(upstream.handle) as upstream_url,
        gateway_at(config_for(dialect, more, url=upstream_url)) as url,
    ):
        return await trio.to_thread.run_sync(run, url), upstream.requests


def whole(sdk, **fields):
    response = sdk.chat.completions.with_raw_response.create(**fields)
    return ChatCompletion.model_validate_json(response.content)


def gathered(sdk, **fields):
    usage = {"include_usage": True}
    with sdk.chat.completions.stream(**fields, stream_options=usage) as events:
        for event in events:
            if event.type == "chunk":
                ChatCompletionChunk.model_validate(event.chunk.to_dict())
        return events.get_final_completion()


@on_each_upstream
@pytest.mark.parametrize("ask", [whole, gathered])
async def test_a_tool_loop_that_replays_the_sdks_own_message(dialect, ask):
    def loop(sdk):
        first = ask(sdk, **ASKED, tools=[READ])
        message = first.choices[0].message
        messages = [user("Read."), message, result(message.tool_calls[0].id)]
        return first, ask(sdk, model="any", messages=messages, tools=[READ])

    plays = says(Think("Hm."), "Look.", CALL), says(Think("So."), "Done.")
    (first, second), requests = await with_sdk(loop, dialect, in_turn(*plays))

    assert first.choices[0].finish_reason == "tool_calls"
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (100, 3)
    assert second.choices[0].message.content == "Done."
    replayed = "Hm." if dialect == "openai" else "c2lnbmF0dXJl"
    assert replayed in str(requests[1].body)


@on_each_upstream
@pytest.mark.parametrize("start", [Think("Hm"), "Half an ans"])
async def test_a_cut_reply_raises(dialect, start):
    def read(sdk):
        with pytest.raises(openai.APIError, match="this reply is incomplete"):
            list(sdk.chat.completions.create(**ASKED, stream=True))
        with pytest.raises(openai.APIError, match="this reply is incomplete"):
            gathered(sdk, **ASKED)
        with pytest.raises(openai.InternalServerError, match="connection was lost"):
            whole(sdk.with_options(max_retries=0), **ASKED)

    _, requests = await with_sdk(read, dialect, cut_after(start), NO_RECOVERY)

    assert len(requests) == 3


async def test_it_obeys_the_retry_hints():
    def ask(sdk):
        answer = whole(sdk, **ASKED).choices[0].message.content
        with pytest.raises(openai.RateLimitError) as caught:
            whole(sdk, **ASKED)
        return answer, caught.value.code

    plays = error(503), says("Yes."), error(429, code="insufficient_quota")
    told, requests = await with_sdk(ask, "openai", in_turn(*plays), NO_RECOVERY)

    assert (told, len(requests)) == (("Yes.", "insufficient_quota"), 3)


class Boat(pydantic.BaseModel):
    keels: int


@on_each_upstream
async def test_it_parses_an_answer_and_lists_the_models(dialect):
    def ask(sdk):
        [model] = sdk.models.list()
        assert sdk.models.retrieve(model.id) == model
        asked = {**ASKED, "model": model.id, "response_format": Boat}
        return sdk.chat.completions.parse(**asked).choices[0].message.parsed

    parsed, _ = await with_sdk(ask, dialect, says('{"keels": 2}'))

    assert parsed == Boat(keels=2)
