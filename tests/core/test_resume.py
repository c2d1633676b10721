"""Text is never silently repeated, dropped or garbled."""

import json

import pytest
from core.helpers import cut_after, gateway, goes_on_with, kinds
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import DIALECTS, error, says

from streamkeel.core import marks
from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.faults import Fault, broken, paced
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import rest_of, turns, words_of
from streamkeel.lab.rig import at_once
from streamkeel.lab.upstream import Play

CODE = "```python\ndef keel():\n    return '船の竜骨'\n```"
ANSWER = f"A keel keeps a boat upright.  See:\n\n{CODE}\n\nIt also stops leeway."
OTHER = "Boats have keels for two reasons, both of them good."
SEAM = f"\n\n{marks.SEAM}\n\n"
PREFILL = '[[models]]\nmatch = "*"\nprefill = true\n'
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
either_way = pytest.mark.parametrize("more", ["", PREFILL], ids=["asked", "prefill"])


@every_dialect
@either_way
@pytest.mark.parametrize(
    "model", [goes_on_with(ANSWER), says(*words_of(ANSWER))], ids=["obeys", "restarts"]
)
async def test_a_cut_at_any_character_is_seamless(dialect, more, model, autojump_clock):
    for at in range(1, len(ANSWER) + 1):
        async with gateway(dialect, cut_after(ANSWER[:at]), model, more=more) as rig:
            seen = await rig.send(question())
        assert (seen.text, kinds(seen), seen.stop_reason) == (
            ANSWER,
            ["text"],
            "end_turn",
        ), at


@every_dialect
@pytest.mark.parametrize("stream", [True, False])
async def test_ten_minutes_over_a_link_that_is_cut_every_hundred_seconds(
    dialect, stream, autojump_clock
):
    answer = " ".join(f"word{n}" for n in range(600))

    def link(request):
        sent = frames(dialect, [Think("hm"), *words_of(rest_of(answer, request))])
        return Play(paced(sent[:100], 1), "reset" if len(sent) > 100 else "clean")

    async with gateway(dialect, link) as rig:
        seen = await rig.send(question(stream=stream))
    assert seen.text == answer
    assert kinds(seen) == ["thinking", "text"]
    assert seen.end_time > 600
    assert violations(seen, model="claude-test") == []
    assert rig.trace.outcome == "recovered"


async def test_a_prefill_ends_before_the_last_whole_word(autojump_clock):
    async with gateway(
        "openai", cut_after("the quick brown fo"), says("  brown fox"), more=PREFILL
    ) as rig:
        seen = await rig.send(question())
    assert turns(rig.upstream.requests[1])[-1] == ("assistant", "the quick")
    assert seen.text == "the quick brown fox"


@either_way
@pytest.mark.parametrize(
    "wrong", [ANSWER[50:], "Sure! " + ANSWER[20:], ANSWER[:30], OTHER]
)
async def test_what_does_not_overlap_gives_a_visible_restart(
    more, wrong, autojump_clock
):
    async with gateway(
        "gemini", cut_after(ANSWER[:45]), says(wrong), says(OTHER), more=more
    ) as rig:
        seen = await rig.send(question())
    assert [block["text"] for block in seen.blocks] == [ANSWER[:45] + SEAM, OTHER]
    bodies = [request.body for request in rig.upstream.requests]
    assert bodies[2]["contents"] == bodies[0]["contents"]


async def test_a_model_that_repeats_more_than_the_prefill_left_out_is_joined_too(
    autojump_clock,
):
    async with gateway(
        "gemini", cut_after(ANSWER[:90]), says(ANSWER[40:]), more=PREFILL
    ) as rig:
        assert (await rig.send(question())).text == ANSWER


async def test_a_collected_reply_restarts_with_no_seam(autojump_clock):
    async with gateway("gemini", cut_after(ANSWER[:45]), says(OTHER)) as rig:
        assert (await rig.send(question(stream=False))).text == OTHER


async def test_a_collected_reply_may_restart_again_but_not_for_ever(autojump_clock):
    plays = [cut_after('{"a": 1'), cut_after('{"b": 2'), says('{"c": 3}')]
    async with gateway("gemini", *plays) as rig:
        assert (await rig.send(question(**BOUND, stream=False))).text == '{"c": 3}'
    async with gateway("gemini", *plays[:2] * 20) as rig:
        assert (await rig.send(question(**BOUND, stream=False))).status == 502
    assert len(rig.upstream.requests) == 5


