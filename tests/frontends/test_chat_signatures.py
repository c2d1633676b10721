"""Signed thinking comes back, however little of a reply a client keeps."""

import base64
import json
import random
import zlib

import pytest
from core.helpers import gateway, two_targets
from frontends.chatting import CALL, READ, UPSTREAMS, called, chat, result, sent, user
from plays import error, says

from streamkeel.core import marks
from streamkeel.lab.callers.chat_contract import gathered
from streamkeel.lab.frames import Call, Think
from streamkeel.protocols.openai import keepsakes
from streamkeel.protocols.openai.keepsakes import Keepsake

SIGNATURE = "c2lnbmF0dXJl"
STAND_IN = "skip_thought_signature_validator"


async def loop(rig, change_id=lambda call_id: call_id):
    """One step, replayed with only its text and each call's id, name and arguments."""
    reply = gathered(await chat(rig, tools=[READ]))
    ids = [change_id(call["id"]) for call in reply.calls]
    calls = [called(call_id)["tool_calls"][0] for call_id in ids]
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    return await chat(rig, user("Read."), message, *map(result, ids), tools=[READ])


async def test_gemini_gets_its_signature_and_its_id_back(autojump_clock):
    async with gateway("gemini", says(Think("Hm."), "Look.", CALL)) as rig:
        await loop(rig)

    call = {"id": "call_1", "name": "read", "args": {"path": "a.txt"}}
    assert sent(rig)["contents"][1]["parts"] == [
        {"text": "Look."},
        {"functionCall": call, "thoughtSignature": SIGNATURE},
    ]


@pytest.mark.parametrize("call_id", ["toolu_01A", "call_1"])
async def test_claude_gets_each_thought_exactly_and_in_its_place(
    autojump_clock, call_id
):
    call = Call("read", {"path": "a.txt"}, call_id)
    items = Think(" Hm, ⛵\n"), "One ⛵.", Think("More."), "Two.", call
    async with gateway("anthropic", says(*items)) as rig:
        await loop(rig)

    *blocks, use = sent(rig)["messages"][1]["content"]
    assert blocks == [
        {"type": "thinking", "thinking": " Hm, ⛵\n", "signature": SIGNATURE},
        {"type": "text", "text": "One ⛵."},
        {"type": "thinking", "thinking": "More.", "signature": SIGNATURE},
        {"type": "text", "text": "Two."},
    ]
    assert len(use["id"]) < 40


async def test_thinking_between_two_calls_stays_between_them(autojump_clock):
    items = Think("One."), CALL, Think("Two."), Call("read", {}, "call_2")
    async with gateway("anthropic", says(*items)) as rig:
        await loop(rig)

    blocks = sent(rig)["messages"][1]["content"]
    assert [block.get("thinking") for block in blocks] == ["One.", None, "Two.", None]


async def test_openai_gets_its_encrypted_reasoning_back(autojump_clock):
    async with gateway("responses", says(Think("Hm."), CALL)) as rig:
        await loop(rig)

    [item] = [item for item in sent(rig)["input"] if item.get("type") == "reasoning"]
    assert item["encrypted_content"] == SIGNATURE


@pytest.mark.parametrize(
    "change", [lambda i: i[:40], lambda i: i[:-3], str.lower, lambda i: "mine"]
)
async def test_a_client_that_changes_ids_loses_only_the_signature(
    autojump_clock, change
):
    async with gateway("gemini", says(Think("Hm."), CALL)) as rig:
        assert (await loop(rig, change)).status == 200

    assert sent(rig)["contents"][1]["parts"][0]["thoughtSignature"] == STAND_IN


async def test_a_budget_is_not_asked_of_claude_in_a_loop_that_lost_its_thinking(
    autojump_clock,
):
    async with gateway("anthropic", says("Done."), model="claude-haiku-4-5") as rig:
        history = user("Read."), called("mine"), result("mine")
        await chat(rig, *history, tools=[READ], reasoning_effort="high")

    assert "thinking" not in sent(rig)


