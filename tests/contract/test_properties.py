"""Any sequence of events, legal or not, in any chunks and with any fault."""

import json
from itertools import pairwise

import pytest
from contract.streams import gist_of
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import DIALECTS

from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faults import Fault, broken
from streamkeel.lab.frames import Call, Think, error_frame, frames
from streamkeel.lab.replay_run import Replay
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play

one_of = st.sampled_from
words = one_of(
    ["", " ", "\n\n", "keel", " 龙骨 🌊", "overloaded_error", "data: x\r\n"]
) | st.text(max_size=6)
arguments = one_of(["", "{}", '{"a":', '"é"}', '{"a":"é"}', "[]", "null", "}"])
names = one_of(["Read", "Write", ""])
indexes = st.integers(0, 2)
scraps = one_of([None, True, 0, -1, 1.5, "", "x", [], [None], {}, {"type": "text"}])


def shape(optional=None, **required):
    def lift(fields):
        return {
            k: v if isinstance(v, st.SearchStrategy) else st.just(v)
            for k, v in fields.items()
        }

    return st.fixed_dictionaries(lift(required), optional=lift(optional or {}))


def listed(strategy, most=1):
    return st.lists(strategy, min_size=1, max_size=most)


anthropic_blocks = st.one_of(
    shape(type="text", text=words),
    shape({"signature": "s"}, type="thinking", thinking=words),
    shape(type=one_of(["tool_use", "server_tool_use"]), id="t", name=names, input={}),
    shape(type=one_of(["redacted_thinking", "chart"]), data="x"),
)
anthropic_deltas = st.one_of(
    shape(type="text_delta", text=words),
    shape(type="thinking_delta", thinking=words),
    shape(type="signature_delta", signature=one_of(["", "s"])),
    shape(type="input_json_delta", partial_json=arguments),
    shape(type="citations_delta", citation={}),
    shape(type="chart_delta"),
)
stop_reasons = one_of(
    [None, "end_turn", "tool_use", "max_tokens", "refusal", "pause_turn"]
)
gemini_parts = st.one_of(
    shape({"thought": st.booleans(), "thoughtSignature": "c2ln"}, text=words),
    shape(
        {"thoughtSignature": "c2ln"},
        functionCall=shape({"args": one_of([{"a": 1}, None, []])}, name=names),
    ),
)
gemini_reasons = one_of(
    ["STOP", "STOP", "MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL", "OTHER"]
)
fragments = shape(
    {"index": indexes, "id": one_of(["", "a", "b"])},
    function=shape({"name": names, "arguments": arguments}),
)
openai_deltas = shape(
    {"content": words, "reasoning_content": words, "tool_calls": listed(fragments, 2)}
)
openai_reasons = one_of(
    [None, "stop", "length", "tool_calls", "content_filter", "error"]
)
responses_items = st.one_of(
    shape(type="message", content=listed(shape(type="output_text", text=words))),
    shape({"encrypted_content": "s"}, type="reasoning"),
    shape(
        {"status": one_of(["completed", "incomplete"]), "arguments": arguments},
        type="function_call",
        call_id=one_of(["a", "b"]),
        name=names,
    ),
    shape(type=one_of(["web_search_call", "chart"])),
)
# Made-up events speak of other items than the reply's own: where two items claim one
# index, no reading is the right one.
later_indexes = st.integers(8, 10)


def responses_event(*kinds, **fields):
    return shape(type=one_of([f"response.{kind}" for kind in kinds]), **fields)


EVENTS = {
    "responses": st.one_of(
        responses_event("output_item.done", output_index=7, item=responses_items),
        responses_event(
            "output_text.delta",
            "reasoning_summary_text.delta",
            output_index=later_indexes,
            delta=words,
        ),
        responses_event(
            "function_call_arguments.delta", output_index=11, delta=arguments
        ),
        responses_event(
            *("created", "completed", "incomplete", "failed", "news"),
            response=shape({"output": listed(responses_items, 2)}),
        ),
    ),
    "anthropic": st.one_of(
        shape(
            type="content_block_start", index=indexes, content_block=anthropic_blocks
        ),
        shape(type="content_block_delta", index=indexes, delta=anthropic_deltas),
        shape(type="content_block_stop", index=indexes),
        shape(type="message_delta", delta=shape(stop_reason=stop_reasons)),
        shape(
            type=one_of(["message_start", "message_stop", "ping", "news"]), message={}
        ),
    ),
    "gemini": shape(
        candidates=listed(
            shape(
                {"finishReason": gemini_reasons},
                content=shape(parts=listed(gemini_parts, 3)),
            )
        )
    ),
    "openai": shape(
        choices=listed(shape({"finish_reason": openai_reasons}, delta=openai_deltas))
    ),
}
items = (
    words
    | st.builds(Think, words)
    | st.builds(Call, st.just("Read"), shape(a=words), st.uuids().map(str))
)


