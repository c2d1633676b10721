"""Whatever befell a native reply, its provider takes the next turn."""

import pytest
from core.helpers import gateway
from frontends.responses_talk import (
    ANSWER,
    AS_CODEX,
    READ,
    ask,
    gist,
    output,
    request,
    sent,
    user,
)
from plays import error, says

from streamkeel.lab import responses_frames as script
from streamkeel.lab.callers.responses import response_of
from streamkeel.lab.model import rest_of
from streamkeel.lab.upstream import Play, json_play


class Linking:
    """As OpenAI does, it takes reasoning only with the item that followed it.

    Its first reply is cut after so many frames.
    """

    def __init__(self, cut_at=None):
        self.cut_at = cut_at
        self.replies = 0
        self.rejections = []
        self._followers = {}

    def __call__(self, request):
        ids = {item.get("id") for item in request.body["input"]}
        for reasoning, follower in self._followers.items():
            if (reasoning in ids) != (follower in ids):
                self.rejections.append((reasoning, follower))
                missing = "'reasoning' item" if follower in ids else "following item"
                return error(400, f"Item was provided without its required {missing}.")
        self.replies += 1
        frames = self._frames(self.replies, rest_of(ANSWER, request))
        if self.replies == 1 and self.cut_at:
            return Play(frames[: self.cut_at], "reset")
        return Play(frames)

    def _frames(self, n, text):
        search = {"type": "web_search_call", "id": f"ws_{n}", "action": {}}
        followers = {
            f"ws_{n}": script.whole_item(search),
            f"msg_{n}": script.message([text[:300], text[300:]], f"msg_{n}"),
            f"fc_c{n}": script.function_call("read", ['{"path":', '"a"}'], f"c{n}"),
        }
        items = []
        for follower, events in followers.items():
            self._followers[f"rs_{follower}"] = follower
            items += [script.reasoning(["Hm."], "sealed", f"rs_{follower}"), events]
        events = script.reply(items, script.counts(9, 9))
        for event in (events[0], events[-1]):
            event["response"].update(id=f"resp_{n}", store=True)
        return script.numbered(events)


def next_turn(items):
    answer = {"type": "function_call_output", "output": "Long."}
    return request(user("Go."), *items, {**answer, "call_id": items[-1]["call_id"]})


async def test_a_cut_at_any_frame_leaves_a_history_that_is_taken(autojump_clock):
    for at in range(1, 32):
        provider = Linking(at)
        async with gateway("responses", provider) as rig:
            seen = await ask(rig, request(user("Go."), tools=[READ]))
            assert gist(seen).text.endswith(ANSWER), at
            assert gist(await ask(rig, next_turn(output(seen)))).ending == "call", at
        assert provider.rejections == [], at


async def test_a_history_that_has_lost_its_reasoning_is_mended(autojump_clock):
    provider = Linking()
    async with gateway("responses", provider) as rig:
        items = output(await ask(rig, request(user("Go."))))
        kept = [item for item in items if item["type"] != "reasoning"]
        assert gist(await ask(rig, next_turn(kept))).ending == "call"
    assert len(provider.rejections) == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_mended_reply_ends_under_the_id_that_is_stored(autojump_clock, stream):
    async with gateway("responses", Linking(cut_at=5)) as rig:
        seen = await ask(rig, request(user("Go."), stream=stream))
    assert response_of(seen)["id"] == "resp_2"


async def test_reasoning_that_another_provider_sealed_is_left_out(autojump_clock):
    words = "Could not decrypt the provided encrypted_content."
    refusal = json_play(400, {"code": "invalid-argument", "error": words})
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "theirs"}
    said = {"role": "assistant", "content": "So."}
    async with gateway("responses", refusal, says("Yes."), model="m") as rig:
        seen = await ask(rig, request(user("Go."), thought, said, user("More.")))
    assert gist(seen).text == "Yes." and b"theirs" not in rig.upstream.requests[1].data


async def test_a_call_id_is_changed_only_if_it_is_repeated(autojump_clock):
    call = {"type": "function_call", "call_id": "functions.read:0", "name": "read"}
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "1"}
    items = [user("Go."), call, result, result, call, result, call, user("Stop.")]
    async with gateway("responses", says("Yes.")) as rig:
        await ask(rig, request(*items))
    ids = [item["call_id"] for item in sent(rig)["input"] if "call_id" in item]
    first, second, third = ids[0], ids[3], ids[5]
    assert ids == [first] * 3 + [second] * 2 + [third] * 2
    assert first == call["call_id"] and len({first, second, third}) == 3


async def test_codex_cannot_ask_for_events_with_no_number(autojump_clock):
    header = "x-codex-exclude-stream-fields"
    async with gateway("responses", says("Yes.")) as rig:
        await ask(rig, headers={**AS_CODEX, header: "delta.sequence_number"})
    [passed] = rig.upstream.requests
    assert header not in passed.headers and "thread-id" in passed.headers


async def test_an_answer_that_is_joined_to_a_commentary_is_final(autojump_clock):
    def saying(text, phase):
        message = script.message([text], phase=phase)
        return script.numbered(script.reply([message], script.counts(9, 9)))

    def goes_on(request):
        return Play(saying(rest_of(ANSWER, request), "final_answer"))

    cut = Play(saying(ANSWER[:300], "commentary")[:-1], "reset")
    async with gateway("responses", cut, goes_on) as rig:
        seen = await ask(rig)
    assert (gist(seen).text, output(seen)[-1]["phase"]) == (ANSWER, "final_answer")
