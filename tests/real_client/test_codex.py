"""The real Codex under `streamkeel run`, on translated routes and a native one."""

import json
from contextlib import contextmanager

import pytest

from rig.codex import Codex, complaint, messages
from rig.processes import upstream
from rig.provider import Provider, Rejected, Say, cut, error
from streamkeel.lab import responses_frames as script
from streamkeel.lab.faults import Fault
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import rest_of, turns, words_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play

pytestmark = pytest.mark.real_client

ANSWER = " ".join(f"word{number}" for number in range(100))
RESET = Play(status=None, ending="reset")
COUNT = 'text(await tools.exec_command({cmd: "echo ran >> runs; echo fathom$((6*7))"}))'
PATCH = '*** Begin Patch\n*** Add File: keel.txt\n+é "deep"\n*** End Patch\n'
QUICK = "[recovery]\nattempts = 1\n"


class Checking(Provider):
    """It holds a Responses request to OpenAI's rules too."""

    def _check_responses(self, body):
        items = [item for item in body["input"] if "call_id" in item]
        calls = [(i["type"], i["call_id"]) for i in items if "output" not in i]
        results = [(i["type"], i["call_id"]) for i in items if "output" in i]
        if results != [(f"{kind}_output", call_id) for kind, call_id in calls]:
            raise Rejected("No tool output found for a call.")
        for item in body["input"]:
            sealed = item.get("encrypted_content")
            if item["type"] == "reasoning" and sealed not in ("sealed", *self._signers):
                raise Rejected("The encrypted content could not be verified.")


@pytest.fixture
def codex(tmp_path):
    return Codex(tmp_path)


@contextmanager
def route(provider, dialect, more=""):
    with upstream(provider) as scripted:
        yield settings_for(scripted.url, dialect, more)
    assert provider.rejections == []


def answer(cut_in=None):
    return lambda request: Say(
        [Think("Hm, "), Think("well."), *words_of(rest_of(ANSWER, request))], cut_in
    )


def uses(tool, text, cut_in=None):
    """A call of a custom tool, which only a Responses upstream makes as such."""

    def reply(request):
        if request.dialect != "responses":
            return Say([Think("First this."), Call(tool, {"input": text})], cut_in)
        thinking = script.reasoning(["First this."], "sealed")
        events = script.reply(
            [thinking, script.custom_call(tool, [text])], script.counts(0, 5)
        )
        whole = script.numbered(events)
        return cut("responses", whole, cut_in, Fault.RESET) if cut_in else Play(whole)

    return reply


def runs(codex):
    return (codex.folder / "runs").read_text().count("ran")


@pytest.mark.parametrize("dialect", ["gemini", "anthropic", "openai", "responses"])
async def test_a_patch_is_applied_and_thinking_goes_back_signed(codex, dialect):
    provider = Checking(uses("apply_patch", PATCH), answer())
    with route(provider, dialect) as settings:
        outcome = await codex.ask(settings, "-m", "gpt-5.5", "Write it.")

    assert (outcome.status, messages(outcome)) == (0, [ANSWER])
    assert (codex.folder / "keel.txt").read_text() == 'é "deep"\n'
    signed = {
        "gemini": b"Z2VtaW5pIHJlcGx5IDE=",
        "anthropic": b'"thinking":"First this."',
        "openai": b'"reasoning_content":"First this."',
        "responses": b'"encrypted_content":"sealed"',
    }
    assert signed[dialect] in provider.requests[1].data


@pytest.mark.parametrize("dialect", ["anthropic", "responses"])
async def test_cuts_give_the_answer_once_and_run_the_call_once(codex, dialect):
    provider = Checking(
        uses("exec", COUNT, cut_in="fathom"),
        uses("exec", COUNT),
        answer(cut_in="well."),
        answer(cut_in="word50"),
        answer(),
    )
    with route(provider, dialect) as settings:
        outcome = await codex.ask(settings, "Count.")

    assert (outcome.status, messages(outcome), runs(codex)) == (0, [ANSWER], 1)
    assert len(provider.requests) == 5 and b"fathom42" in provider.requests[-1].data


