"""The official SDK reads our replies, over real loopback sockets."""

import os
from functools import partial

import anthropic
import pytest
import trio
from contract.streams import NAMES, replay_of

from streamkeel.lab.client import question
from streamkeel.lab.demo_stage import gateway_at, listening
from streamkeel.lab.faults import Fault
from streamkeel.lab.rig import config_for
from streamkeel.lab.upstream import ScriptedUpstream, in_turn

FAILING = [
    "anthropic/error",
    "gemini/error_as_bare_json",
    "gemini/malformed_call",
    "openai/error_after_length",
    "responses/failed",
]
REQUEST = {
    "model": "claude-test",
    "max_tokens": 1000,
    "messages": question()["messages"],
}


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def read(url, stream):
    with anthropic.Anthropic(
        base_url=url, api_key="unused", max_retries=0, timeout=60
    ) as sdk:
        try:
            if not stream:
                return sdk.messages.create(**REQUEST)
            with sdk.messages.stream(**REQUEST) as events:
                return events.get_final_message()
        except anthropic.APIStatusError as error:
            return error


async def sdk_reads(name, fault=None, before=b"", stream=True):
    replay = replay_of(name)
    upstream = ScriptedUpstream(in_turn(replay.play(fault, replay.body.index(before))))
    async with listening(upstream.handle) as upstream_url:
        idle = 2 if fault is Fault.STALL else 60
        more = f"[recovery]\nattempts = 0\n[timeouts]\nidle = {idle}\nkeepalive = 0.5"
        async with gateway_at(
            config_for(replay.dialect, more, url=upstream_url)
        ) as url:
            return await trio.to_thread.run_sync(partial(read, url, stream))


@pytest.mark.filterwarnings(
    "ignore:Pydantic serializer warnings"
)  # about block types that it does not know
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", [name for name in NAMES if name not in FAILING])
async def test_a_healthy_reply(name, stream):
    message, ours = (
        await sdk_reads(name, stream=stream),
        (await replay_of(name).run()).seen,
    )
    assert (message.model, message.stop_reason) == ("claude-test", ours.stop_reason)
    assert message.usage.output_tokens == ours.message["usage"]["output_tokens"]
    for field in ("type", "text", "thinking", "name", "input"):
        assert [getattr(block, field, None) for block in message.content] == [
            b.get(field) for b in ours.blocks
        ]


@pytest.mark.parametrize("fault", Fault)
async def test_a_reply_cut_in_its_text(fault):
    message = await sdk_reads("gemini/thinking_text", fault, before=b" grip.")
    thinking, text = message.content
    assert (thinking.thinking, message.stop_reason) == ("Hm.", "max_tokens")
    assert text.text.startswith("Keels add\n\n[streamkeel: ")


async def test_a_reply_cut_in_its_thinking():
    message = await sdk_reads("anthropic/thinking_text", Fault.EOF, before=b"c2ln")
    thinking, notice = message.content
    assert thinking.signature.startswith("streamkeel:")
    assert (
        notice.text
        == "[streamkeel: the upstream stream ended early; this reply is incomplete]"
    )


async def test_a_reply_cut_in_its_second_call():
    message = await sdk_reads("anthropic/parallel_calls", Fault.EOF, before=b"wind")
    assert [block.type for block in message.content] == ["tool_use", "text"]
    assert (message.content[0].input, message.stop_reason) == (
        {"at": "Åland ⛵"},
        "tool_use",
    )


@pytest.mark.parametrize(("before", "stream"), [(b"Hm.", True), (b" grip.", False)])
async def test_a_failure_before_anything_is_committed_is_an_api_error(before, stream):
    error = await sdk_reads("gemini/thinking_text", Fault.EOF, before, stream)
    assert isinstance(error, anthropic.InternalServerError)
    assert (
        'upstream "up": the upstream stream ended early'
        in error.body["error"]["message"]
    )
