"""A Responses stream, however it is bent, comes out right or fails truthfully."""

import json

import pytest
from dialects.talk import SEARCH, stream, talk, tool
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import NO_RECOVERY, says

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.core import marks
from streamkeel.core.events import CutCall, Finished, Stop, Thinking, WholeCall
from streamkeel.core.failure import Cause, Failure
from streamkeel.lab import responses_frames as write
from streamkeel.lab.client import question
from streamkeel.lab.frames import Call, Think, responses_events
from streamkeel.lab.model import words_of
from streamkeel.lab.upstream import Play, json_play

ANSWER = "Row row row row your boat, gently gently down the stream."
CALLS = [("read", {"path": "a"}), ("read", {"path": "a"})]
WHOLE = responses_events(
    [
        *(Think("Hm, "), Think("hm.")),
        *words_of(ANSWER),
        *(Call(*call, id=f"c{n}") for n, call in enumerate(CALLS)),
    ]
)
USAGE = write.counts(10, 5)


def decoder_for(**fields):
    target = target_for("responses")
    return target.dialect.begin(ask_for(target, prompt_of(question(**fields))))[1]


def decoded(frames):
    decoder = decoder_for()
    events = decoder.feed(b"".join(frames))
    if not (events and isinstance(events[-1], Failure)):
        events += decoder.close(clean=True)
    return events


def gist(events):
    text = "".join(event for event in events if isinstance(event, str))
    calls = [e for e in events if isinstance(e, WholeCall)]
    return text, [(call.name, json.loads(call.arguments)) for call in calls]


def reply(*items, incomplete=None):
    return Play(write.numbered(write.reply(items, USAGE, incomplete)))


def without(*endings):
    return [event for event in WHOLE if not event["type"].endswith(endings)]


def lacking(*fields):
    return [{k: v for k, v in event.items() if k not in fields} for event in WHOLE]


def unlisted(events):
    """The last event does not repeat the items."""
    return [*events[:-1], write.lifecycle("completed", "completed")]


def with_fresh_ids(events):
    """As GitHub Copilot has them."""
    renamed = json.loads(json.dumps(events))
    for number, event in enumerate(renamed):
        for item in [
            event.get("item", {}),
            *event.get("response", {}).get("output", ()),
        ]:
            item["id"] = f"id{number}"
        event["item_id"] = f"id{number}"
    return renamed


LAYOUTS = {
    "whole": WHOLE,
    "no deltas": without(".delta"),
    "only deltas": unlisted(without(".done")),
    "only finished items": unlisted(without(".delta", ".added", "text.done", "s.done")),
    "only finished parts": unlisted(without(".delta", "item.done")),
    "only the last event": WHOLE[-1:],
    "nothing begins": without(".added", "created"),
    "nothing ends": without(".done"),
    "no indexes": lacking("output_index", "content_index", "summary_index"),
    "no indexes or ids": lacking("output_index", "item_id"),
    "one index": [{**event, "output_index": 0} for event in WHOLE],
    "fresh ids": with_fresh_ids(WHOLE),
}


