"""Chat completions replies that the fuzzer found."""

from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.chat import CHAT_CALLER
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.rig import config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn


async def test_a_refusal_with_a_call_is_not_passed_off_as_a_plain_stop(autojump_clock):
    refusal = b'data: {"choices":[{"delta":{"refusal":"No."}}]}\n\n'
    play = Play([refusal, *frames("openai", [Call("read", {})])])
    path, _, body = CHAT_CALLER.ask(Question(tools={"read": {}}))
    async with open_rig(config_for("openai"), in_turn(play)) as rig:
        seen = await rig.send(body, path=path)
    assert CHAT_CALLER.violations(seen) == []
