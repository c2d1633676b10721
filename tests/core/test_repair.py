"""History repair, judged by a strict validator for each dialect."""

import copy
import json
import re

import pytest
from dialects.sdk_types import check_responses
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import DIALECTS

from rig.asks import ask_for, prompt_of, target_for
from streamkeel.core import marks, nudges
from streamkeel.core.failure import Cause
from streamkeel.lab.client import question
from streamkeel.protocols.anthropic.write_blocks import blocks_of, written_message

NOTICE = marks.notice(Cause.RESET)
NUDGE = "Output token limit hit. Resume directly."
IMAGE = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
}


def text(words):
    return {"type": "text", "text": words}


def thinking(signature):
    return {"type": "thinking", "thinking": "hm", "signature": signature}


def call(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {}}


def result(id, *content):
    return {
        "type": "tool_result",
        "tool_use_id": id,
        "content": list(content) or "done",
    }


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


SYSTEM = {"role": "system", "content": "Be brief."}


def asked(messages, dialect):
    return ask_for(target_for(dialect), prompt_of(question(messages=messages)))


def repaired(messages, dialect="anthropic"):
    ask = asked(messages, dialect)
    assert ask.prompt.extras["messages"] == messages
    return list(map(written_message, ask.messages))


def sent(messages, dialect):
    return target_for(dialect).dialect.encode(asked(messages, dialect)).body


def count_nudges(messages):
    return nudges.count_nudges(prompt_of(question(messages=messages)))


def check_anthropic(body):
    seen_ids, waiting, previous = set(), [], None
    for message in body["messages"]:
        role, blocks = message["role"], blocks_of(message)
        assert blocks
        assert not (previous == "system" and role == "user")
        assert all(b["text"] for b in blocks if b["type"] == "text")
        assert any(b["type"] != "text" or b["text"].strip() for b in blocks)
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        if role == "assistant":
            assert not waiting or previous == "assistant"
            assert blocks[-1]["type"] not in ("thinking", "redacted_thinking")
            assert all(
                b["signature"] == "real" for b in blocks if b["type"] == "thinking"
            )
            for id in (b["id"] for b in blocks if b["type"] == "tool_use"):
                assert re.fullmatch(r"[\w-]+", id, re.ASCII)
                assert id not in seen_ids
                seen_ids.add(id)
                waiting.append(id)
        else:
            assert all(b["type"] == "tool_result" for b in blocks[: len(results)])
            for id in results:
                waiting.remove(id)
            assert not waiting or len(results) == len(blocks)
        previous = role
    assert not waiting


def check_gemini(body):
    calls = []
    for index, content in enumerate(body["contents"]):
        assert content["role"] == ["user", "model"][index % 2]
        assert content["parts"]
        assert all(part.get("text") != "" for part in content["parts"])
        responses = [
            part["functionResponse"]
            for part in content["parts"]
            if "functionResponse" in part
        ]
        assert [(r.get("id"), r["name"]) for r in responses] == calls
        parts = [part for part in content["parts"] if "functionCall" in part]
        calls = [
            (part["functionCall"].get("id"), part["functionCall"]["name"])
            for part in parts
        ]
        assert not parts or parts[0]["thoughtSignature"] in (
            "gemini's",
            "skip_thought_signature_validator",
        )
    assert body["contents"][-1]["role"] == "user"


def check_openai(body):
    seen_ids, waiting = [], []
    for message in body["messages"]:
        assert message["content"] or message.get("tool_calls")
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [made["id"] for made in message.get("tool_calls", [])]
            assert not waiting or "reasoning_content" in message
            seen_ids += waiting
    assert not waiting
    assert len(seen_ids) == len(set(seen_ids))