@pytest.mark.parametrize("numbers", ["counted", "absent", "constant"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_one_telling_is_enough(layout, numbers):
    sent = LAYOUTS[layout]
    frames = {
        "counted": write.numbered(sent, 1),
        "absent": map(write.frame, sent),
        "constant": (write.frame({**event, "sequence_number": 0}) for event in sent),
    }
    events = decoded(frames[numbers])
    assert gist(events) == (ANSWER, CALLS)
    assert "".join(e.text for e in events if isinstance(e, Thinking)) == "Hm, hm."
    assert events[-1].stop is Stop.CALL


@st.composite
def shuffled(draw, frames):
    """Up to three frames are lost, doubled or moved."""
    frames = list(frames)
    for _ in range(draw(st.integers(1, 3))):
        at, to = (draw(st.integers(1, len(frames) - 1)) for _ in range(2))
        how = draw(st.sampled_from(["lost", "doubled", "moved"]))
        frame = frames[at] if how == "doubled" else frames.pop(at)
        if how != "lost":
            frames.insert(to, frame)
    return frames


@pytest.mark.parametrize("layout", ["whole", "only deltas", "nothing ends"])
@settings(max_examples=300)
@given(data=st.data())
def test_a_numbered_stream_never_gives_a_wrong_word_or_call(layout, data):
    events = decoded(data.draw(shuffled(write.numbered(LAYOUTS[layout]))))
    text, calls = gist(events)
    if isinstance(events[-1], Finished):
        assert (text, calls) == (ANSWER, CALLS)
    assert ANSWER.startswith(text)
    assert calls == CALLS[: len(calls)]


@pytest.mark.parametrize("at", range(len(WHOLE) - 1))
def test_one_lost_or_doubled_frame_is_made_up_for(at):
    frames = write.numbered(WHOLE)
    doubled, lost = frames[: at + 1] + frames[at:], frames[:at] + frames[at + 1 :]
    assert gist(decoded(doubled)) == (ANSWER, CALLS)
    if WHOLE[at].get("item", {}).get("content"):  # more text may have been lost
        assert gist(decoded(lost)) == (ANSWER, [])
        assert isinstance(decoded(lost)[-1], Failure)
    else:
        assert gist(decoded(lost)) == (ANSWER, CALLS)


def test_text_that_proves_wrong_is_begun_again_and_not_built_on():
    sent = responses_events(words_of(ANSWER))
    del sent[5]  # with no numbers, the loss shows only at the text's end
    got = talk("responses", stream(*sent), says(ANSWER))
    assert got.requests[1].body == got.requests[0].body
    assert got.seen.text.partition(marks.SEAM)[2].strip() == ANSWER


def test_a_document_is_the_whole_reply():
    got = talk("responses", json_play(200, WHOLE[-1]["response"]))
    assert (got.seen.text, got.calls) == (ANSWER, CALLS)


@pytest.mark.parametrize("status", ["queued", "in_progress", "cancelled", "failed"])
def test_a_response_that_is_not_finished_is_a_failure(status):
    unfinished = {**WHOLE[-1]["response"], "status": status}
    last = write.event("completed", response=unfinished)
    for play in (json_play(200, unfinished), stream(last)):
        assert talk("responses", play, more=NO_RECOVERY).seen.status == 502


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("max_output_tokens", "max_tokens"),
        ("content_filter", "refusal"),
        ("reasoning_deadline_exceeded", "max_tokens"),
        ("a new one", "max_tokens"),
    ],
)
def test_an_incomplete_response_never_ends_the_turn(reason, stop):
    got = talk("responses", reply(write.message(["So"]), incomplete=reason))
    assert (got.seen.text, got.seen.stop_reason) == ("So", stop)


@pytest.mark.parametrize(
    ("code", "message", "status", "requests"),
    [
        ("server_error", "An error occurred.", 200, 2),
        ("rate_limit_exceeded", "Please try again in 2s.", 200, 2),
        ("vector_store_timeout", "Slow.", 200, 2),
        ("insufficient_quota", "You exceeded your current quota.", 429, 1),
        ("context_length_exceeded", "Your input exceeds the context window.", 400, 1),
        ("invalid_prompt", "Invalid prompt: your prompt was flagged.", 400, 1),
        ("bio_policy", "No.", 400, 1),
        ("misalignment_policy_violation", "No.", 400, 1),
        ("image_content_policy_violation", "No.", 400, 1),
        ("data_residency_mismatch", "No.", 403, 1),
    ],
)
@pytest.mark.parametrize("shape", ["flat", "nested", "failed"])
def test_an_error_in_the_stream_is_judged_by_its_code(
    shape, code, message, status, requests
):
    error = {"code": code, "message": message}
    event = {
        "flat": {"type": "error", "sequence_number": 1, **error},
        "nested": {"type": "error", "error": error},
        "failed": write.lifecycle("failed", "failed", error=error),
    }[shape]
    got = talk("responses", stream(WHOLE[0], event), says("Fine."))
    assert (got.seen.status, len(got.requests)) == (status, requests)


@pytest.mark.parametrize("arguments", ["", "{}", '{"path":', "[1]"])
def test_a_last_call_that_the_limit_may_have_cut_is_dropped(arguments):
    first = write.function_call("read", ['{"path":"a"}'], "c1")
    last = write.function_call("read", [arguments], "c2")
    got = talk("responses", reply(first, last, incomplete="max_output_tokens"))
    assert got.calls == CALLS[:1]


@pytest.mark.parametrize("arguments", ['{"path":', "[1]"])
def test_a_malformed_call_is_asked_for_again(arguments):
    bad = reply(write.function_call("read", [arguments]))
    assert talk("responses", bad, says(Call(*CALLS[0]))).calls == CALLS[:1]


