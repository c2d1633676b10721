"""A client that asks for JSON gets it without the fence that a model put around it."""

import pytest
from core.helpers import cut_after, gateway, goes_on_with
from frontends.responses_talk import READ, TRANSLATED, ask, gist, request
from plays import DIALECTS, says

from streamkeel.lab.frames import Call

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
