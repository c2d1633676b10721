"""A far end's log, garbled. The near end ends the reply as it would after a cut."""

import json

import pytest

from streamkeel.lab.callers.known import CALLERS
from tools.fuzz.client_oracles import asked, near_end
from tools.fuzz.exchanges import prompt_for

CALL = {"step": "call", "id": "a", "name": "read", "arguments": "{}"}
FINISH = {"step": "finish", "stop": "END", "usage": {}}
START = {"step": "start", "usage": {}}


def with_extras(step, **extras):
    return {**step, "extras": extras}


def gist_of(protocol, *steps):
    lines = [{"status": 200, "headers": []}, *steps]
    log = "".join(json.dumps(line) + "\n" for line in lines) + "\4"
    seen = near_end(prompt_for(protocol, asked(protocol)), log.encode(), 9)
    assert CALLERS[protocol].violations(seen) == []
    return CALLERS[protocol].gist(seen)


@pytest.mark.parametrize("protocol", CALLERS)
def test_a_call_that_comes_twice_is_delivered_once(protocol):
    gist = gist_of(protocol, CALL, CALL, FINISH | {"stop": "CALL"})
    assert gist.calls == [("read", {})]


def test_a_call_before_a_stop_sequence_is_still_run():
    gist = gist_of("openai", CALL, "One.", FINISH | {"stop": "SEQUENCE"})
    assert gist.ending == "call"


@pytest.mark.parametrize("protocol", CALLERS)
def test_only_gemini_has_calls_with_no_id(protocol):
    gist = gist_of(protocol, "One.", CALL | {"id": ""}, FINISH | {"stop": "CALL"})
    assert bool(gist.calls) == (protocol == "gemini")


@pytest.mark.parametrize("protocol", CALLERS)
@pytest.mark.parametrize(
    "steps",
    [
        ["One.", FINISH | {"stop": "CALL"}],
        [{"step": "think", "text": "Hm."}, FINISH],
        [{"step": "think", "text": "Hm."}, FINISH | {"stop": "SEQUENCE"}],
        ["One.", FINISH | {"usage": {"output": -1}}],
    ],
    ids=["no call", "no answer", "no sequence was set", "odd counts"],
)
def test_an_ending_must_fit_the_reply(protocol, steps):
    assert gist_of(protocol, *steps).ending == "cut"


@pytest.mark.parametrize(
    ("protocol", "step"),
    [
        ("anthropic", with_extras(START, message="")),
        ("anthropic", with_extras({"step": "aside"}, type="message_stop")),
        ("anthropic", with_extras({"step": "detail"}, type="content_block_delta")),
        ("anthropic", with_extras({"step": "sealed"}, opening={"type": "tool_use"})),
        ("anthropic", with_extras(CALL, deltas=[{"type": "input_json_delta"}])),
        ("gemini", with_extras({"step": "sealed"}, functionCall={"name": "read"})),
        ("gemini", with_extras(CALL, functionCall={"willContinue": True})),
        ("gemini", with_extras(FINISH, candidate=[])),
        ("openai", with_extras({"step": "open", "channel": "TEXT"}, fields=['"'])),
        ("openai", with_extras({"step": "detail"}, delta={"tool_calls": [{}]})),
        ("openai", with_extras(CALL, id=0)),
        ("responses", with_extras({"step": "aside"}, type="response.completed")),
        ("responses", with_extras({"step": "sealed"}, item={"type": "function_call"})),
        ("responses", with_extras(CALL, item={"type": "message"})),
    ],
)
def test_extras_that_no_decoder_makes_reach_no_writer(protocol, step):
    gist = gist_of(protocol, "One.", step, FINISH)
    assert (gist.ending, gist.calls) == ("cut", [])


@pytest.mark.parametrize("protocol", CALLERS)
@pytest.mark.parametrize("odd", [{"message": ""}, {"status": 529}], ids=str)
def test_an_odd_last_word_makes_a_legal_error(protocol, odd):
    last_word = {"step": "fail", "status": 503, "message": "No.", "cause": "busy"}
    assert gist_of(protocol, last_word | odd).ending == "refused"


@pytest.mark.parametrize("protocol", CALLERS)
def test_a_later_releases_extras_pass(protocol):
    steps = [with_extras(START, new="a"), "One.", with_extras(FINISH, new="b")]
    assert gist_of(protocol, *steps).ending == "end"


def test_an_empty_part_is_not_joined_to_a_documents_text():
    lines = [{"status": 200, "headers": []}, "One.", with_extras({"step": "sealed"})]
    log = "".join(json.dumps(line) + "\n" for line in [*lines, FINISH]).encode()
    seen = near_end(prompt_for("gemini", asked("gemini", stream=False)), log, 9)
    assert CALLERS["gemini"].gist(seen).text == "One."


@pytest.mark.parametrize(
    ("place", "ending"), [("chunk", "cut"), ("choice", "cut"), ("delta", "end")]
)
def test_a_field_named_error_passes_where_it_reports_no_failure(place, ending):
    finish = with_extras(FINISH, pieces=[{place: {"error": 1}}])
    assert gist_of("openai", "One.", finish).ending == ending