ids = st.sampled_from(
    [
        "a",
        "b",
        "functions.Read:0",
        marks.call_id("00", 1, "x"),
        marks.call_id("01", 1, "x"),
    ]
)
signatures = [
    "real",
    "",
    marks.OURS,
    marks.sign("gemini", "call:gemini's"),
    marks.sign("vertex", "call:other"),
]
replies = st.lists(
    st.sampled_from(
        ["words", "", " ", NOTICE, f"half\n\n{NOTICE}", marks.warning(1, 2)]
    ).map(text)
    | st.sampled_from(signatures).map(thinking)
    | st.just({"type": "redacted_thinking", "data": "x"})
    | ids.map(call),
    max_size=4,
).map(lambda blocks: assistant(*blocks))
RESTARTED = [text(f"old\n\n{marks.SEAM}\n\n"), text("new")]
replies |= replies.map(lambda reply: assistant(*RESTARTED, *reply["content"]))
prompts = st.lists(
    st.sampled_from(["words", "", NUDGE]).map(text)
    | st.just(IMAGE)
    | ids.map(result)
    | ids.map(lambda id: result(id, IMAGE)),
    max_size=3,
).map(lambda blocks: user(*blocks))
client_turns = st.tuples(
    st.lists(prompts, min_size=1, max_size=2), st.lists(st.just(SYSTEM), max_size=1)
)
rounds = st.tuples(st.lists(replies, min_size=1, max_size=2), client_turns).map(
    lambda r: [*r[0], *r[1][0], *r[1][1]]
)
more_rounds = st.lists(rounds, max_size=4).map(
    lambda lists: [m for messages in lists for m in messages]
)
histories = st.tuples(prompts, more_rounds).map(lambda parts: [parts[0], *parts[1]])
dialects = st.sampled_from(DIALECTS)
thorough = settings(max_examples=300)


@thorough
@given(histories, dialects)
def test_the_result_passes_a_strict_validator(messages, dialect):
    body = sent(messages, dialect)
    checks = {
        "anthropic": check_anthropic,
        "gemini": check_gemini,
        "openai": check_openai,
        "responses": check_responses,
    }
    checks[dialect](body)
    assert "streamkeel" not in json.dumps(body)


@thorough
@given(histories, dialects)
def test_repair_is_idempotent_and_leaves_its_input_alone(messages, dialect):
    before = copy.deepcopy(messages)
    once = repaired(messages, dialect)
    assert repaired(once, dialect) == once
    assert messages == before


@thorough
@given(histories, more_rounds, dialects)
def test_a_longer_history_keeps_the_repaired_prefix(messages, more, dialect):
    shorter = repaired(messages, dialect)
    assert repaired(messages + more, dialect)[: len(shorter)] == shorter


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 2), st.booleans()), max_size=5))
def test_a_healthy_history_is_unchanged(shape):
    messages = [{"role": "user", "content": "go", "future": 1}]
    for number, (thinks, calls, system) in enumerate(shape):
        ids = [f"toolu_{number}_{n}" for n in range(calls)]
        said = [
            text(f"It ends with {NOTICE} when cut."),
            text(" "),
            {"type": "future_block"},
        ]
        messages.append(assistant(*[thinking("real")] * thinks, *said, *map(call, ids)))
        messages += [user(*map(result, reversed(ids)), text(NUDGE)), *[SYSTEM] * system]
    assert repaired(messages) == messages


def test_an_orphan_result_becomes_text_and_an_unanswered_call_gets_a_result():
    _, _, after = repaired(
        [
            user(text("go")),
            assistant(call("a")),
            user(result("gone", text("kept"), IMAGE)),
        ]
    )
    assert after["content"][0]["tool_use_id"] == "a"
    assert after["content"][0]["is_error"]
    assert after["content"][-2:] == [text("kept"), IMAGE]


def test_what_release_0_1_left_in_a_transcript_is_still_read():
    stored = assistant(
        thinking("streamkeel:1:none:"),
        text(
            "old\n\n[streamkeel: the reply was cut off here and starts again below]\n\n"
        ),
        thinking("streamkeel:1:gemini:call:abc="),
        text("new\n\n[streamkeel: the upstream went silent; this reply is incomplete]"),
        call("toolu_sk00ff_1_6964"),
    )
    messages = [user(text("go")), stored, user(result("toolu_sk00ff_1_6964"))]
    assert sent(messages, "gemini")["contents"][1]["parts"] == [
        {"text": "new"},
        {
            "functionCall": {"id": "id", "name": "Read", "args": {}},
            "thoughtSignature": "abc=",
        },
    ]


