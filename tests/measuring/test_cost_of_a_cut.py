"""The bill that the scripted provider keeps."""

import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the tool runs real clients", allow_module_level=True)

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.messages import MESSAGES_CALLER
from streamkeel.lab.rig import config_for, open_rig
from tools.cost_of_a_cut import Provider, slow_model


@pytest.mark.parametrize(
    ("cut_after", "requests", "seconds", "tokens"),
    [(None, 1, 2 + 60, 3000), (10, 2, 2 + 10 + 2 + 60, 3500)],
)
async def test_thinking_that_is_done_again_is_billed_again(
    autojump_clock, cut_after, requests, seconds, tokens
):
    provider = Provider(slow_model(20, "notes.txt", heeds=False), cut_after)
    asked = MESSAGES_CALLER.ask(Question(tools={"Write": {"type": "object"}}))
    async with open_rig(config_for("anthropic"), provider) as rig:
        seen = await rig.send(asked.body)
        await rig.send(MESSAGES_CALLER.follow_up(asked, seen, "Written.").body)
    assert provider.cost.requests == requests
    assert provider.cost.seconds == pytest.approx(seconds, abs=0.6)
    assert provider.cost.output_tokens == pytest.approx(tokens)
