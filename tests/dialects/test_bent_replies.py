"""Healthy replies in odd forms: one document, half characters, tags, stray counts."""

import json
from itertools import pairwise

import pytest
from dialects.talk import delta, next_turn, parts, stream, talk, text
from dialects.test_anthropic import HI, START, STOP, USE, adds, closes, ends, opens
from hypothesis import given
from hypothesis import strategies as st
from plays import DIALECTS, NO_RECOVERY, says

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.core.events import Finished, Signed, Thinking, WholeCall
from streamkeel.lab.client import question
from streamkeel.lab.contract import misreports
from streamkeel.lab.upstream import Play

DONE = "[DONE]"


def counts_of(seen):
    names = ("input", "cache_read_input", "cache_creation_input", "output")
    return tuple(seen.message["usage"].get(f"{name}_tokens", 0) for name in names)


def decoded(dialect, *payloads, mid_text=False):
    target = target_for(dialect)
    _, decoder = target.dialect.begin(
        ask_for(target, prompt_of(question()), mid_text=mid_text)
    )
    events = [event for data in stream(*payloads).steps for event in decoder.feed(data)]
    events += decoder.close(clean=True)
    assert isinstance(events[-1], Finished)
    return events


def text_of(events):
    return "".join(event for event in events if isinstance(event, str))


def thinking_of(events):
    return "".join(event.text for event in events if isinstance(event, Thinking))


def split(whole, cuts):
    edges = sorted({0, len(whole), *(cut % (len(whole) + 1) for cut in cuts)})
    return [whole[start:end] for start, end in pairwise(edges)]


def test_a_stop_reason_and_a_clean_end_are_complete():
    reply = talk("anthropic", stream(START, HI, closes(0), ends()))
    assert (reply.seen.blocks, len(reply.requests)) == ([text("Hi")], 1)


# One document

