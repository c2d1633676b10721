"""Every client protocol over every dialect."""

import base64
import json
import re
from itertools import permutations

import pytest
from contract.test_properties import EVENTS, bodies, plays
from core.helpers import cut_after
from dialects.claude_types import check_anthropic
from dialects.sdk_types import CHECKS
from hypothesis import given, settings
from hypothesis import strategies as st
from plays import NO_RECOVERY, error, says

from streamkeel.core import marks
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.frames import PROMPT_TOKENS, Call, Think, frames
from streamkeel.lab.rig import MODELS, at_once, config_for, open_rig
from streamkeel.lab.upstream import Play, in_turn

TOOLS = {"Read": {"type": "object", "properties": {"a": {"type": "string"}}}}
NOTICE = re.compile(r"\s*\[streamkeel: [^\]]+; this reply is incomplete\]\Z")
each_protocol = pytest.mark.parametrize("protocol", CALLERS)
each_dialect = pytest.mark.parametrize("dialect", MODELS)

words = st.sampled_from(
    ["keel", "keel ", " 龙骨 🌊", "\n\n", " ", "data: x\r\n", '"\\', "\u2028", "[DONE]"]
)
pauses = st.sampled_from([0.0, 0.1, 4.0, 16.0])


@st.composite
def replies(draw):
    """Thinking and text in any order, and then calls. It has some text or a call."""
    said = draw(st.lists(words | st.builds(Think, words), max_size=5))
    inputs = draw(st.lists(words, max_size=2))
    calls = [Call("Read", {"a": text}, f"call_{n}") for n, text in enumerate(inputs)]
    return [*said, *(calls or ["Done."])]


def exchanged(protocol, dialect, posted, *scripts, more=""):
    """What the client saw, which keeps the contract, and what the upstream got."""

    async def run():
        async with open_rig(config_for(dialect, more), in_turn(*scripts)) as rig:
            seen = await rig.send(posted.body, posted.headers, path=posted.path)
            return seen, rig.upstream.requests

    seen, requests = at_once(run)
    assert CALLERS[protocol].violations(seen) == []
    return seen, requests


def gist_of(protocol, dialect, stream, *scripts, more=""):
    caller = CALLERS[protocol]
    posted = caller.ask(Question(stream=stream, tools=TOOLS))
    seen, _ = exchanged(protocol, dialect, posted, *scripts, more=more)
    return caller.gist(seen)


@each_protocol
@each_dialect
@settings(max_examples=30)
@given(data=st.data(), items=replies(), stream=st.booleans())
def test_a_reply_arrives_as_it_was_or_is_truthfully_cut(
    protocol, dialect, data, items, stream
):
    body = b"".join(frames(dialect, items))
    _, play = data.draw(plays(dialect, body, pauses))
    gist = gist_of(protocol, dialect, stream, play, more=NO_RECOVERY)

    text = "".join(item for item in items if isinstance(item, str))
    calls = [(item.name, item.arguments) for item in items if isinstance(item, Call)]
    sent = b"".join(step for step in play.steps if isinstance(step, bytes))
    if sent == body and play.ending == "clean":
        assert gist.ending not in ("cut", "refused")
        assert (gist.input_tokens, gist.output_tokens) == (PROMPT_TOKENS, len(items))
    # White space before a call is left out, if it is all the text.
    shown, written = NOTICE.sub("", gist.text), text if text.strip() else ""
    if gist.ending == "refused" or NOTICE.search(gist.text):
        assert gist.ending in ("cut", "refused") or gist.calls
        assert written.startswith(shown)
        assert gist.calls == calls[: len(gist.calls)]
    else:
        assert gist.ending == ("call" if calls else "end")
        assert (shown, gist.calls) == (written, calls)


@each_protocol
@pytest.mark.parametrize("dialect", EVENTS)
@settings(max_examples=30)
@given(data=st.data(), stream=st.booleans())
def test_illegal_events_give_a_legal_reply(protocol, dialect, data, stream):
    _, play = data.draw(plays(dialect, data.draw(bodies(dialect)), pauses))
    again = Play([data.draw(bodies(dialect))])
    gist = gist_of(protocol, dialect, stream, play, again)
    assert stream or gist.ending != "cut"


def signature_of(dialect):
    return base64.b64encode(f"signed by {dialect}".encode()).decode()


def check(request):
    checks = {"anthropic": check_anthropic, **CHECKS}
    checks[request.dialect](request.body)


@each_protocol
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("providers", list(permutations(MODELS, 2)), ids="-".join)
def test_a_conversation_changes_provider_between_any_turns(protocol, providers, stream):
    caller = CALLERS[protocol]
    posted = caller.ask(Question(stream=stream, tools=TOOLS))
    signers = set()
    first, second = providers
    for turn, dialect in enumerate([first, first, second, first, second, second]):
        call = Call("Read", {"a": f"input {turn}"})
        items = [Think(f"thought {turn}"), f"words {turn}", *[call] * (turn != 3)]
        reply = says(*items, signature=signature_of(dialect))
        seen, [request] = exchanged(protocol, dialect, posted, reply)
        assert caller.gist(seen).text == f"words {turn}"

        if dialect != protocol:  # else it is the caller's own form
            check(request)
        sent = request.data.decode()
        for earlier in range(turn):
            assert sent.count(f"words {earlier}") == 1
            assert sent.count(f"result {earlier}") == 1
            assert sent.count(f"input {earlier}") == (earlier != 3)
        assert "streamkeel:" not in sent
        returned = {each for each in providers if signature_of(each) in sent}
        assert returned == signers & {dialect}
        if dialect == "openai":  # which does not sign, but wants its reasoning back
            assert ("thought 0" in sent) == (turn > 0 and first == dialect)
        else:
            signers.add(dialect)
        posted = caller.follow_up(posted, seen, f"result {turn}")


@each_protocol
@each_dialect
@pytest.mark.parametrize("is_restarted", [True, False])
def test_our_marks_never_reach_a_model(protocol, dialect, is_restarted):
    old = "The first answer goes on for long enough to be worth going on from here"
    later = says("Quite another answer, which is given whole.")
    scripts = [cut_after(Think("Hm."), old), later if is_restarted else error(401)]
    caller = CALLERS[protocol]
    posted = caller.ask(Question())
    seen, _ = exchanged(protocol, dialect, posted, *scripts)
    shown = caller.gist(seen).text
    assert marks.SEAM in shown if is_restarted else NOTICE.search(shown)

    posted = caller.follow_up(posted, seen, "More.")
    _, [request] = exchanged(protocol, dialect, posted, says("Fine."))
    sent = json.dumps(request.body)
    assert "streamkeel" not in sent
    assert (old in sent, "another answer" in sent) == (not is_restarted, is_restarted)