@every_dialect
async def test_having_gone_on_once_does_not_excuse_stopping_inside_a_word(
    dialect, autojump_clock
):
    answer = " ".join(f"word{n}" for n in range(100))
    plays = [
        cut_after(answer[:200]),
        lambda r: cut_after(rest_of(answer[:402], r))(r),
        goes_on_with(answer[:402]),
    ]
    async with gateway(dialect, *plays, says(answer)) as rig:
        assert (await rig.send(question())).text == answer


async def test_resumed_text_does_not_take_on_a_citation(autojump_clock):
    start, block, delta, *_ = frames("anthropic", [ANSWER[:90]])
    cited = delta.replace(b'"text_delta"', b'"citations_delta"').replace(
        b'"text":', b'"citation":'
    )
    async with gateway(
        "anthropic", Play([start, block, cited, delta], "reset"), goes_on_with(ANSWER)
    ) as rig:
        seen = await rig.send(question())
    assert [(b["text"], "citations" in b) for b in seen.blocks] == [
        (ANSWER[:90], True),
        (ANSWER[90:], False),
    ]


async def test_only_one_restart_a_request(autojump_clock):
    plays = [cut_after(ANSWER[:45]), says("No."), cut_after(OTHER[:45]), says("No.")]
    async with gateway("gemini", *plays) as rig:
        seen = await rig.send(question())
    assert seen.text.count(marks.SEAM) == 1
    assert seen.text.endswith("was lost; this reply is incomplete]")


async def test_a_model_that_copies_the_text_and_rounds_it_off_is_not_believed(
    autojump_clock,
):
    async with gateway(
        "gemini", cut_after(ANSWER[:18]), says(ANSWER[:18], "ring."), says(ANSWER)
    ) as rig:
        assert (await rig.send(question())).text == f"{ANSWER[:18]}ring.{SEAM}{ANSWER}"


async def test_a_model_that_only_echoes_does_not_pass_half_an_answer_off_as_whole(
    autojump_clock,
):
    async with gateway(
        "gemini", cut_after(ANSWER[:90]), goes_on_with(ANSWER[:90]), says(ANSWER)
    ) as rig:
        assert (await rig.send(question())).text == ANSWER


@either_way
async def test_after_geminis_stop_and_a_reset_the_overlap_alone_confirms_the_end(
    more, autojump_clock
):
    cut = Play(frames("gemini", [ANSWER]), "reset")
    async with gateway("gemini", cut, goes_on_with(ANSWER), more=more) as rig:
        seen = await rig.send(question())
    assert (seen.text, seen.stop_reason, len(rig.upstream.requests)) == (
        ANSWER,
        "end_turn",
        2,
    )


@either_way
@pytest.mark.parametrize(
    "resumed", [says(), says(" "), says(Think("Done.")), says("Done.")]
)
async def test_nothing_less_confirms_it(more, resumed, autojump_clock):
    cut = Play(frames("gemini", [ANSWER[:90]]), "reset")
    async with gateway("gemini", cut, resumed, says(ANSWER), more=more) as rig:
        assert (await rig.send(question())).text == ANSWER


@every_dialect
@pytest.mark.parametrize("stream", [True, False])
async def test_abandoned_text_uses_none_of_the_clients_room(
    dialect, stream, autojump_clock
):
    lost, whole = (
        " ".join(f"{word}{n:03}" for n in range(size))
        for word, size in (("a", 600), ("b", 700))
    )

    def within_the_limit(request):
        limit = (
            request.body.get("max_tokens")
            or request.body.get("max_output_tokens")
            or request.body["generationConfig"]["maxOutputTokens"]
        )
        return says(whole[: limit * 4])(request)

    async with gateway(dialect, cut_after(lost), says("no"), within_the_limit) as rig:
        seen = await rig.send(question(max_tokens=1024, stream=stream))
    assert (seen.text.rpartition(SEAM)[2], seen.stop_reason) == (whole, "end_turn")


@every_dialect
@pytest.mark.parametrize(
    "given", ["{", "The answer is", " ".join(f"w{n}" for n in range(50))]
)
@pytest.mark.parametrize("repeats", ["asked", "all", "nothing"])
async def test_a_prefill_that_the_model_does_not_take_is_asked_for(
    dialect, given, repeats, autojump_clock
):
    rest = ' "keel", of course.'

    def model(request):
        assert turns(request)[-2] == ("assistant", given)
        text = {
            "asked": rest_of(given + rest, request),
            "all": given + rest,
            "nothing": rest,
        }
        return says(*text[repeats])(request)

    messages = [*question()["messages"], {"role": "assistant", "content": given}]
    async with gateway(dialect, model) as rig:
        assert (await rig.send(question(messages=messages))).text == rest


