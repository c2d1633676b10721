"""A reply that looks whole must be what was asked for, and say what it came from."""

import json

import pytest
from core.helpers import cut_after, gateway
from plays import DIALECTS, NO_RECOVERY, says

from streamkeel.lab.client import question
from streamkeel.lab.contract import violations
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import turns
from streamkeel.lab.upstream import Play

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}},
    "required": ["title"],
}
LONG = "A keel keeps a boat upright in a wind, and stops it from sliding. " * 1000
WARNING = "this reply may miss part of the prompt]"
OPENCODE = {"user-agent": "opencode/1.19.5 ai-sdk/provider-utils/4"}


def bound(schema=SCHEMA, **fields):
    return question(
        output_config={"format": {"type": "json_schema", "schema": schema}}, **fields
    )


def user(words):
    return {"role": "user", "content": words}


def reads(count, *items):
    def script(request):
        sent = frames(request.dialect, items or ["ok"])
        return Play([frame.replace(b":100,", b":%d," % count) for frame in sent])

    return script


@every_dialect
async def test_an_answer_that_does_not_fit_the_schema_is_asked_for_again_or_marked(
    dialect, autojump_clock
):
    plays = [says('{"name": "Keels"}'), says('{"title": "Keels"}')]
    async with gateway(dialect, *plays) as rig:
        assert json.loads((await rig.send(bound(stream=False))).text) == {
            "title": "Keels"
        }
    async with gateway(dialect, *plays) as rig:
        seen = await rig.send(bound())
    assert seen.stop_reason == "max_tokens"
    assert "does not fit the JSON schema" in seen.text


@pytest.mark.parametrize(
    "rule",
    [
        {"type": "string", "nullable": True, "enum": ["x"]},
        {"items": [{"type": "string"}]},
        {"minimum": 1, "exclusiveMinimum": True},
        {"pattern": "^[\\w-.]+\\_(x$"},
    ],
)
async def test_a_schema_in_another_style_is_still_checked(rule, autojump_clock):
    schema = {"properties": {"a": rule}, "required": ["a"]}
    async with gateway("openai", says('{"b": 1}'), says('{"a": null}')) as rig:
        assert (await rig.send(bound(schema, stream=False))).text == '{"a": null}'


async def test_a_schema_cannot_make_the_gateway_read_a_file(tmp_path, autojump_clock):
    (tmp_path / "never.json").write_text("false")
    async with gateway("openai", says("{}")) as rig:
        seen = await rig.send(bound({"$ref": (tmp_path / "never.json").as_uri()}))
    assert (seen.text, seen.stop_reason) == ("{}", "end_turn")


@every_dialect
@pytest.mark.parametrize("stream", [True, False])
async def test_the_person_is_told_of_a_shortened_prompt_and_the_model_is_not(
    dialect, stream, autojump_clock, caplog
):
    async with gateway(dialect, reads(4096), says("again")) as rig:
        seen = await rig.send(question(messages=[user(LONG)], stream=stream))
        await rig.send(
            question(
                messages=[
                    user("a"),
                    {"role": "assistant", "content": seen.blocks},
                    user("b"),
                ]
            )
        )
    assert seen.text.startswith(
        "ok\n\n[streamkeel: the upstream read 4096 tokens of about 16"
    )
    assert seen.text.endswith(WARNING)
    assert seen.stop_reason == "end_turn"
    assert turns(rig.upstream.requests[1])[1] == ("assistant", "ok")
    assert "upstream up read 4096 tokens" in caplog.text


async def test_so_are_they_when_old_messages_were_dropped_or_the_reply_is_a_call(
    autojump_clock,
):
    history = [
        user(LONG),
        {"role": "assistant", "content": "Noted."},
        user("Write it down."),
    ]
    async with gateway("openai", reads(30, Call("Write", {}))) as rig:
        seen = await rig.send(question(messages=history))
    assert seen.text.endswith(WARNING)
    assert seen.stop_reason == "tool_use"


