"""Responses streams on which the fuzzer found the checker and the decoder at odds."""

from copy import deepcopy

import pytest
from msgspec.json import encode

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.frames import Think, responses_events
from streamkeel.lab.replay_run import Replay
from streamkeel.lab.responses_frames import numbered
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn
from streamkeel.protocols.responses.frontend import RESPONSES
from tools.fuzz.exchanges import parsed
from tools.fuzz.targets import TARGETS


@pytest.mark.parametrize("index", [None, 0, 9])
@pytest.mark.parametrize("kind", ["output_text.delta", "output_item.done"])
async def test_an_event_with_a_wrong_index_is_known_by_its_id(
    autojump_clock, kind, index
):
    events = responses_events([Think("Hm."), "One", " two", " three."])
    *_, last = (event for event in events if event["type"] == f"response.{kind}")
    last["output_index"] = index
    result = await Replay("responses", b"".join(numbered(events))).run()
    assert (result.violations, result.seen.text) == ([], "One two three.")


async def test_two_messages_may_share_an_index(autojump_clock):
    def done(text, **named):
        item = {"type": "message", "content": text, **named}
        return {"type": "response.output_item.done", "output_index": 0, "item": item}

    events = [done("One.", id="a"), done(" Two.", id="b"), done(" Three.")]
    events.append({"type": "response.completed", "response": {}})
    result = await Replay("responses", b"".join(numbered(events))).run()
    assert (result.violations, result.seen.text) == ([], "One. Two. Three.")


@pytest.mark.parametrize("kind", ["additional_tools", "item_reference"])
async def test_an_item_that_could_not_come_back_is_asked_again(autojump_clock, kind):
    created, *rest = responses_events(["One."])
    item = {"type": kind}
    odd = {"type": "response.output_item.done", "output_index": 9, "item": item}
    plays = [Play(numbered([created, *more, *rest])) for more in ([odd], [])]
    posted = CALLERS["responses"].ask(Question())
    async with open_rig(config_for("responses"), in_turn(*plays)) as rig:
        seen = await rig.send(posted.body, path=posted.path)
    assert CALLERS["responses"].gist(seen).text == "One."
    assert kind.encode() not in seen.body


def stated_again(kind, text):
    """A message's end, then another statement of it, and no list of items at last."""
    *events, _ = responses_events(["One", " two."])
    again = deepcopy(next(e for e in events if e["type"] == f"response.{kind}"))
    if "item" in again:
        again["item"]["content"][0]["text"] = text
    else:
        events.remove(again)
        again["text"] = text
    ending = {"type": "response.completed", "response": {}}
    return Replay("responses", b"".join(numbered([*events, again, ending])))


@pytest.mark.parametrize("kind", ["output_text.done", "output_item.done"])
@pytest.mark.parametrize("text", ["One two.", "One two. Three."])
async def test_a_late_statement_loses_no_text(autojump_clock, kind, text):
    result = await stated_again(kind, text).run()
    assert (result.violations, result.seen.text) == ([], text)


@pytest.mark.parametrize("kind", ["output_text.done", "output_item.done"])
async def test_a_late_statement_that_differs_is_a_failure(autojump_clock, kind):
    result = await stated_again(kind, "Other words.").run()
    assert result.violations == []
    assert "this reply is incomplete" in result.seen.text


@pytest.mark.parametrize("loses_one", [False, True])
async def test_an_empty_statement_of_a_part_is_none(autojump_clock, loses_one):
    events = responses_events(["One", " two", " three", " four", " five."])
    deltas = [e for e in events if e["type"] == "response.output_text.delta"]
    [done] = [e for e in events if e["type"] == "response.output_text.done"]
    events.insert(events.index(deltas[3]), {**done, "text": ""})
    frames = numbered(events)
    if loses_one:
        del frames[events.index(deltas[1])]
    else:
        rest = {**done, "content_index": 1, "text": " four five."}
        frames = numbered([rest if event is done else event for event in events])
    result = await Replay("responses", b"".join(frames)).run()
    assert (result.violations, result.seen.text) == ([], "One two three four five.")


CALL = {"id": "fc_1", "call_id": "call_1", "name": "read"}
ITEMS = {
    "reasoning": {"id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]},
    "function_call": {**CALL, "arguments": "{}"},
    "custom_tool_call": {**CALL, "input": "x"},
    "message": {"id": "msg_1", "content": [{"type": "output_text", "text": "One."}]},
}


@pytest.mark.parametrize("field", ["content", "summary", "arguments", "input"])
@pytest.mark.parametrize("kind", ITEMS)
def test_an_odd_field_gets_no_later_request_refused(kind, field):
    item = {"type": kind, **ITEMS[kind]}
    answer = {"type": "message", "id": "msg_2", "content": "Two."}
    for value in (None, 0, "x", {}, ["x"], [{"type": "reasoning_text"}]):
        odd = {**item, field: value}
        for added, done in ((odd, item), (item, odd)):
            events = [
                {"type": "response.output_item.added", "item": added},
                {"type": "response.output_item.done", "item": done},
                {"type": "response.output_item.done", "item": answer},
                {"type": "response.completed", "response": {}},
            ]
            TARGETS["responses-native"].check(b"".join(numbered(events)))


def test_a_history_may_give_the_other_kind_of_input_as_null():
    call = {"type": "function_call", **CALL, "arguments": '{"a":1}', "input": None}
    body = encode({"model": "m", "input": [call]})
    [message] = parsed(RESPONSES, "/v1/responses", body).messages
    assert message.parts[0].arguments == {"a": 1}
