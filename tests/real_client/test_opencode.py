"""A script that runs `opencode run` gets the whole answer, or the true cause."""

import json

import pytest

from rig.opencode import ask_opencode, printed, project_in, run_opencode
from rig.processes import upstream
from rig.provider import Provider, Say, error
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play

pytestmark = pytest.mark.real_client

ANSWER = " ".join(f"word{number}" for number in range(100))
RESET = Play(status=None, ending="reset")


def answer(cut_in=None):
    return lambda request: Say(
        [Think("Hm."), *words_of(rest_of(ANSWER, request))], cut_in
    )


def failure_of(outcome):
    [failure] = [event["error"] for event in outcome.events if event["type"] == "error"]
    return str(failure)


# With no model, it speaks Messages. A `streamkeel/` model speaks Chat Completions.
@pytest.mark.parametrize(
    ("dialect", "model"),
    [
        ("gemini", []),
        ("anthropic", []),
        ("gemini", ["-m", "streamkeel/any"]),
    ],
)
async def test_a_task_survives_cuts_and_then_an_outage(tmp_path, dialect, model):
    command = {"command": "echo ran >> log.txt", "description": "Note it"}
    step = [Think("First, "), Think("plan."), Call("bash", command)]
    provider = Provider(
        *(Say(step, "plan."), Say(step, "echo ran"), Say(step)),
        Say([Think("So, read."), Call("read", {"filePath": "log.txt"}, "call_2")]),
        *(answer("word50"), answer()),
    )
    with upstream(provider) as scripted:
        settings = settings_for(scripted.url, dialect)
        done = await run_opencode(tmp_path, settings, *model, "Count.")
        assert (done.status, printed(done)) == (0, ANSWER)

        provider.replies = [answer("word50"), RESET]
        settings += "[recovery]\nattempts = 1"
        failed = await run_opencode(tmp_path, settings, *model, "-c", "Again.")
        assert failed.status == 1 and "connection was lost" in failure_of(failed)

        provider.replies = [Say(["Fine."])]
        again = await run_opencode(tmp_path, settings, *model, "-c", "And now?")
        assert (again.status, printed(again)) == (0, "Fine.")

    assert (project_in(tmp_path) / "log.txt").read_text() == "ran\n"
    assert provider.rejections == []  # it checks each signature
    history = json.dumps(provider.requests[-1].body)
    assert "streamkeel:" not in history and "1: ran" in history
    assert dialect == "gemini" or "So, read." in history


async def test_the_persons_settings_and_logins_stay_but_lead_nowhere_else(tmp_path):
    provider, elsewhere = Provider(Say(["Fine."])), Provider(RESET)
    with upstream(provider) as scripted, upstream(elsewhere) as other:
        own = {"provider": {"openai": {"options": {"baseURL": other.url}}}}
        login = {"type": "oauth", "access": "a", "refresh": "r", "expires": 2**50}
        files = {
            ".config/opencode/opencode.json": {"$schema": "s", **own},
            ".local/share/opencode/auth.json": {"openai": login},
        }
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(json.dumps(content))
        env = {
            "OPENCODE_CONFIG_CONTENT": """{
                "model": "openai/gpt-5.5", // a comment
                "agent": {"build": {"prompt": "Be a sailor."}},
            }""",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "0",  # one of them uses the login
            "HTTPS_PROXY": other.url,
        }
        settings = settings_for(scripted.url)
        outcome = await run_opencode(tmp_path, settings, "Hi.", env=env, seconds=60)

    assert (outcome.status, printed(outcome), other.requests) == (0, "Fine.", [])
    assert "Be a sailor." in json.dumps(provider.requests[0].body)
    for name, content in files.items():
        assert (tmp_path / name).read_text() == json.dumps(content)


@pytest.mark.parametrize(
    ("outage", "cause"),
    [
        (error("gemini", 503, "Overloaded."), "is at capacity"),
        (error("gemini", 429, "Slow down."), "rate limit was reached"),
    ],
)
async def test_set_up_by_hand_it_fails_with_the_cause(
    through_us, tmp_path, outage, cause
):
    provider = Provider(answer("word50"), outage)
    with through_us(provider, more="[recovery]\nattempts = 1") as url:
        outcome = await ask_opencode(tmp_path, url, "Count.")

    assert outcome.status == 1 and cause in failure_of(outcome)
    assert printed(outcome).endswith("this reply is incomplete]")