@pytest.mark.parametrize("ending", ["Yes.", CALL])
async def test_what_no_id_can_carry_rides_in_reasoning_details(autojump_clock, ending):
    long = random.Random(1).randbytes(20_000).hex()
    async with gateway("anthropic", says(Think(long), ending)) as rig:
        reply = (await chat(rig, stream=False, tools=[READ])).json
        message = reply["choices"][0]["message"]
        ids = [call["id"] for call in message.get("tool_calls", ())]
        await chat(
            rig, user("Hi."), message, *map(result, ids), user("?"), tools=[READ]
        )

    assert all(len(call_id) < 40 for call_id in ids)
    assert sent(rig)["messages"][1]["content"][0]["thinking"] == long


@pytest.mark.parametrize("second", ["anthropic", "openai", "responses"])
async def test_another_provider_sees_nothing_of_it(autojump_clock, second):
    first = [says(Think("Secret."), CALL), error(401)]
    async with two_targets(first, [says("Done.")], kinds=("gemini", second)) as rig:
        reply = (await chat(rig, stream=False, tools=[READ])).json
        message = reply["choices"][0]["message"]
        call_id = message["tool_calls"][0]["id"]
        await chat(rig, user("Read."), message, result(call_id), tools=[READ])

    request = json.dumps(sent(rig))
    assert "Its text." in request
    assert not any(word in request for word in ("Secret", SIGNATURE, "streamkeel"))


def test_the_stored_forms_are_read_for_ever():
    packed = "eJyLjjbWUfLI1VPSUSouKUpNzM1OTc2xMrRKT83NzMvUNbRKTszJsUo2yslTio0FAEO3Do8"
    thoughts = [Keepsake(3, "Hm.", "streamkeel:1:gemini-1:call:c2ln")]
    call_id = f"toolu_skab_1-streamkeel1-{packed}"
    detail = {"type": "reasoning.encrypted", "data": f"streamkeel:1:thoughts:{packed}"}

    assert marks.bare_id(call_id) == "toolu_skab_1"
    assert keepsakes.in_id(call_id) == keepsakes.in_details([detail]) == thoughts


def test_thinking_that_repeats_itself_survives_but_nothing_unpacks_without_bound():
    thoughts = [Keepsake(0, "again " * 1000, "s")]
    bomb = zlib.compress(json.dumps([[0, "a" * 10**7, "s"]]).encode())
    packed = base64.urlsafe_b64encode(bomb).decode()

    assert keepsakes.in_id(keepsakes.id_with("a", thoughts)) == thoughts
    assert keepsakes.in_id(f"a-streamkeel1-{packed}") == []


@pytest.mark.parametrize("dialect", UPSTREAMS)
async def test_it_stays_here_when_the_history_moves_to_another_protocol(
    autojump_clock, dialect
):
    call_id = keepsakes.id_with("toolu_01A", [Keepsake(0, "Hm.", SIGNATURE)])
    use = {"type": "tool_use", "id": call_id, "name": "read", "input": {}}
    found = {"type": "tool_result", "tool_use_id": call_id, "content": "Its text."}
    history = [user("Read."), {"role": "assistant", "content": [use]}, user([found])]
    async with gateway(dialect, says("Done.")) as rig:
        await rig.send({"model": "any", "max_tokens": 9, "messages": history})

    request = json.dumps(sent(rig))
    assert "Its text." in request and "earlier tool call" not in request
    assert "streamkeel" not in request


async def test_a_reply_never_goes_back_to_claude_ending_in_thinking(autojump_clock):
    async with gateway("anthropic", says("Yes.", Think("Hm."), "\n")) as rig:
        message = (await chat(rig, stream=False)).json["choices"][0]["message"]
        await chat(rig, user("Hi."), message, user("?"), reasoning_effort="high")

    assert sent(rig)["messages"][1]["content"] == [{"type": "text", "text": "Yes."}]
