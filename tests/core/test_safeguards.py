"""Auto mode's verdicts pass with the very call that they judged, or not at all."""

import pytest
from core.helpers import cut_after, gateway
from plays import error

from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.core.resume import GO_ON
from streamkeel.lab import contract
from streamkeel.lab.call_writer import continued_arguments
from streamkeel.lab.client import question
from streamkeel.lab.frames import (
    Call,
    anthropic_call,
    anthropic_event,
    frames,
)
from streamkeel.lab.model import rest_of, turns
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play, json_play

CHECK = "dangerous_tool_use"
BETA = "dangerous-tool-use-2026-09-03"
SAFEGUARDS = [{"type": CHECK, "classifier_context": {"v": 1}}]
NO_VERDICT = [{"type": CHECK, "status": {"type": "unavailable", "reason": "truncated"}}]
TEXT = "I will now list the files of this folder, so that we can see what is in it."
LS = Call("Bash", {"command": "ls"}, "toolu_ls")
LONG = Call("Bash", {"command": "".join(f"echo {n}\n" for n in range(300))}, "toolu_1")
streamed_or_not = pytest.mark.parametrize("stream", [True, False])


def cleared(*call_ids):
    verdict = {"type": "evaluated", "outcome": "not_flagged"}
    verdicts = dict.fromkeys(call_ids, verdict)
    return [{"type": CHECK, "status": {"type": "available", "tool_uses": verdicts}}]


def ending(*call_ids):
    reason = "tool_use" if call_ids else "end_turn"
    delta = {"stop_reason": reason, "safeguard_results": cleared(*call_ids)}
    closing = anthropic_event("message_delta", delta=delta, usage={"output_tokens": 1})
    return [closing, anthropic_event("message_stop")]


def judged(*items):
    call_ids = [item.id for item in items if isinstance(item, Call)]
    return Play([*frames("anthropic", items)[:-2], *ending(*call_ids)])


def ask(*plays, dialect="anthropic", model="", **fields):
    tools = [{"name": "Bash", "input_schema": {"type": "object"}}]
    body = question(tools=tools, safeguards=SAFEGUARDS, metadata={}, **fields)

    async def run():
        async with gateway(dialect, *plays, model=model) as rig:
            seen = await rig.send(body, {"anthropic-beta": f"other,{BETA}"})
            return seen, rig.upstream.requests

    seen, requests = at_once(run)
    assert contract.violations(seen, model=body["model"]) == []
    return seen, requests


def asks_for_checks(request):
    has_beta = BETA in request.headers.get("anthropic-beta", "")
    return has_beta and request.body.get("safeguards") == SAFEGUARDS


def goes_on(request):
    return judged(rest_of(TEXT, request), LS)


def starts_again(request):
    is_resume = GO_ON in turns(request)[-1][1]
    return judged(
        "Something else entirely, which joins nothing." * is_resume or "So.", LS
    )


@streamed_or_not
@pytest.mark.parametrize(
    "plays",
    [
        [judged(TEXT, LS)],
        [cut_after(TEXT[:70]), goes_on],
        [cut_after(TEXT[:70]), starts_again],
        [
            Play(frames("anthropic", [Call("Bash", {}, "lost")])[:3], "reset"),
            judged(LS),
        ],
        [error(400, "No."), judged(LS)],
    ],
    ids=["healthy", "resumed", "restarted", "called again", "plain form"],
)
def test_the_verdict_comes_with_its_call(plays, stream):
    seen, requests = ask(*plays, stream=stream)
    assert len(requests) >= len(plays) and all(map(asks_for_checks, requests))
    assert seen.blocks[-1]["id"] == LS.id
    assert seen.message["safeguard_results"] == cleared(LS.id)


def test_a_cut_before_the_verdict_says_that_none_came():
    seen, requests = ask(Play(frames("anthropic", [LS])[:-2], "reset"))
    assert (len(requests), seen.blocks[0]["id"]) == (1, LS.id)
    assert seen.message["safeguard_results"] == NO_VERDICT


def test_unstreamed_such_a_call_is_asked_for_again():
    lost = Play(frames("anthropic", [LONG])[:-2], "reset")
    seen, _ = ask(lost, judged(LS), stream=False)
    assert [block["id"] for block in seen.blocks] == [LS.id]
    assert seen.message["safeguard_results"] == cleared(LS.id)


def test_a_lasting_cut_in_text_does_not_end_the_sessions_checks():
    seen, _ = ask(cut_after(TEXT), error(401))
    assert seen.message["safeguard_results"] == NO_VERDICT


@streamed_or_not
def test_a_joined_call_does_not_get_the_verdict_on_its_tail(stream):
    def tail(request):
        told = turns(request)[-1][1]
        assert CALL_AGAIN in told
        return judged(Call("Bash", continued_arguments(told, LONG.arguments), LONG.id))

    half = Play([*frames("anthropic", [LONG])[:3], 1.0], "reset")
    seen, _ = ask(half, tail, stream=stream)
    assert seen.blocks[0]["input"] == LONG.arguments
    assert seen.message["safeguard_results"] == NO_VERDICT


def test_a_verdict_under_an_id_that_two_calls_share_goes_to_neither():
    start = frames("anthropic", [])[0]
    inputs = [(LS, '{"command":"rm x"}'), (LS, '{"command":"ls"}'), (LONG, '{"a":1}')]
    blocks = [
        frame
        for index, (call, text) in enumerate(inputs)
        for frame in anthropic_call(index, call, [text])
    ]
    seen, _ = ask(Play([start, *blocks, *ending(LS.id, LONG.id)]))
    assert len(seen.blocks) == 3
    assert seen.message["safeguard_results"] == cleared(LONG.id)


def test_a_whole_documents_verdict_is_streamed_where_the_client_looks():
    call = {"type": "tool_use", "id": LS.id, "name": "Bash", "input": LS.arguments}
    message = {"content": [call], "stop_reason": "tool_use", "usage": {}}
    seen, _ = ask(json_play(200, {**message, "safeguard_results": cleared(LS.id)}))
    assert seen.body.count(b"safeguard_results") == 1
    assert seen.events[-2]["delta"]["safeguard_results"] == cleared(LS.id)


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ("", "safeguards: Extra inputs are not permitted"),
        ("", f"Unexpected value(s) `{BETA}` for the `anthropic-beta` header."),
        ("some-copy", "No."),
    ],
)
def test_an_upstream_that_has_no_checks_is_asked_without(model, complaint):
    whole = Play(frames("anthropic", [LS]))
    seen, requests = ask(error(400, complaint), whole, model=model)
    assert ["safeguards" in request.body for request in requests] == [True, False]
    assert b"safeguard_results" not in seen.body


@pytest.mark.parametrize("dialect", ["gemini", "openai"])
@pytest.mark.parametrize("is_cut", [False, True])
def test_other_protocols_give_no_results(dialect, is_cut):
    play = cut_after(TEXT) if is_cut else Play(frames(dialect, [LS]))
    seen, requests = ask(play, error(401), dialect=dialect)
    assert seen.status == 200
    assert b"safeguard" not in seen.body + requests[0].data