def test_a_cut_reply_and_its_nudge_go_and_the_cache_mark_stays():
    mark = {"cache_control": {"type": "ephemeral"}}
    messages = [
        user(text("go")),
        SYSTEM,
        assistant(text(f"half\n\n{NOTICE}")),
        user(text(NUDGE) | mark),
    ]
    assert count_nudges(messages) == 1
    assert repaired(messages) == [
        user(text("go") | mark),
        SYSTEM,
    ]


@pytest.mark.parametrize(
    "loop",
    [
        [assistant(call("functions.Read:0")), user(result("functions.Read:0"))],
        [assistant(call("a")), user(result("a"))] * 2,
        [assistant(call("a"), call("b")), user(result("b"))],
        [assistant(call("a"), call("b")), user(result("a")), user(result("b"))],
    ],
    ids=["illegal id", "repeated id", "missing result", "results apart"],
)
def test_a_nudges_cache_mark_outlives_the_repair_of_the_results_before_it(loop):
    mark = {"cache_control": {"type": "ephemeral"}}
    nudged = [assistant(text(f"half\n\n{NOTICE}")), user(text(NUDGE) | mark)]
    history = repaired([user(text("go")), *loop, *nudged])
    assert history[-1]["content"][-1].items() >= mark.items()
    assert json.dumps(history).count("cache_control") == 1


def test_a_nudge_after_the_models_own_limit_stays():
    messages = [user(text("go")), assistant(text("half")), user(text(NUDGE))]
    assert count_nudges(messages) == 0
    assert repaired(messages) == messages


@pytest.mark.parametrize(
    "typed",
    [
        "Output token limit hit. So do not go on; summarise",
        "Output token limit hit. Resume directly, but skip the tests.",
        f"<system-reminder>{NUDGE}</system-reminder> Stop. "
        "<system-reminder>Hm.</system-reminder>",
        f"<system-reminder>{NUDGE}",
    ],
)
def test_what_the_person_types_is_no_nudge(typed):
    messages = [
        user(text("go")),
        assistant(text(f"half\n\n{NOTICE}")),
        user(text(typed)),
    ]
    assert count_nudges(messages) == 0
    assert repaired(messages) == [
        user(text("go")),
        assistant(text("half")),
        user(text(typed)),
    ]


@pytest.mark.parametrize(
    "said",
    [
        [text(f"It reads:\n\n{marks.SEAM}")],
        [text(f"It reads:\n\n{marks.SEAM}\n\n")],
        [text(f"It reads:\n\n{marks.SEAM}"), call("a")],
        [text(f"It reads {marks.SEAM}"), text(", as cited.")],
        [text(f"It reads:\n\n{marks.SEAM}"), text(" So it says.")],
        [text(f"It reads {NOTICE}")],
    ],
)
def test_an_answer_that_quotes_our_marks_is_kept(said):
    assert repaired([user(text("go")), assistant(*said), user(text("so"))])[
        1
    ] == assistant(*said)


def test_text_that_was_abandoned_for_a_call_goes():
    said = assistant(text(f"old\n\n{marks.SEAM}\n\n"), call("a"))
    assert repaired([user(text("go")), said, user(result("a"))])[1] == assistant(
        call("a")
    )


def test_words_beside_a_nudge_stay():
    messages = [
        user(text("go")),
        assistant(text(NOTICE)),
        user(text(NUDGE), text("stop")),
    ]
    assert count_nudges(messages) == 0
    assert repaired(messages) == [
        user(text("go")),
        user(text("stop")),
    ]


def test_a_cut_reply_sent_back_as_a_prefill_ends_in_no_white_space():
    assert repaired([user(text("go")), assistant(text(f"half \n\n{NOTICE}"))])[
        1
    ] == assistant(text("half"))


def test_a_server_call_that_was_cut_from_its_result_goes():
    search = {
        "type": "server_tool_use",
        "id": "srvtoolu_1",
        "name": "web_search",
        "input": {},
    }
    assert repaired([user(text("go")), assistant(text("a"), search, text(NOTICE))])[
        1
    ] == assistant(text("a"))