def test_one_id_gives_one_call_unless_the_calls_differ():
    inputs = ['{"path":"a"}', '{"path": "a"}', '{"path":"b"}']
    calls = (
        write.function_call("read", [i], id=f"fc{n}") for n, i in enumerate(inputs)
    )
    got = talk("responses", reply(*calls))
    assert got.calls == [CALLS[0], ("read", {"path": "b"})]


def test_calls_that_are_written_side_by_side_stay_apart():
    one, two = (
        [{**event, "output_index": n} for event in write.function_call("f", pieces, c)]
        for n, (c, pieces) in enumerate(
            [("a", ['{"n":', "1}"]), ("b", ['{"n":', "2}"])]
        )
    )
    mixed = [event for pair in zip(one, two, strict=True) for event in pair]
    sent = [event for event in mixed if not event["type"].endswith(".done")]
    events = decoded(write.numbered(unlisted([*sent, {}])))
    assert gist(events) == ("", [("f", {"n": 1}), ("f", {"n": 2})])


def test_only_one_call_is_given_if_only_one_is_wanted():
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    got = talk("responses", stream(*WHOLE), tools=[tool()], tool_choice=choice)
    assert got.calls == CALLS[:1]


def test_a_cut_call_is_known_as_far_as_it_is_sure():
    pieces = ['{"text":"one', " two", " three", '"}']
    frames = write.numbered(write.reply([write.function_call("write", pieces)], USAGE))
    for sent, held in ((frames[:5], " two three"), ([*frames[:3], frames[4]], "")):
        decoder = decoder_for()
        decoder.feed(b"".join(sent))
        assert decoder.cut_call() == CutCall("write", '{"text":"one' + held)


def test_the_parts_of_a_summary_are_paragraphs():
    parts = [{"type": "summary_text", "text": text} for text in ("One.", "Two.")]
    done = {"type": "reasoning", "summary": parts}
    got = talk(
        "responses",
        stream(
            write.event("reasoning_summary_text.delta", summary_index=0, delta="One."),
            write.event("reasoning_summary_text.delta", summary_index=1, delta="Tw"),
            write.event("output_item.done", item=done),
            write.event("output_text.delta", delta="So."),
            write.event("completed"),
        ),
    )
    assert got.seen.blocks[0]["thinking"] == "One.\n\nTwo."


@pytest.mark.parametrize(
    ("price", "dollars"),
    [
        ({}, None),
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": "free"}, None),
        ({"cost": -1}, None),
        ({"cost_in_usd_ticks": 5 * 10**9}, 0.5),
        (
            {
                "cost": 1,
                "is_byok": True,
                "cost_details": {"upstream_inference_cost": 2},
            },
            3,
        ),
    ],
)
def test_usage_has_the_cache_the_reasoning_and_the_price(price, dollars):
    counts = {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 7},
        **price,
    }
    decoder = decoder_for()
    decoder.feed(write.frame(write.lifecycle("completed", "completed", usage=counts)))
    usage = decoder.usage()
    assert (usage.input, usage.cache_read, usage.cache_write) == (10, 60, 30)
    assert (usage.output, usage.reasoning, usage.dollars) == (9, 7, dollars)


def searching():
    sources = [{"type": "url", "url": f"https://{name}.test/"} for name in "ab"]
    action = {"type": "search", "queries": ["tide"], "sources": sources}
    search = write.whole_item({"type": "web_search_call", "id": "w", "action": action})
    return reply(write.reasoning(["Look."], "e"), search, write.message(["At six."]))


def test_a_search_names_its_sources_but_no_blocked_one():
    blocking = {**SEARCH, "blocked_domains": ["b.test"]}
    got = talk("responses", searching(), tools=[blocking])
    *_, asked, found = got.seen.blocks
    assert asked["input"] == {"query": "tide"}
    assert [page["url"] for page in found["content"]] == ["https://a.test/"]
    assert "1 source(s) that the domain filter rules out" in got.seen.text
    assert got.seen.message["usage"]["server_tool_use"]["web_search_requests"] == 1


def test_a_cut_after_a_search_is_mended():
    cut = Play(searching().steps[:-6], "reset")
    got = talk("responses", cut, searching(), tools=[SEARCH])
    assert (got.seen.text, got.kinds.count("server_tool_use")) == ("At six.", 1)


