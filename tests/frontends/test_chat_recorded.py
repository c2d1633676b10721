"""Providers' recorded streams, as a Chat Completions client gets them."""

import pytest
from core.helpers import gateway
from dialects.test_recorded import FAILING, payloads
from frontends.chatting import UPSTREAMS, chat, gist
from plays import NO_RECOVERY

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.messages import MESSAGES_CALLER
from streamkeel.lab.upstream import Play


def recordings(folder, dialect):
    files = sorted((folder / dialect).glob("*.sse"))
    assert files
    for file in files:
        if f"{dialect}/{file.stem}" not in FAILING:
            yield file.stem, file.read_bytes()


def values_in(value, name):
    """Each value that has this name, at any depth."""
    if isinstance(value, dict):
        if value.get(name):
            yield value[name]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from values_in(item, name)


@pytest.mark.parametrize("dialect", UPSTREAMS)
async def test_it_gets_the_text_and_calls_that_a_messages_client_gets(
    autojump_clock, recorded_streams, dialect
):
    for name, data in recordings(recorded_streams, dialect):
        async with gateway(dialect, Play([data]), more=NO_RECOVERY) as rig:
            theirs = await rig.send(MESSAGES_CALLER.ask(Question()).body)
            ours = gist(await chat(rig, stream_options={"include_usage": True}))
        wanted = MESSAGES_CALLER.gist(theirs)
        assert (name, ours.text, ours.calls) == (name, wanted.text, wanted.calls)
        assert (name, ours.output_tokens) == (name, wanted.output_tokens)


async def test_on_its_own_protocol_the_providers_fields_arrive(
    autojump_clock, recorded_streams
):
    fields = (
        "signature",
        "system_fingerprint",
        "provider",
        "cost",
        "cost_in_usd_ticks",
    )
    met = set()
    for name, data in recordings(recorded_streams, "openai"):
        async with gateway("openai", Play([data]), more=NO_RECOVERY) as rig:
            document = (await chat(rig, stream=False)).json
        for field in fields:
            if given := list(values_in(payloads(data), field)):
                met.add(field)
                assert given[-1] in values_in(document, field), (name, field)
    assert met == set(fields)