async def test_a_call_before_a_cut_runs_once(codex):
    call_then_cut = Say([Call("exec", {"input": COUNT}), "And ", "then"], "then")
    with route(Checking(call_then_cut, answer()), "anthropic") as settings:
        outcome = await codex.ask(settings, "Count.")

    assert (outcome.status, messages(outcome)[-1], runs(codex)) == (0, ANSWER, 1)


@pytest.mark.parametrize("dialect", ["gemini", "responses"])
async def test_a_lasting_cut_fails_with_its_cause_and_the_next_turn_works(
    codex, dialect
):
    provider = Checking(answer(cut_in="word50"), RESET)
    with route(provider, dialect, QUICK) as settings:
        failed = await codex.ask(settings, "Count.")
        tries, provider.replies = len(provider.requests), [answer()]
        resumed = await codex.ask(settings, "resume", "--last", "Again.")

    assert failed.status == 1 and "connection was lost" in complaint(failed)
    assert tries == 2
    assert (resumed.status, messages(resumed)) == (0, [ANSWER])
    assert turns(provider.requests[-1])[-2] == ("assistant", ANSWER.split(" word50")[0])


async def test_an_outage_is_not_multiplied(codex):
    provider = Checking(error("gemini", 503, "Overloaded."))
    with route(provider, "gemini", QUICK) as settings:
        outcome = await codex.ask(settings, "Count.")

    assert outcome.status == 1 and "is at capacity" in complaint(outcome)
    assert len(provider.requests) == 2


async def test_an_overflow_makes_the_next_turn_compact(codex):
    too_long = error("anthropic", 400, "prompt is too long: 9 tokens > 8 maximum")
    provider = Checking(too_long, Say(["A summary of keels."]), answer())
    with route(provider, "anthropic") as settings:
        failed = await codex.ask(settings, "Count.")
        resumed = await codex.ask(settings, "resume", "--last", "Again.")

    assert failed.status == 1 and "context window" in complaint(failed)
    assert (resumed.status, messages(resumed)[-1]) == (0, ANSWER)
    assert b"A summary of keels." in provider.requests[2].data


async def test_keepalives_hold_it_and_its_own_settings_stay(codex):
    """Its profile names another provider, where nothing listens."""
    profile = """
        model_provider = "theirs"
        model_reasoning_effort = "high"
        model_providers.theirs = { name = "theirs", base_url = "http://127.0.0.1:1" }
        model_providers.streamkeel = { name = "mine", stream_idle_timeout_ms = 1500 }
    """
    (codex.home / "work.config.toml").write_text(profile)
    before = {file: file.read_bytes() for file in codex.home.iterdir()}
    first, *rest = frames("gemini", ["Slow ", "answer."])
    provider = Checking(Play([first, 3.0, *rest]))
    with route(provider, "gemini", "[timeouts]\nkeepalive = 0.2") as settings:
        outcome = await codex.ask(settings, "-p", "work", "Count.")

    assert (outcome.status, messages(outcome)) == (0, ["Slow answer."])
    [request] = provider.requests
    assert '"high"' in json.dumps(request.body["generationConfig"]).lower()
    assert {file: file.read_bytes() for file in before} == before


async def test_a_subagent_gets_its_task_in_plain_words(codex):
    task = {"task_name": "sub", "message": "Sound the depth.", "fork_turns": "none"}
    parent = [
        Say([Call("collaboration__spawn_agent", task, "a")]),
        Say([Call("collaboration__wait_agent", {}, "b")]),
    ]

    def reply(request):
        if b"Count." not in request.data:
            return Say(
                ["Nine fathoms." if b"Sound the depth." in request.data else "?"]
            )
        return parent.pop(0) if parent else Say(["Done."])

    provider = Checking(reply)
    with route(provider, "anthropic") as settings:
        first = '[[routes]]\nmatch = "*"\nrole = "subagent"\ntargets = ["up/small"]\n'
        outcome = await codex.ask(first + settings, "Count.")

    assert [request.body["model"] for request in provider.requests].count("small") == 1
    assert outcome.status == 0 and b"Nine fathoms." in provider.requests[-1].data
