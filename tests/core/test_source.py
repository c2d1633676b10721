"""A request that needs no change goes upstream in the client's own bytes."""

import json

import pytest
from core.helpers import cut_after, gateway
from plays import says

from streamkeel.core import marks
from streamkeel.core.failure import Cause
from streamkeel.core.frontend import Request
from streamkeel.lab.client import question
from streamkeel.protocols.anthropic.frontend import MESSAGES

ASKED = {"role": "user", "content": "Go on."}
WORDS = "A keel keeps a boat from sliding sideways when the wind is on the beam, and"


def spaced(**fields):
    """In a spelling that we would never write."""
    return json.dumps(question(**fields), indent=3).encode()


async def sent_for(data, *plays, model="claude-test", more=""):
    plays = (*plays, says("one two"))
    async with gateway("anthropic", *plays, model=model, more=more) as rig:
        await rig.send(data)
    return rig.upstream.requests


async def test_an_unchanged_request_keeps_its_bytes(autojump_clock):
    [request] = await sent_for(spaced())
    assert request.data == spaced()


async def test_half_a_character_is_mended_all_the_same(autojump_clock):
    [request] = await sent_for(spaced(system="cut \ud83d"))
    assert request.body["system"] == "cut \ufffd"


async def test_a_repaired_history_is_sent_repaired(autojump_clock):
    cut = {"role": "assistant", "content": f"Half\n\n{marks.notice(Cause.RESET)}"}
    [request] = await sent_for(spaced(messages=[ASKED, cut, ASKED]))
    assert b"Half" in request.data
    assert b"streamkeel" not in request.data


@pytest.mark.parametrize(
    ("fields", "options", "wanted"),
    [
        ({"stream": False}, {}, {"stream": True}),
        ({}, {"model": "other"}, {"model": "other"}),
        ({}, {"more": "body = { top_k = 3 }"}, {"top_k": 3}),
    ],
)
async def test_any_other_change_is_sent(fields, options, wanted, autojump_clock):
    [request] = await sent_for(spaced(**fields), **options)
    assert request.body.items() >= wanted.items()


async def test_a_resume_is_sent_as_one(autojump_clock):
    first, second, *_ = await sent_for(spaced(), cut_after(WORDS))
    assert first.data == spaced()
    assert len(second.body["messages"]) > len(first.body["messages"])


@pytest.mark.parametrize("name", [b"model", rb"mod\u0065l"])
@pytest.mark.parametrize("before", [b"", b'"top_k":3,'])
async def test_only_the_model_that_was_routed_is_sent(before, name, autojump_clock):
    [request] = await sent_for(b'{%b"%b":"dearer",%b' % (before, name, spaced()[1:]))
    assert b"dearer" not in request.data


def test_a_count_keeps_no_second_copy():
    request = Request("/v1/messages/count_tokens", "", [], spaced())
    assert MESSAGES.parse(request, room=2**20, counting=True).source == b""
