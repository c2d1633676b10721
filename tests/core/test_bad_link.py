"""Ten minutes of work over a link that is cut every 100 s, on the mock clock."""

import json
import logging
from dataclasses import replace
from itertools import pairwise

import pytest
import trio
from core.helpers import hosts, two_targets
from plays import error, says

from rig.provider import Provider
from streamkeel.config import settings
from streamkeel.core import marks, notes
from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.core.resume import GO_ON, SMALLER_STEPS
from streamkeel.core.struggle import MOST_WASTED
from streamkeel.lab import contract, recording_replay, responses_frames
from streamkeel.lab.call_writer import continued_arguments
from streamkeel.lab.client import question
from streamkeel.lab.frames import (
    Call,
    Think,
    anthropic_ending,
    anthropic_event,
    frames,
    gemini_chunk,
    openai_chunk,
)
from streamkeel.lab.gemini_frames import checkpoint_chunk, finish_chunk, streamed_call
from streamkeel.lab.model import turns
from streamkeel.lab.rig import KEY, at_once, open_rig, settings_for
from streamkeel.lab.slow_model import DONE, THOUGHTS, Link, SlowModel, effort_of
from streamkeel.lab.upstream import Play, in_turn
from streamkeel.providers.google_login import GoogleLogin, Grant
from streamkeel.routing.config import Config