async def test_a_rejected_prefill_falls_back_to_the_original_request(autojump_clock):
    async with gateway(
        "gemini", cut_after(ANSWER[:45]), error(400), says(ANSWER), more=PREFILL
    ) as rig:
        assert (await rig.send(question())).text == ANSWER


@pytest.mark.parametrize("dialect", ["gemini", "anthropic"])
async def test_thinking_of_a_resumed_attempt_is_marked_as_ours(dialect, autojump_clock):
    again = goes_on_with(ANSWER, Think("then"), Call("Read", {}))
    async with gateway(dialect, cut_after(ANSWER[:45]), again) as rig:
        seen = await rig.send(question())
    assert kinds(seen) == ["text", "thinking", "tool_use"]
    assert seen.blocks[1]["signature"] == marks.OURS


BOUND = {
    "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}
}


@every_dialect
async def test_a_reply_bound_to_a_schema_is_valid_or_reported_as_failed(
    dialect, autojump_clock
):
    cut, more = cut_after('{"title": "Ke'), '[recovery]\nstop_reason = "end_turn"'
    async with gateway(dialect, cut, says('{"title": "Keels"}')) as rig:
        assert json.loads((await rig.send(question(**BOUND))).text) == {
            "title": "Keels"
        }
    async with gateway(dialect, cut, says('{"title": "Boats"}')) as rig:
        assert json.loads((await rig.send(question(**BOUND, stream=False))).text) == {
            "title": "Boats"
        }
    for plays in ([cut, says('{"title": "Boats"}')], [says('{"title": "Ke')]):
        async with gateway(dialect, *plays, more=more) as rig:
            seen = await rig.send(question(**BOUND))
        assert seen.stop_reason == "max_tokens"
        assert "incomplete" in seen.text
        assert marks.SEAM not in seen.text


# Few distinct words, so that texts repeat themselves and overlaps are ambiguous.
texts = st.lists(
    st.sampled_from(
        ["a ", "the ", "keel", "\n", "  ", "```\n", "竜骨", "la la la la "]
    ),
    max_size=80,
)
schedules = st.lists(
    st.tuples(
        st.sampled_from(["obeys", "restarts", "rewords"]),
        st.sampled_from(Fault),
        st.floats(0, 1.3),
    ),
    min_size=1,
    max_size=8,
)


@settings(max_examples=400)
@given(
    st.sampled_from(DIALECTS),
    texts,
    schedules,
    st.booleans(),
    st.booleans(),
    st.integers(0, 4),
)
def test_the_right_text_once_or_a_marked_restart_or_the_terminal_sequence(
    dialect, words, schedule, prefill, stream, attempts
):
    answers = [
        "One: " + "".join(words) + "end",
        "Other: " + "".join(reversed(words)) + "fin",
    ]
    progress = []  # how much the client had when each upstream request arrived

    def script(request):
        manner, fault, share = schedule[min(len(progress), len(schedule) - 1)]
        progress.append(
            next((text for role, text in turns(request) if role == "assistant"), "")
        )
        begun = (answer for answer in answers if answer.startswith(progress[-1]))
        current = next(begun, answers[0])  # or else it holds an unverified join
        other = answers[current is answers[0]]
        if not current.startswith(progress[-1]):
            manner = "restarts"
        text = {
            "obeys": manner == "obeys" and rest_of(current, request),
            "restarts": current,
            "rewords": other,
        }[manner]
        sent = frames(dialect, words_of(text))
        return (
            Play(sent)
            if share > 1
            else broken(dialect, sent, fault, int(share * sum(map(len, sent))))
        )

    async def run():
        more = f"{PREFILL * prefill}[recovery]\nattempts = {attempts}\n"
        more += "[timeouts]\nidle = 5"
        async with gateway(dialect, script, more=more) as rig:
            return await rig.send(question(stream=stream))

    seen = at_once(run)
    assert violations(seen, model="claude-test") == []
    *abandoned, final = seen.text.split(SEAM)
    assert len(abandoned) <= 1
    verified, doubt, _ = final.partition(f"\n\n{marks.DOUBT}\n\n")
    if doubt:
        assert any(answer.startswith(verified) for answer in answers)
        assert "rewords" in [manner for manner, *_ in schedule]
        return
    for text in (*abandoned, marks.without_notice(final)):
        assert any(answer.startswith(text) for answer in answers)
    if seen.stop_reason == "end_turn":
        assert final in answers
    else:
        assert seen.status >= 500 or final != marks.without_notice(final)
    if stream:
        gains = len(words_of("".join(abandoned))) + len(
            words_of(marks.without_notice(final))
        )
        assert len(progress) <= 1 + attempts * (1 + gains)
