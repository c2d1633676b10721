"""A client that asks for JSON gets it without the fence or commentary around it."""

import pytest
from core.helpers import cut_after, gateway, goes_on_with
from frontends.responses_talk import READ, TRANSLATED, ask, gist, output, request
from plays import DIALECTS, says

from streamkeel.lab import responses_frames as script
from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.frames import Call
from streamkeel.lab.upstream import Play

AS_JSON = request(text={"format": {"type": "json_object"}}, tools=[READ])
WORDS = " ".join(f"word{number}" for number in range(40))
DOCUMENT = f'{{\n  "code": "```sh\\nls\\n```",\n  "words": "{WORDS}"\n}}'


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("split", [list, lambda text: [text]], ids=["pieces", "whole"])
@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "\n```\r\n{}\r\n```\n"])
async def test_the_fence_is_taken_off(autojump_clock, dialect, split, form):
    async with gateway(dialect, says(*split(form.format(DOCUMENT)))) as rig:
        said = gist(await ask(rig, AS_JSON))

    assert (said.text.strip(), said.ending) == (DOCUMENT, "end")
    assert len(rig.upstream.requests) == 1


@pytest.mark.parametrize("dialect", TRANSLATED)
async def test_a_cut_inside_the_fence_is_mended(autojump_clock, dialect):
    plays = cut_after(f"```json\n{DOCUMENT[:150]}"), goes_on_with(f"{DOCUMENT}\n```")
    async with gateway(dialect, *plays) as rig:
        said = gist(await ask(rig, AS_JSON))
    assert (said.text, said.ending) == (DOCUMENT, "end")


@pytest.mark.parametrize("words", ["I run:\n```\nls\n```", "```sh\nls\n```", "So:\n"])
async def test_words_before_a_call_stay_as_they_are(autojump_clock, words):
    async with gateway("anthropic", says(*words, Call("read", {}))) as rig:
        assert gist(await ask(rig, AS_JSON)).text == words


async def test_a_fence_stays_if_no_json_was_asked_for(autojump_clock):
    async with gateway("anthropic", says("```json\n{}\n```")) as rig:
        assert gist(await ask(rig)).text == "```json\n{}\n```"


def with_commentary():
    items = [
        script.reasoning(["Hm."], "sealed"),
        script.message(["I will ", "look."], "msg_1", phase="commentary"),
        script.message([DOCUMENT[:150], DOCUMENT[150:]], "msg_2", phase="final_answer"),
    ]
    return script.numbered(script.reply(items, script.counts(100, 5)))


def phases(seen):
    messages = output(seen, "message")
    return [(item.get("phase"), item["content"][0]["text"]) for item in messages]


@pytest.mark.parametrize("stream", [True, False])
async def test_commentary_is_not_held_to_the_schema(autojump_clock, stream):
    async with gateway("responses", Play(with_commentary())) as rig:
        seen = await ask(rig, {**AS_JSON, "stream": stream})

    assert phases(seen) == [("commentary", "I will look."), ("final_answer", DOCUMENT)]
    assert (gist(seen).ending, len(rig.upstream.requests)) == ("end", 1)


async def test_a_cut_in_or_after_commentary_is_mended(autojump_clock):
    whole = with_commentary()
    for count in range(1, len(whole) - 4):
        plays = Play(whole[:count], "reset"), goes_on_with(DOCUMENT)
        async with gateway("responses", *plays) as rig:
            seen = await ask(rig, AS_JSON)
        assert (gist(seen).ending, phases(seen)[-1][1]) == ("end", DOCUMENT), count


async def test_a_client_that_knows_no_phases_gets_only_the_json(autojump_clock):
    body = {"model": "m", "messages": [{"role": "user", "content": "Go."}]}
    body["response_format"] = {"type": "json_object"}
    async with gateway("responses", Play(with_commentary())) as rig:
        seen = await rig.send(body, path="/v1/chat/completions")
    assert CHAT_CALLER.gist(seen).text == DOCUMENT


async def test_a_message_can_come_back_whatever_role_it_was_given(autojump_clock):
    whole = [frame.replace(b'"assistant"', b"null") for frame in with_commentary()]
    async with gateway("responses", Play(whole)) as rig:
        seen = await ask(rig, AS_JSON)
    assert [item["role"] for item in output(seen, "message")] == ["assistant"] * 2