LIFE = 100
WORK = 600
ANSWER = "The keel keeps her upright."
WORDS = [f"word{number:03}" for number in range(120)]
FILE = "".join(f'line {number}: "größe"\t\\ ⛵ 😀\r\n' for number in range(200))
WRITE = Call("Write", {"file_path": "keel.txt", "content": FILE})
SMALL = Call("Write", {"file_path": "keel.txt", "content": "The first part."})
SCHEMA = {
    "type": "object",
    "properties": {"file_path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["file_path", "content"],
}
ASK = question(
    thinking={"type": "adaptive"},
    output_config={"effort": "high"},
    tools=[{"name": name, "input_schema": SCHEMA} for name in ("Write", "Append")],
)
CLAUDE_CODE = {"user-agent": "claude-cli/2.1.358", "x-claude-code-session-id": "one"}
NUDGE = "<system-reminder>Output token limit hit. Resume.</system-reminder>"

THINKER = SlowModel(WORK, ANSWER, heeds_effort=False)
HASTY = SlowModel(WORK, ANSWER, reads_notes=False)
STUBBORN = replace(HASTY, heeds_effort=False)
WRITER = SlowModel(text="I will write it.", call=WRITE, call_seconds=WORK)
TALKER = SlowModel(text=" ".join(WORDS), text_seconds=WORK)
STRAYER = replace(TALKER, repeats_overlap=False)

# The dialect, the model and more settings. Vertex is Gemini with calls in pieces.
ROUTES = {
    "gemini": ("gemini", "gemini-3.8-flash", ""),
    "vertex": ("gemini", "gemini-3.8-flash", 'credentials_file = "none.json"'),
    "anthropic": ("anthropic", "claude-opus-5-6", ""),
    "openai": ("openai", "gpt-5.5", ""),
    "responses": ("responses", "gpt-6.3-astra", ""),
}
STREAM_CALLS = ("vertex", "anthropic", "openai", "responses")
every_route = pytest.mark.parametrize("route", ROUTES)
every_dialect = pytest.mark.parametrize(
    "route", ["gemini", "anthropic", "openai", "responses"]
)
with_streamed_calls = pytest.mark.parametrize("route", STREAM_CALLS)
streamed_or_not = pytest.mark.parametrize("stream", [True, False])
every_delivery = pytest.mark.parametrize(
    ("stream", "ending"), [(True, "reset"), (False, "reset"), (True, "stall")]
)


@pytest.fixture(autouse=True)
def google_login(monkeypatch):
    async def access(_):
        return Grant(
            "ya29.scripted", [(b"authorization", b"Bearer ya29.scripted")], "p"
        )

    monkeypatch.setattr(GoogleLogin, "access", access)


def config_of(route, more="", model=""):
    dialect, usual, keys = ROUTES[route]
    more = f"{keys}\n{more}\n[timeouts]\nkeepalive = 30"  # fewer pings to read
    text = settings_for("http://localhost", dialect, more, model=model or usual)
    if route == "vertex":
        text = text.replace('kind = "gemini"', 'kind = "vertex"')
        text = text.replace('api_key_env = "UPSTREAM_KEY"', "")
    return Config(settings.parse(text), {"UPSTREAM_KEY": KEY})


def play(route, script, act, more="", model=""):
    async def run():
        async with open_rig(config_of(route, more, model), script) as rig:
            return await act(rig), rig

    return at_once(run)


def once(route, script, more="", model="", **fields):
    """One client request, which must keep the contract."""
    seen, rig = play(route, script, lambda rig: rig.send(ASK | fields), more, model)
    broken = contract.violations(
        seen, model=ASK["model"], keepalive=None, head_within=3600
    )
    assert not broken
    return seen, rig


def calls(seen):
    made = [block for block in seen.blocks if block["type"] == "tool_use"]
    return [Call(block["name"], block["input"]) for block in made]


def thinking(seen):
    return "".join(block.get("thinking", "") for block in seen.blocks)


def told(request):
    return "\n\n".join(text for _, text in turns(request))


def efforts(rig):
    return [effort_of(request) for request in rig.upstream.requests]


def unless(words, reply, model):
    """A request that holds `words` gets `reply`, and any other goes to the model."""
    return lambda request: (reply if words in told(request) else model)(request)


# Thinking


@every_route
@every_delivery
def test_ten_minutes_of_thinking_end_in_an_answer(route, stream, ending):
    seen, rig = once(route, Link(THINKER, LIFE, ending), stream=stream)
    assert (seen.text, seen.stop_reason) == (ANSWER, "end_turn")
    assert 6 <= len(rig.upstream.requests) <= 8
    last = told(rig.upstream.requests[-1])
    assert last.count(THOUGHTS[0]) == 1 and "[streamkeel" not in last


@every_route
def test_the_effort_is_lowered_from_the_second_cut_and_says_so(route, caplog):
    caplog.set_level(logging.INFO)
    seen, rig = once(route, Link(HASTY, LIFE))
    assert seen.text == ANSWER
    assert efforts(rig) == ["high", "high", "medium", "low"]
    attempts = [note for _, what, note in rig.trace.marks if what == "attempt"]
    assert attempts == ["fresh", "notes", "notes medium", "notes low"]
    for level in ("medium", "low"):
        assert f"with the effort lowered to {level}]" in thinking(seen)
        assert f"the effort was lowered to {level}" in caplog.text


@every_dialect
def test_a_setting_forbids_the_lowering(route):
    model = replace(THINKER, heeds_effort=True)
    seen, rig = once(route, Link(model, LIFE), "[recovery]\nlower_effort = false")
    assert seen.text == ANSWER
    assert set(efforts(rig)) == {"high"} and "lowered" not in thinking(seen)


def refuses(request):
    match request.dialect:
        case "gemini":
            return Play([finish_chunk("PROHIBITED_CONTENT")])
        case "openai":
            return Play([openai_chunk({}, "content_filter"), b"data: [DONE]\n\n"])
        case "responses":
            filtered = responses_frames.reply([], {}, "content_filter")
            return Play(responses_frames.numbered(filtered))
    start = frames("anthropic", [])[0]
    return Play([start, *anthropic_ending("refusal", {"output_tokens": 0})])


def rejects(request):
    return error(400, "That is not allowed.", type="invalid_request_error")


@every_dialect
@pytest.mark.parametrize("objects", [rejects, refuses])
def test_notes_are_given_up_if_the_provider_objects(route, objects):
    seen, rig = once(route, Link(unless(notes.INTRODUCTION, objects, HASTY), LIFE))
    assert (seen.text, seen.stop_reason) == (ANSWER, "end_turn")
    with_notes = [notes.INTRODUCTION in told(sent) for sent in rig.upstream.requests]
    assert with_notes.count(True) == 1


@every_dialect
def test_a_rejected_effort_is_given_up_and_the_notes_are_not(route):
    def script(request):
        if effort_of(request) in ("medium", "low"):
            return rejects(request)
        return THINKER(request)

    seen, _ = once(route, Link(script, LIFE))
    assert seen.text == ANSWER


@every_dialect
@pytest.mark.parametrize("model", [THINKER, TALKER], ids=["thinking", "text"])
def test_there_is_no_backoff_after_progress(route, model):
    _, rig = once(route, Link(model, LIFE))
    gaps = [b.time - a.time for a, b in pairwise(rig.upstream.requests)]
    assert len(gaps) >= 5 and gaps == pytest.approx([LIFE] * len(gaps), abs=0.01)


# Calls


@with_streamed_calls
@every_delivery
def test_a_ten_minute_write_arrives_byte_for_byte(route, stream, ending):
    seen, rig = once(route, Link(WRITER, LIFE, ending), stream=stream)
    assert (seen.text, calls(seen)) == (WRITER.text, [WRITE])
    assert seen.stop_reason == "tool_use"
    assert 6 <= len(rig.upstream.requests) <= 9


@with_streamed_calls
def test_long_thinking_then_text_then_a_long_write(route):
    model = replace(WRITER, thinking_seconds=250, text=TALKER.text, text_seconds=250)
    seen, _ = once(route, Link(model, LIFE))
    assert (seen.text, calls(seen)) == (TALKER.text, [WRITE])


@pytest.mark.parametrize("thinking_seconds", [0, 20])
@pytest.mark.parametrize("text", ["", "I will write it."])
@every_delivery
def test_a_silent_call_is_asked_for_in_smaller_steps(
    thinking_seconds, text, stream, ending
):
    model = SlowModel(thinking_seconds, text, 0, WRITE, WORK, smaller_call=SMALL)
    seen, rig = once("gemini", Link(model, LIFE, ending), stream=stream)
    assert (seen.text, calls(seen)) == (text, [SMALL])
    assert len(rig.upstream.requests) <= 4


@with_streamed_calls
@pytest.mark.parametrize("habit", ["restarts", "sends the tail"])
def test_a_model_that_cannot_continue_a_call_takes_smaller_steps(route, habit):
    model = replace(WRITER, on_a_cut_call=habit, smaller_call=SMALL)
    seen, rig = once(route, Link(model, LIFE))
    assert (seen.text, calls(seen)) == (WRITER.text, [SMALL])
    assert SMALLER_STEPS in told(rig.upstream.requests[-1])


def continuation(request):
    return Call("Write", continued_arguments(told(request), WRITE.arguments))


def with_arguments(call, **changes):
    return replace(call, arguments=call.arguments | changes)


OTHER = Call("Append", SMALL.arguments, "other")
MISDEEDS = {
    "a tail": lambda call: [with_arguments(call, content=FILE[-300:])],
    "another tool": lambda call: [replace(call, name="Append")],
    "another file": lambda call: [with_arguments(call, file_path="other.txt")],
    "a call after": lambda call: [call, OTHER],
    "a call before": lambda call: [OTHER, call],
    "the call twice": lambda call: [call, replace(call, id="again")],
    "words first": lambda call: ["Here is the rest.", call],
    "words after": lambda call: [call, "That was the rest."],
    "only words": lambda call: [call.arguments["content"]],
}


@with_streamed_calls
@streamed_or_not
@pytest.mark.parametrize("misdeed", MISDEEDS)
def test_nothing_but_the_whole_call_comes_from_a_continuation(route, stream, misdeed):
    def misbehaves(request):
        return says(*MISDEEDS[misdeed](continuation(request)))(request)

    quick = replace(WRITER, call_seconds=0)
    script = in_turn(Link(WRITER, LIFE), unless(CALL_AGAIN, misbehaves, quick))
    seen, _ = once(route, script, stream=stream)
    assert (seen.text, calls(seen)) == (WRITER.text, [WRITE])


@with_streamed_calls
def test_a_continuation_that_meets_the_output_limit_delivers_no_tail(route):
    def runs_out(request):
        whole = Link(WRITER, LIFE)(request).steps
        ending = frames(request.dialect, [], "max_tokens")
        if request.dialect == "anthropic":
            ending[0] = anthropic_event("content_block_stop", index=0)
        return Play([*whole, *ending])

    seen, rig = once(route, in_turn(Link(WRITER, LIFE), runs_out, Link(WRITER, LIFE)))
    assert CALL_AGAIN in told(rig.upstream.requests[1])
    assert (calls(seen), seen.stop_reason) in [
        ([WRITE], "tool_use"),
        ([], "max_tokens"),
    ]


@pytest.mark.parametrize("route", ["anthropic", "openai"])
@streamed_or_not
def test_a_cut_second_call_does_not_run_without_the_first(route, stream):
    both = ["I will write it.", OTHER, WRITE]

    def cut_in_the_second(request):
        whole = frames(request.dialect, both)
        half = next(at for at, frame in enumerate(whole) if b"line 0" in frame)
        return Play([*whole[: half + 1], float(LIFE)], "reset")

    goes_on = unless(CALL_AGAIN, replace(WRITER, call_seconds=0), says(*both))
    seen, _ = once(route, in_turn(cut_in_the_second, goes_on), stream=stream)
    assert [call.name for call in calls(seen)] in (["Append"], ["Append", "Write"])
    assert seen.text.startswith(WRITER.text)


@pytest.mark.parametrize("route", ["vertex", "anthropic"])
def test_the_text_survives_a_cut_after_the_joined_call_when_not_streamed(route):
    quick = replace(WRITER, call_seconds=0)

    def cut_before_the_end(request):
        ending = 2 if route == "anthropic" else 1
        return Play([*quick(request).steps[:-ending], 1.0], "reset")

    script = in_turn(Link(WRITER, LIFE), cut_before_the_end, quick)
    seen, _ = once(route, script, stream=False)
    assert (seen.text, calls(seen)) == (WRITER.text, [WRITE])


@streamed_or_not
def test_a_verdict_on_the_tail_is_not_passed_off_as_one_on_the_call(stream):
    def judged(request):
        *body, _, stop = frames("anthropic", [continuation(request)])
        results = {"safeguard_results": [{"tool_use_id": "call_1", "safe": True}]}
        delta = {"stop_reason": "tool_use", **results}
        usage = {"output_tokens": 1}
        end = anthropic_event("message_delta", delta=delta, usage=usage, **results)
        body[0] = body[0].replace(b'"role"', b'"safeguard_results":[],"role"')
        return Play([*body, end, stop])

    seen, _ = once("anthropic", in_turn(Link(WRITER, LIFE), judged), stream=stream)
    assert calls(seen) == [WRITE] and b"safeguard_results" not in seen.body


@pytest.mark.parametrize("route", ["anthropic", "openai"])
@pytest.mark.parametrize("ours", [CALL_AGAIN, GO_ON], ids=["call", "text"])
def test_thoughts_about_going_on_are_no_notes_for_a_fresh_start(route, ours):
    thought = "Only the rest is needed."

    def thinks_and_is_cut(request):
        assert ours in turns(request)[-1][1]
        whole = frames(route, [Think(thought), "x"])
        last = next(at for at, frame in enumerate(whole) if thought.encode() in frame)
        return Play(whole[: last + 1], "reset")

    first = Link(WRITER if ours == CALL_AGAIN else TALKER, LIFE)
    script = in_turn(first, thinks_and_is_cut, says("Something else entirely."), says())
    _, rig = once(route, script)
    kept, fresh = rig.upstream.requests[2:4]
    assert thought.encode() in kept.data
    assert thought.encode() not in fresh.data


@pytest.mark.parametrize("doubt", ["max_tokens", "refusal", "split"])
def test_a_continuation_that_may_lack_its_end_gives_no_call(doubt):
    def goes_on(request):
        rest = continuation(request)
        if doubt == "split":
            more = Call("Write", {"file_path": "keel.txt", "content": "More."}, "next")
            return Play(frames("anthropic", [rest, more]))
        *body, _, _ = frames("anthropic", [rest])
        return Play([*body, *anthropic_ending(doubt, {"output_tokens": 9})])

    seen, _ = once("anthropic", in_turn(Link(WRITER, LIFE), goes_on, error(400)))
    assert calls(seen) == []
    assert seen.text.endswith("this reply is incomplete]")


@with_streamed_calls
def test_text_before_a_held_call_is_closed_at_once(route):
    seen, _ = once(route, Link(WRITER, LIFE))
    closed = next(at for at, data in seen.chunks if b"content_block_stop" in data)
    assert seen.blocks[0]["text"] == WRITER.text and closed < 15
    assert calls(seen) == [WRITE]


@pytest.mark.parametrize("pair", [("anthropic", "openai"), ("openai", "anthropic")])
@pytest.mark.parametrize("model", [THINKER, WRITER], ids=["thinking", "call"])
def test_another_target_takes_over_in_the_middle(pair, model):
    link = Link(model, LIFE)

    async def run():
        async with two_targets([link, link, error(503)], [link], kinds=pair) as rig:
            return await rig.send(ASK), rig

    seen, rig = at_once(run)
    assert (seen.text, calls(seen)) == (model.text, [WRITE] if model.call else [])
    assert 3 <= hosts(rig).count("second") <= 6  # it did not begin again


def result_of(call_id):
    result = {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}
    return {"role": "user", "content": [result]}


@with_streamed_calls
def test_in_the_middle_of_an_agents_work_every_history_is_legal(route):
    earlier = {"type": "tool_use", "id": "old", "name": "Append", "input": {}}
    messages = [
        *ASK["messages"],
        {"role": "assistant", "content": [earlier]},
        result_of("old"),
        {"role": "system", "content": "Mind the date."},
    ]
    model = replace(WRITER, thinking_seconds=250, call_seconds=250, heeds_effort=False)
    provider = Provider(Link(model, LIFE))

    async def two_turns(rig):
        first = await rig.send(ASK | {"messages": messages})
        reply = {"role": "assistant", "content": first.blocks}
        more = [*messages, reply, result_of(first.blocks[-1]["id"])]
        rig.upstream.script = model if route == "vertex" else provider
        return first, await rig.send(ASK | {"messages": more})

    name = "deepseek-reasoner" if route == "openai" else ""
    (first, second), rig = play(route, provider, two_turns, model=name)
    assert (calls(first), second.text, provider.rejections) == ([WRITE], DONE, [])
    assert "streamkeel" not in told(rig.upstream.requests[-1])


# Text


@every_dialect
@streamed_or_not
def test_ten_minutes_of_text_arrive_with_no_mark(route, stream):
    seen, _ = once(route, Link(TALKER, LIFE), stream=stream)
    assert (seen.text, seen.stop_reason) == (TALKER.text, "end_turn")


@every_dialect
@streamed_or_not
def test_text_without_the_overlap_arrives_behind_a_mark_and_stays(route, stream):
    async def two_turns(rig):
        seen = await rig.send(ASK | {"stream": stream})
        rig.upstream.script = says("Next.")
        reply = {"role": "assistant", "content": seen.blocks}
        more = {"role": "user", "content": "More."}
        await rig.send(ASK | {"messages": [*ASK["messages"], reply, more]})
        return seen

    seen, rig = play(route, Link(STRAYER, LIFE), two_turns)
    _, _, last_draft = seen.text.rpartition(marks.SEAM)
    assert seen.stop_reason == "end_turn" and marks.DOUBT in last_draft
    assert last_draft.replace(marks.DOUBT, "").split() == WORDS
    _, (_, remembered), _ = turns(rig.upstream.requests[-1])
    assert remembered.split() == WORDS


def test_a_short_last_stretch_without_the_overlap_ends_the_answer():
    seen, _ = once("gemini", Link(replace(STRAYER, text_seconds=3 * LIFE + 5), LIFE))
    assert seen.text.replace(marks.DOUBT, "").split() == WORDS


@with_streamed_calls
def test_a_call_follows_text_without_the_overlap(route):
    model = replace(STRAYER, text_seconds=250, call=WRITE, call_seconds=250)
    seen, _ = once(route, Link(model, LIFE))
    assert seen.text.replace(marks.DOUBT, "").split() == WORDS
    assert calls(seen) == [WRITE]


DOCUMENT = json.dumps(WORDS)


@every_dialect
@pytest.mark.parametrize(
    "text",
    [DOCUMENT, f"Here:\n```json\n{DOCUMENT}\n```", f"Here it is:\n\n{DOCUMENT}"],
    ids=["bare", "fenced", "after words"],
)
def test_the_mark_never_stands_inside_json(route, text):
    seen, _ = once(route, Link(replace(STRAYER, text=text), LIFE))
    assert WORDS[0] in seen.text and marks.DOUBT not in seen.text


# Gemini's checkpoints

FIRST = "A keel runs along the bottom of the hull, "
SECOND = "and it carries the ballast low in the water, "
THIRD = "so she rights herself."


def hop(*steps):
    return Play([*steps, float(LIFE)], "reset")


def marked(item, token):
    counted = b'"promptTokenCount":100,"candidatesTokenCount":10'
    return checkpoint_chunk(item, token).replace(b'"promptTokenCount":100', counted)


def plain(text):
    return gemini_chunk({"text": text}, {"promptTokenCount": 100})


CHECKPOINTS = {
    "cut after a token": (
        [hop(marked(FIRST, "one")), hop(marked(SECOND, "two")), says(THIRD)],
        [None, "one", "two"],
    ),
    "text beyond the token": (
        [hop(marked(FIRST, "one"), plain(SECOND)), says(SECOND, THIRD)],
        [None, "one"],
    ),
    "other text beyond the token": (
        [
            hop(marked(FIRST, "one"), plain(SECOND)),
            says("and this time it says quite another thing, at some length."),
            SlowModel(text=FIRST + SECOND + THIRD),
        ],
        [None, "one", None],
    ),
    "a rejected token": (
        [hop(marked(FIRST, "one")), rejects, SlowModel(text=FIRST + SECOND + THIRD)],
        [None, "one", None],
    ),
    "a hop that dies before output": (
        [hop(marked(FIRST, "one")), hop(), says(SECOND, THIRD)],
        [None, "one", "one"],
    ),
    "ten minutes of thinking": (
        [
            *(hop(marked(Think(THOUGHTS[n]), f"t{n}")) for n in range(6)),
            says(FIRST, SECOND, THIRD),
        ],
        [None, *(f"t{n}" for n in range(6))],
    ),
}


@pytest.mark.parametrize("route", ["gemini", "vertex"])
@streamed_or_not
@pytest.mark.parametrize("case", CHECKPOINTS)
def test_gemini_goes_on_from_its_checkpoint(route, stream, case):
    plays, tokens = CHECKPOINTS[case]
    seen, rig = once(route, in_turn(*plays), model="gemini-4-argon", stream=stream)
    assert (seen.text, seen.stop_reason) == (FIRST + SECOND + THIRD, "end_turn")
    bodies = [dict(request.body) for request in rig.upstream.requests]
    assert [body.pop("continuationToken", None) for body in bodies] == tokens
    for body, token in zip(bodies, tokens, strict=True):
        assert token is None or body == bodies[0]


@pytest.mark.parametrize("pieces", [3, 40])
def test_a_checkpoint_inside_a_call_brings_no_tail(pieces):
    head, *rest = streamed_call(Call("Write", {"content": FILE, "file_path": "k"}))
    token = b'"continuationToken":"inside","content"'
    at_token = rest[pieces].replace(b'"content":{', token + b":{")
    tail = Play([head, *rest[pieces + 1 :], finish_chunk()])

    def goes_on(request):
        if "continuationToken" in request.body:
            return tail
        return rejects(request) if CALL_AGAIN in told(request) else says(WRITE)(request)

    script = in_turn(hop(head, *rest[:pieces], at_token), goes_on)
    seen, _ = once("vertex", script, model="gemini-4-argon")
    assert calls(seen) == [WRITE]


def test_a_checkpoint_never_goes_to_another_target():
    first = [hop(marked(FIRST, "one")), error(503)]

    async def run():
        async with two_targets(first, [SlowModel(text=FIRST + SECOND)]) as rig:
            return await rig.send(ASK), rig

    seen, rig = at_once(run)
    sent = ["continuationToken" in request.body for request in rig.upstream.requests]
    assert seen.text == FIRST + SECOND and hosts(rig)[-1] == "second"
    assert sent[1] and not sent[-1]


# Hopeless turns


def is_final(seen):
    return seen.headers.get("x-should-retry") == "false"


async def keeps_asking(rig, stream=True):
    """As Claude Code does: a nudge after a cut reply, and a retry after an error."""
    messages = ASK["messages"]
    for _ in range(11):
        body = ASK | {"messages": messages, "stream": stream}
        seen = await rig.send(body, CLAUDE_CODE)
        if is_final(seen):
            break
        if seen.stop_reason == "max_tokens":
            reply = {"role": "assistant", "content": seen.blocks}
            messages = [*messages, reply, {"role": "user", "content": NUDGE}]
        await trio.sleep(5)
    return seen


HOPELESS = {
    "thinking": (STUBBORN, "thinks", "lower the effort"),
    "call": (
        replace(WRITER, on_a_cut_call="restarts"),
        "writes a tool call",
        "smaller pieces",
    ),
    "json": (replace(STRAYER, text=DOCUMENT), "writes its answer", "a shorter one"),
}


@every_route
@streamed_or_not
@pytest.mark.parametrize("case", HOPELESS)
def test_a_hopeless_turn_ends_with_its_pattern_and_cure(route, stream, case):
    model, doing, cure = HOPELESS[case]
    if (route, case) == ("gemini", "call"):
        doing, cure = "is silent", "smaller steps"
    seen, rig = play(route, Link(model, LIFE), lambda rig: keeps_asking(rig, stream))
    with_progress = 0 if case == "thinking" else 1
    assert len(rig.upstream.requests) <= MOST_WASTED + with_progress
    assert is_final(seen)
    message = seen.json["error"]["message"]
    assert f"cut after about 100 s while the model {doing}" in message
    assert cure in message


def test_a_second_target_is_tried_before_a_turn_is_called_hopeless():
    async def run():
        async with two_targets([Link(STUBBORN, LIFE)], [says(ANSWER)]) as rig:
            return await rig.send(ASK)

    assert at_once(run).text == ANSWER


def test_a_hopeless_turn_is_tried_again_once_the_link_is_mended():
    async def asks_every_minute(rig):
        await keeps_asking(rig)
        rig.upstream.script = says(ANSWER)
        for _ in range(3):
            await trio.sleep(60)
            seen = await rig.send(ASK, CLAUDE_CODE)
        return seen

    seen, _ = play("gemini", Link(STUBBORN, LIFE), asks_every_minute)
    assert seen.text == ANSWER


@every_dialect
@pytest.mark.parametrize(
    "down", [error(503), Play(status=None, ending="reset")], ids=["503", "reset"]
)
def test_an_upstream_that_is_down_stays_a_passing_error(route, down):
    seen, rig = play(route, in_turn(down), keeps_asking)
    assert len(rig.upstream.requests) > MOST_WASTED
    assert seen.status >= 500 and not is_final(seen)


# Recordings

RECORDED = {
    "notes": THINKER,
    "effort": HASTY,
    "call": replace(WRITER, smaller_call=SMALL),
    "doubt": STRAYER,
    "hopeless": STUBBORN,
}


def assert_all_replay(folder, capsys):
    paths = sorted(folder.iterdir())
    assert paths
    for path in paths:
        status = recording_replay.main(path, real_time=False)
        output = capsys.readouterr().out
        assert status == 0 and "the same as recorded" in output, output


@every_route
@pytest.mark.parametrize("case", RECORDED)
def test_a_recording_replays_the_same(route, case, tmp_path, capsys):
    folder = tmp_path / "recordings"
    act = keeps_asking if case == "hopeless" else lambda rig: rig.send(ASK)
    play(route, Link(RECORDED[case], LIFE), act, f"[recording]\ndirectory = '{folder}'")
    assert_all_replay(folder, capsys)


@pytest.mark.parametrize("case", CHECKPOINTS)
def test_a_recording_with_checkpoints_replays_the_same(case, tmp_path, capsys):
    folder = tmp_path / "recordings"
    plays, _ = CHECKPOINTS[case]
    more = f"[recording]\ndirectory = '{folder}'"
    once("gemini", in_turn(*plays), more, "gemini-4-argon")
    assert_all_replay(folder, capsys)
