"""A script that runs Gemini CLI gets the whole answer once, or the true cause."""

import base64
import json

import pytest
from core.helpers import cut_after, gateway
from plays import NO_RECOVERY

from rig.claude import run_client
from rig.gemini_cli import MODEL, PROGRAM, GeminiCli, printed, result
from rig.processes import upstream
from rig.provider import GOOGLE_STAND_IN, Provider, Say
from streamkeel.lab.callers.base import Question
from streamkeel.lab.callers.gemini import GEMINI_CALLER
from streamkeel.lab.frames import Call, Think, frames
from streamkeel.lab.model import rest_of, words_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, in_turn

pytestmark = pytest.mark.real_client

ANSWER = " ".join(f"word{number}" for number in range(100)) + " \u2028 end."
RESET = Play(status=None, ending="reset")
QUICK = "[recovery]\nattempts = 2\n"
NOTICE = "[streamkeel: the upstream connection was lost; this reply is incomplete]"


def appends(word):
    command = f"echo {word} >> ran.txt; seq 5000"
    return Call("run_shell_command", {"command": command}, f"call_{word}")


def answer(cut_in=None):
    return lambda request: Say(
        [Think("Hm."), *words_of(rest_of(ANSWER, request))], cut_in
    )


def cut_after_its_call(request):
    """The call is whole, and the connection is lost before the reply's end."""
    ending = {"gemini": 1, "anthropic": 2}[request.dialect]
    whole = frames(request.dialect, [appends("three")], signature=GOOGLE_STAND_IN)
    return Play([*whole[:-ending], 0.2], "reset")


def routes_to_a_model(request):
    """The CLI's router writes its schema's types in capitals, as no JSON Schema has."""
    assert b"complexity_score" in request.data
    assert b'"INTEGER"' not in request.data or request.dialect == "gemini"
    verdict = {"complexity_reasoning": "Short.", "complexity_score": 10}
    return Say([json.dumps(verdict)])


@pytest.mark.parametrize(
    ("dialect", "login"), [("anthropic", "oauth-personal"), ("gemini", "vertex-ai")]
)
async def test_a_task_survives_cuts_and_an_outage_is_told(tmp_path, dialect, login):
    gemini = GeminiCli(tmp_path, login)
    saved = gemini.settings.read_bytes()
    (gemini.settings.parent / "GEMINI.md").write_text("My own standing order.")
    task = Provider(
        Say([Think("First "), Think("I look."), appends("one")]),
        Say([Think("Now "), Think("lost"), appends("two")], "lost"),
        Say([Think("Again."), appends("two")], "run_shell_command"),
        Say([Think("Once more."), appends("two")]),
        cut_after_its_call,
        answer("word50"),
        answer(),
    )
    half = Play([*frames(dialect, words_of(ANSWER))[:50], 0.2], "reset")
    later = Provider(routes_to_a_model, Say(["Fine."]))

    with upstream(task) as up:
        settings = settings_for(up.url, dialect, QUICK)
        stale = f"GOOGLE_GEMINI_BASE_URL={up.url}\nGOOGLE_VERTEX_BASE_URL={up.url}\n"
        (gemini.folder / ".env").write_text(stale)
        done = await gemini.ask(settings, "Count.", "-m", MODEL)
        up.script = in_turn(half, RESET)
        failed = await gemini.ask(settings, "Again.", "-m", MODEL, "--resume")
        up.script = later
        resumed = await gemini.ask(settings, "And now?", "--resume")

    assert (done.status, printed(done).replace(NOTICE, "", 1)) == (0, ANSWER)
    assert (gemini.folder / "ran.txt").read_text().split() == ["one", "two", "three"]
    replayed = task.requests[1].data
    assert base64.b64encode(f"{dialect} reply 1".encode()) in replayed
    assert (b"First I look." in replayed) == (dialect == "anthropic")
    assert b"\\n4999\\n5000" in replayed and b"My own standing order." in replayed

    assert (failed.status, result(failed)["status"]) == (168, "error")
    assert printed(failed).count("word0 ") == 1 and printed(failed).endswith(NOTICE)

    assert (resumed.status, printed(resumed)) == (0, "Fine.")
    assert b"word99" in later.requests[-1].data
    assert task.rejections == later.rejections == []
    assert all("streamkeel" in request.headers["via"] for request in up.requests)
    assert gemini.settings.read_bytes() == saved


async def test_only_the_models_own_limit_stops_a_task_and_that_is_told(tmp_path):
    """With no saved login, and a count beyond the window that the CLI assumes."""
    gemini = GeminiCli(tmp_path)
    (gemini.home / "lib").mkdir()
    calling = frames("openai", [appends("one")])
    huge = [frame.replace(b":100,", b":1500000,") for frame in calling]
    assert huge != calling
    half = [f.replace(b'"stop"', b'"length"') for f in frames("openai", ["Half"])]

    with upstream(in_turn(Play(huge), Play(half))) as up:
        options = ("-m", MODEL, "--include-directories=~/lib")
        outcome = await gemini.ask(settings_for(up.url, "openai"), "Go.", *options)

    assert (outcome.status, len(up.requests)) == (168, 2)
    assert printed(outcome).startswith("Half\n\n[streamkeel: the model reached its")


async def test_a_cut_fails_in_one_request_even_if_the_pauses_are_lost(tmp_path):
    """As they are behind a proxy that buffers, or when the CLI is too busy to read."""
    async with gateway("openai", cut_after("Half an "), more=NO_RECOVERY) as rig:
        asked = GEMINI_CALLER.ask(Question())
        seen = await rig.send(asked.body, path=asked.path)
    gemini = GeminiCli(tmp_path, "gemini-api-key")

    with upstream(in_turn(Play([seen.body]))) as proxy:
        env = gemini.environment(GOOGLE_GEMINI_BASE_URL=proxy.url, GEMINI_API_KEY="k")
        command = [PROGRAM, "-m", MODEL, "-o", "stream-json", "-p", "Go."]
        outcome = await run_client(command, env, gemini.folder, 120)

    assert (outcome.status, len(proxy.requests)) == (1, 1)
    assert printed(outcome) == f"Half an \n\n{NOTICE}"