FUNCTIONS = [
    {"function": {"name": "read", "arguments": f'{{"a":{n}}}'}} for n in (1, 2)
]
MESSAGE = {"reasoning_content": "Hm", "content": "Hi", "tool_calls": FUNCTIONS}
PARTS = [
    {"text": "Hm", "thought": True},
    {"text": "Hi"},
    *({"functionCall": {"name": "read", "args": {"a": n}}} for n in (1, 2)),
]
GEMINI_COUNTS = {"promptTokenCount": 7, "candidatesTokenCount": 3}
CLAUDE = {
    "type": "message",
    "content": [
        {"type": "thinking", "thinking": "Hm", "signature": "c2ln"},
        text("Hi"),
        *({**USE, "id": f"toolu_{n}", "input": {"a": n}} for n in (1, 2)),
    ],
    "stop_reason": "tool_use",
    "usage": {"input_tokens": 7, "output_tokens": 3},
}
COMPLETION = {
    "choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}],
    "usage": {"prompt_tokens": 7, "completion_tokens": 3},
    "error": None,
}
DOCUMENTS = [
    ("anthropic", CLAUDE),
    ("openai", COMPLETION),
    ("gemini", parts(*PARTS, finish="STOP", usage=GEMINI_COUNTS)),
    ("gemini", [*map(parts, PARTS), parts(finish="STOP", usage=GEMINI_COUNTS)]),
]
LAYOUTS = {
    "compact": json.dumps,
    "indented": lambda value: json.dumps(value, indent=2) + "\n",
    "padded": lambda value: (
        "\ufeff \n\n" + json.dumps(value, indent=1).replace("\n", "\r\n\r\n")
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dialect", "document"), DOCUMENTS)
def test_one_document_is_the_answer(dialect, document, layout):
    body = LAYOUTS[layout](document).encode()
    reply = talk(dialect, Play([body[:2], 0.1, body[2:50], 0.1, body[50:]]))
    assert (reply.seen.blocks[0]["thinking"], reply.seen.text) == ("Hm", "Hi")
    assert reply.calls == [("read", {"a": 1}), ("read", {"a": 2})]
    assert (reply.seen.stop_reason, counts_of(reply.seen)) == ("tool_use", (7, 0, 0, 3))
    assert misreports(reply.seen, dialect, body, "clean") == []


@pytest.mark.parametrize(("dialect", "document"), DOCUMENTS)
def test_a_document_that_is_cut_gives_nothing(dialect, document):
    reply = talk(dialect, Play([json.dumps(document).encode()[:-1]]), says("Fine."))
    assert (reply.seen.text, reply.calls) == ("Fine.", [])


def test_a_documents_last_call_may_be_cut_by_the_limit():
    body = json.dumps({**CLAUDE, "stop_reason": "max_tokens"}).encode()
    assert talk("anthropic", Play([body])).calls == [("read", {"a": 1})]


ERROR = {"code": 400, "message": "No such keel."}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("document", [{"error": ERROR}, [{"error": ERROR}], ERROR])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_error_in_a_200_is_that_error(dialect, document, layout):
    reply = talk(dialect, Play([LAYOUTS[layout](document).encode()]), more=NO_RECOVERY)
    assert reply.seen.status == 400
    assert "No such keel." in reply.error


# Half characters

UNITS = st.lists(
    st.sampled_from(["\ud83c", "\udf0a", "a", "\\", "\\ud83c", '"']), min_size=1
)
CUTS = st.lists(st.integers(0, 60))


def said(dialect, thoughts, pieces):
    if dialect == "anthropic":
        thinking = [adds(0, "thinking", thinking=piece) for piece in thoughts]
        return [*thinking, *(adds(1, "text", text=piece) for piece in pieces), ends()]
    if dialect == "gemini":
        thinking = [parts({"text": piece, "thought": True}) for piece in thoughts]
        return [
            *thinking,
            *(parts({"text": piece}) for piece in pieces),
            parts(finish="STOP"),
        ]
    if dialect == "responses":
        kinds = ["reasoning_text"] * len(thoughts) + ["output_text"] * len(pieces)
        said = zip(kinds, [*thoughts, *pieces], strict=True)
        deltas = [{"type": f"response.{k}.delta", "delta": piece} for k, piece in said]
        return [*deltas, {"type": "response.completed"}]
    thinking = [delta(reasoning=piece) for piece in thoughts]
    return [*thinking, *(delta(content=piece) for piece in pieces), delta("stop")]


@pytest.mark.parametrize("dialect", DIALECTS)
@given(UNITS, CUTS)
def test_halves_join_and_a_lone_one_is_replaced(dialect, units, cuts):
    whole = "".join(units)
    wanted = whole.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    pieces = split(whole, cuts)
    events = decoded(dialect, *said(dialect, pieces, pieces))
    assert (thinking_of(events), text_of(events)) == (wanted, wanted)


def test_halves_join_in_the_arguments_of_interleaved_calls():
    def piece(index, arguments):
        function = {"name": "f", "arguments": arguments}
        return delta(tool_calls=[{"index": index, "function": function}])

    firsts = [piece(0, '{"a":"\ud83c'), piece(1, '{"a":"\ud83d')]
    seconds = [piece(0, '\udf0a"}'), piece(1, '\ude00\\ud83d"}')]
    reply = talk("openai", stream(*firsts, *seconds, delta("tool_calls")))
    assert reply.calls == [("f", {"a": "🌊"}), ("f", {"a": "😀\ufffd"})]


def test_halves_in_anthropic_and_gemini_calls():
    pieces = [
        adds(0, "input_json", partial_json=p) for p in ('{"a":"\ud83c', '\udf0a"}')
    ]
    claude = decoded("anthropic", opens(0, USE), *pieces, closes(0), ends("tool_use"))
    call = {"functionCall": {"name": "f", "args": {"a": "\ud83c"}}}
    gemini = decoded("gemini", parts(call, finish="STOP"))
    calls = [event for event in claude + gemini if isinstance(event, WholeCall)]
    inputs = [json.loads(whole.arguments) for whole in calls]
    assert inputs == [{"a": "🌊"}, {"a": "\ufffd"}]


def test_half_a_character_before_a_cut_is_not_shown():
    play = stream(delta(content="Hi\ud83c"), ending="reset")
    seen = talk("openai", play, more=NO_RECOVERY).seen
    assert seen.text.startswith("Hi\n\n[streamkeel:")
    assert misreports(seen, "openai", b"".join(play.steps), "reset") == []


# Tags

TAGGED = {
    "<think>\nHm <b </thin\n</think>\n\nHi </think>": (
        "\nHm <b </thin\n",
        "\n\n",
        "Hi </think>",
    ),
    " \n<think>Hm<</think>Hi <think>": ("Hm<", "", "Hi <think>"),
    "<think>a</think> \n    x = 1": ("a", " \n", "    x = 1"),
    "<think></think> ": ("", " ", ""),
    "<think>never closed </thi": ("never closed </thi", "", "never closed </thi"),
    "Use <think>tags</think>.": ("", None, "Use <think>tags</think>."),
    " <thinker>": ("", None, " <thinker>"),
    "\n<thi": ("", None, "\n<thi"),
}


@pytest.mark.parametrize("whole", TAGGED)
@given(CUTS)
def test_only_opening_tags_make_thinking_however_they_are_split(whole, cuts):
    thinking, gap, answer = TAGGED[whole]
    events = decoded("openai", *said("openai", [], split(whole, cuts)))
    assert (thinking_of(events), text_of(events)) == (thinking, answer)
    signatures = [event.signature for event in events if isinstance(event, Signed)]
    payloads = [json.loads(signature.split(":", 3)[3]) for signature in signatures]
    wanted = [] if gap is None else [("think", gap)]
    assert [
        (payload["field"], payload.get("gap", "")) for payload in payloads
    ] == wanted


def test_tagged_thinking_goes_back_as_it_came():
    whole = "<think>\nHm.\n</think>\n\nHi."
    play = stream(*said("openai", ["Well."], list(whole)))
    reply = talk("openai", play)
    assert reply.kinds == ["thinking", "thinking", "text"]
    assert misreports(reply.seen, "openai", b"".join(play.steps), "clean") == []
    replayed = talk("openai", messages=next_turn(reply), check=False).sent["messages"][
        1
    ]
    assert (replayed["content"], replayed["reasoning"]) == (whole, "Well.")


@pytest.mark.parametrize(("reason", "answer"), [("stop", "Four."), ("length", "")])
def test_unclosed_thinking_is_the_answer_if_it_ends_normally(reason, answer):
    play = stream(delta(reason, content="<think>\nFour."), DONE)
    reply = talk("openai", play)
    assert (reply.seen.text, len(reply.requests)) == (answer, 1)
    assert misreports(reply.seen, "openai", b"".join(play.steps), "clean") == []


@pytest.mark.parametrize(
    "model", ["gpt-5", "anthropic/claude-opus-5-5", "gemini-3-pro"]
)
def test_a_tag_is_text_from_a_model_that_never_thinks_in_tags(model):
    whole = "<think> and </think> are tags."
    assert talk("openai", says(whole), to=model).seen.text == whole


def test_a_tag_after_a_prefill_is_text():
    events = decoded("openai", delta("stop", content="<think>a</think>"), mid_text=True)
    assert text_of(events) == "<think>a</think>"


# Counts

COUNTS = {"prompt_tokens": 90, "completion_tokens": 5}
CACHE = {"prompt_tokens_details": {"cached_tokens": 70, "cache_write_tokens": 15}}


@pytest.mark.parametrize(
    ("chunks", "wanted"),
    [
        ([{"x_groq": {"usage": COUNTS}}], (90, 0, 0, 5)),
        ([{"choices": [{"usage": {**COUNTS, "cached_tokens": 70}}]}], (20, 70, 0, 5)),
        ([{"usage": {**COUNTS, **CACHE}}], (5, 70, 15, 5)),
        ([{"usage": COUNTS}, {"usage": {"completion_tokens": 6}}], (90, 0, 0, 6)),
    ],
)
def test_openai_counts_are_found_wherever_they_are(chunks, wanted):
    play = stream(delta("stop", content="Hi"), *chunks, DONE)
    assert counts_of(talk("openai", play).seen) == wanted


@pytest.mark.parametrize("odd", [[], [1], "1", 0.0, -1, {"cached_tokens": 0.0}])
def test_odd_counts_never_fail_a_reply(odd):
    names = (
        "prompt_tokens",
        "prompt_tokens_details",
        "promptTokenCount",
        "input_tokens",
    )
    for usage in (odd, dict.fromkeys(names, odd)):
        chunks = [{"choices": [{"usage": usage}]}, {"usage": usage}]
        gemini = {**parts({"text": "Hi"}, finish="STOP"), "usageMetadata": usage}
        plays = {
            "openai": stream(delta("stop", content="Hi"), *chunks, DONE),
            "gemini": stream(gemini),
            "anthropic": stream(START, HI, ends(usage=usage), STOP),
        }
        for dialect, play in plays.items():
            assert talk(dialect, play, more=NO_RECOVERY).seen.text == "Hi"


def test_groqs_own_error_field_is_a_failure():
    play = stream(delta(content="Hi"), {"x_groq": {"error": "over capacity"}}, DONE)
    assert talk("openai", play, more=NO_RECOVERY).seen.text.endswith("incomplete]")


@pytest.mark.parametrize(("later", "wanted"), [(9, (9, 0, 0, 3)), (0, (7, 500, 0, 3))])
def test_a_later_zero_counts_only_beside_a_true_input_count(later, wanted):
    usage = {"input_tokens": 7, "cache_read_input_tokens": 500}
    start = {"type": "message_start", "message": {"usage": usage}}
    usage = {"input_tokens": later, "cache_read_input_tokens": 0, "output_tokens": 3}
    play = stream(start, HI, ends(usage=usage), STOP)
    assert counts_of(talk("anthropic", play).seen) == wanted


@pytest.mark.parametrize(
    ("name", "dialect", "stop_reason", "counts"),
    [
        ("openrouter_call_cut_by_limit", "openai", "max_tokens", (108, 0, 0, 16)),
        ("groq_usage_in_x_groq", "openai", "end_turn", (21, 0, 0, 988)),
        ("anthropic_compaction_usage", "anthropic", "end_turn", (181, 0, 0, 8)),
    ],
)
def test_recordings_with_odd_endings(
    recorded_streams, name, dialect, stop_reason, counts
):
    data = (recorded_streams / "misread" / f"{name}.sse").read_bytes()
    reply = talk(dialect, Play([data]))
    assert (reply.seen.stop_reason, counts_of(reply.seen)) == (stop_reason, counts)
    assert (reply.calls, "think>" in reply.seen.text) == ([], False)