DOCUMENT = {"type": "document", "source": {"type": "text", "data": LONG}}
EDITS = {
    "type": "tool_use",
    "id": "a",
    "name": "Edit",
    "input": {"edits": [{"new": LONG}]},
}


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"messages": [user([DOCUMENT])]}, 4096),
        (
            {
                "tools": [
                    {
                        "name": "A",
                        "input_schema": {"properties": {"a": {"description": LONG}}},
                    }
                ]
            },
            4096,
        ),
        (
            {
                "messages": [
                    user("a"),
                    {"role": "assistant", "content": [EDITS]},
                    user("b"),
                ]
            },
            4096,
        ),
        ({"messages": [user(LONG)]}, 8192),
    ],
    ids=["document", "schema", "arguments", "half"],
)
async def test_whatever_part_of_the_prompt_was_lost(fields, count, autojump_clock):
    async with gateway("openai", reads(count)) as rig:
        assert (await rig.send(question(**fields))).text.endswith(WARNING)


async def test_a_document_from_a_shortened_prompt_is_an_error(autojump_clock):
    async with gateway("openai", reads(4096, '{"title": "a"}')) as rig:
        seen = await rig.send(bound(messages=[user(LONG)], stream=False))
    assert seen.status == 400
    assert seen.json["error"]["message"].startswith("prompt is too long")


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"messages": [user(LONG)]}, 14_000),
        ({"messages": [user(LONG)]}, 3),  # the uncached part alone
        ({"messages": [user(("-" * 200 + " " * 200 + "\n") * 500)]}, 2500),
        ({"tools": [{"name": "A", "description": LONG, "defer_loading": True}]}, 500),
        (
            {
                "messages": [user(LONG)],
                "context_management": {"edits": [{"type": "compact"}]},
            },
            500,
        ),
    ],
    ids=["whole", "cached", "dense", "deferred", "asked to"],
)
async def test_a_low_count_with_a_good_reason_raises_no_alarm(
    fields, count, autojump_clock
):
    async with gateway("anthropic", reads(count)) as rig:
        assert (await rig.send(question(**fields))).text == "ok"


@every_dialect
@pytest.mark.parametrize("wait", [1, 20])
async def test_the_first_event_holds_the_input_count_or_its_estimate(
    dialect, wait, autojump_clock
):
    async with gateway(dialect, says("ok", every=wait)) as rig:
        seen = await rig.send(question(messages=[user("word " * 400)]))
    counted = dialect in ("gemini", "anthropic") and wait == 1
    assert seen.events[0]["message"]["usage"]["input_tokens"] == (
        100 if counted else 504
    )
    assert seen.message["usage"]["input_tokens"] == 100


@every_dialect
async def test_opencode_is_told_of_a_cut_by_an_error_after_closed_blocks(
    dialect, autojump_clock
):
    async with gateway(dialect, cut_after("half"), more=NO_RECOVERY) as rig:
        seen = await rig.send(question(), OPENCODE)
    assert violations(seen, model="claude-test", error_ending=True) == []
    assert [found.rule for found in violations(seen, model="claude-test")] == [3]
    *_, closed, last = seen.events
    assert (closed["type"], last["error"]["type"]) == (
        "content_block_stop",
        "api_error",
    )
    assert "connection was lost" in last["error"]["message"]
    assert seen.complete
    assert seen.closed


@pytest.mark.parametrize("agent", ["claude-cli/2.1.358", "my-opencode/1", ""])
async def test_no_other_client_is(agent, autojump_clock):
    async with gateway("gemini", cut_after("half"), more=NO_RECOVERY) as rig:
        seen = await rig.send(question(), {"user-agent": agent})
    assert violations(seen, model="claude-test") == []
    assert [
        found.rule for found in violations(seen, model="claude-test", error_ending=True)
    ] == [9]


async def test_an_empty_text_block_does_not_let_thinking_end_the_reply(autojump_clock):
    async with gateway("anthropic", says("Done.", Think("So."), "")) as rig:
        assert (await rig.send(question())).blocks == [
            {"type": "text", "text": "Done."}
        ]


async def test_opencode_still_runs_a_call_that_arrived_whole(autojump_clock):
    async with gateway("gemini", cut_after(Call("Write", {}), "and")) as rig:
        assert (await rig.send(question(), OPENCODE)).stop_reason == "tool_use"