@st.composite
def mangled(draw, value):
    """`value` with one thing inside it swapped for something of another type."""
    if not (isinstance(value, dict | list) and value) or draw(st.integers(0, 4)) == 4:
        return draw(scraps)
    key = draw(one_of(list(value) if isinstance(value, dict) else range(len(value))))
    copy = value.copy()
    copy[key] = draw(mangled(value[key]))
    return copy


@st.composite
def bodies(draw, dialect):
    """A legal reply, with up to four frames then lost, repeated, moved or made up."""
    sent = frames(
        dialect,
        draw(st.lists(items, max_size=5)),
        draw(one_of(["end_turn", "max_tokens"])),
    )
    made_up = (EVENTS[dialect] | EVENTS[dialect].flatmap(mangled)).map(
        lambda event: f"data: {json.dumps(event)}\n\n".encode()
    )
    others = st.one_of(
        made_up,
        made_up,
        one_of(sent),
        one_of([error_frame(dialect), b": hi\n\n", b"what\n\n"]),
    )
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(sent)))
        sent = [
            *sent[:at],
            *draw(st.lists(others, max_size=3)),
            *sent[at + draw(st.integers(0, 1)) :],
        ]
    return b"".join(sent)


@st.composite
def plays(draw, dialect, body, pauses):
    """The same response twice: in one piece, and in pieces with pauses between them."""
    points = st.integers(0, len(body))
    edges = sorted({0, len(body), *draw(st.lists(points, max_size=12))})
    steps = [step for a, b in pairwise(edges) for step in (draw(pauses), body[a:b])]
    fault, at = (
        draw(st.none() | one_of(Fault)),
        draw(points.map(lambda point: len(body) - point)),
    )
    return [
        broken(dialect, each, fault, at) if fault else Play(each)
        for each in ([body], steps)
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=200)
@given(
    data=st.data(), stream=st.booleans(), stop_reason=one_of(["max_tokens", "end_turn"])
)
def test_anything_gives_a_legal_reply(dialect, data, stream, stop_reason):
    body = data.draw(bodies(dialect))
    _, play = data.draw(plays(dialect, body, one_of([0.0, 0.1, 3.0, 16.0])))
    replay = Replay(dialect, body, stop_reason=stop_reason, idle=20)
    assert at_once(lambda: replay.judge(play, stream=stream)).violations == []


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=100)
@given(data=st.data())
def test_anything_gives_a_legal_reply_when_later_attempts_say_something_else(
    dialect, data
):
    _, play = data.draw(
        plays(dialect, data.draw(bodies(dialect)), one_of([0.0, 0.1, 16.0]))
    )
    replay = Replay(dialect, data.draw(bodies(dialect)), recover=True, idle=20)
    assert (
        violations(at_once(lambda: replay.judge(play)).seen, model=question()["model"])
        == []
    )


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(max_examples=150)
@given(data=st.data())
def test_chunking_never_changes_the_result(dialect, data):
    """Deltas that arrive together are merged, so the gathered reply is compared."""
    body = data.draw(bodies(dialect))
    replay = Replay(dialect, body, idle=4)
    at_one_go, in_pieces = data.draw(plays(dialect, body, st.just(0.001)))
    assert gist_of(at_once(lambda: replay.judge(in_pieces))) == gist_of(
        at_once(lambda: replay.judge(at_one_go))
    )


@pytest.mark.parametrize(
    "block", ["text", "thinking", "redacted_thinking", "tool_use", "server_tool_use"]
)
@pytest.mark.parametrize(
    "delta", ["text", "thinking", "signature", "input_json", "citations"]
)
def test_a_delta_that_does_not_fit_its_block_is_not_relayed(block, delta):
    """Generated sequences reach most of these pairs too rarely."""
    piece = {"partial_json" if delta == "input_json" else delta: "{}"}
    events = [
        {
            "type": "content_block_start",
            "content_block": {"type": block, "id": "t", "name": "Read"},
        },
        {"type": "content_block_delta", "delta": {"type": f"{delta}_delta", **piece}},
        {"type": "content_block_stop"},
    ]
    start, *rest = frames("anthropic", ["Hi"])
    odd = [
        f"data: {json.dumps({**event, 'index': 0})}\n\n".encode() for event in events
    ]
    assert (
        at_once(Replay("anthropic", b"".join([start, *odd, *rest])).run).violations
        == []
    )