def test_a_recording_that_is_cut_at_any_frame_is_mended_or_ends_at_a_call(
    recorded_streams,
):
    files = sorted(recorded_streams.glob("responses/*.sse"))
    files = [file for file in files if file.stem != "failed"]
    assert len(files) >= 10
    for file in files:
        frames = [part + b"\n\n" for part in file.read_bytes().split(b"\n\n") if part]
        whole = talk("responses", Play(frames))
        for count in range(len(frames)):
            got = talk(
                "responses", Play(frames[:count], "reset"), Play(frames), check=False
            )
            where = (file.name, count)
            if len(got.requests) == 1:
                assert got.calls and got.calls == whole.calls[: len(got.calls)], where
            else:
                assert (got.seen.text, got.calls) == (whole.seen.text, whole.calls), (
                    where
                )
                assert got.seen.stop_reason == whole.seen.stop_reason, where


@pytest.mark.parametrize(
    "odd",
    [
        {"type": "a\nb"},
        {"type": None},
        write.event("output_item.done", item={"type": {}}),
        write.event("output_text.delta", delta=5),
        write.event("output_text.delta"),
        write.event("completed", response={"output": [{"content": []}]}),
    ],
)
def test_an_event_of_the_wrong_shape_is_a_failure(odd):
    *_, last = decoded([b"data: %b\n\n" % json.dumps(odd).encode()])
    assert last.cause is Cause.MALFORMED


def test_a_message_that_comes_again_is_not_said_twice():
    sent = [{**event, "output_index": 0} for event in write.message(["So."], "")]
    events = decoded(map(write.frame, unlisted([*sent, sent[-1], *sent, {}])))
    assert gist(events) == ("So.", [])


def test_deltas_need_no_numbers():
    """Codex asks its server to leave them out."""
    frames = [
        write.frame(event) if event["type"].endswith(".delta") else numbered
        for event, numbered in zip(
            unlisted(WHOLE), write.numbered(unlisted(WHOLE)), strict=True
        )
    ]
    events = decoded(frames)
    assert (gist(events), events[-1].stop) == ((ANSWER, CALLS), Stop.CALL)


@pytest.mark.parametrize("layout", [(), ("output_index",), ("item_id",)])
def test_one_misplaced_event_never_doubles_or_swaps_messages(layout):
    items = [
        write.message(["Row ", "row."], "m1"),
        write.message(["Row ", "on."], "m2"),
    ]
    whole = [
        {k: v for k, v in event.items() if k not in layout}
        for event in write.reply(items, USAGE)
    ]
    frames, streams = write.numbered(whole), []
    for at in range(1, len(whole) - 1):
        before, after = frames[:at], frames[at + 1 :]
        for to in range(1, at):
            streams.append([*before[:to], frames[at], *before[to:], *after])
        if ".added" not in whole[at]["type"]:
            [strayed] = write.numbered([{**whole[at], "output_index": 7}], at)
            streams.append([*before, strayed, *after])
    for number, sent in enumerate(streams):
        assert "Row row.Row on.".startswith(gist(decoded(sent))[0]), number


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "begun",
    [
        list(write.message(["Half ", "of it."]))[:3],
        list(write.custom_call("shell", ["rm -r a", "/b"]))[:2],
        list(write.function_call("read", ['{"path":"a"}']))[:1],
    ],
    ids=["text", "custom call", "call"],
)
def test_an_early_completed_does_not_finish_an_open_item(begun, listed):
    thinking = list(write.reasoning([], "e"))
    output = [thinking[-1]["item"], begun[0]["item"]] if listed else []
    last = write.lifecycle("completed", "completed", output=output)
    events = decoded(write.numbered([*thinking, *begun, last]))
    assert gist(events)[1] == []
    assert isinstance(events[-1], Failure)


def test_a_custom_call_is_whole_only_once_it_is_stated_so():
    begun = list(write.custom_call("shell", ["rm -r a", "/b"]))[:2]
    events = decoded(write.numbered([*begun, write.event("completed")]))
    assert gist(events)[1] == []
    assert events[-1].cause is Cause.BAD_CALL


def test_a_last_message_that_is_incomplete_is_no_finished_answer():
    *events, done = write.message(["Half"])
    done["item"]["status"] = "incomplete"
    assert decoded(reply([*events, done]).steps)[-1].cause is Cause.EOF
