"""Claude Code at its prompt: `/model`, a subagent, a recovery and the status line."""

import json
import shlex
import subprocess
from contextlib import ExitStack

import pytest

from rig.children import Unavailable
from rig.claude import Claude
from rig.interactive import interactive
from rig.processes import STREAMKEEL
from streamkeel.lab.frames import OPENAI_DONE, Call, data_frame, frames
from streamkeel.lab.model import rest_of
from streamkeel.lab.upstream import Play

pytestmark = pytest.mark.real_client

STATUS_LINE = {
    "type": "command",
    "command": shlex.join([*STREAMKEEL, "statusline"]),
    "refreshInterval": 1,
}
ANSWER = "A keel is the long timber along the bottom of a hull, which keeps it upright."
ERRAND = {
    "description": "Count keels",
    "prompt": "Count the keels.",
    "subagent_type": "general-purpose",
}
DOLLARS = {"large": 1.0, "medium": 0.1, "small": 0.01}  # for any request


def settings(url):
    return f"""
        upstreams.up = {{ kind = "openai", base_url = "{url}" }}
        routes = [
            {{ match = "*", role = "subagent", targets = ["up/small"] }},
            {{ match = "*sonnet*", targets = ["up/medium"] }},
            {{ match = "*", targets = ["up/large"] }},
        ]
    """


class Router:
    """A provider that prices each reply itself, and keeps the bill."""

    def __init__(self):
        self.billed = 0

    def __call__(self, request):
        said = json.dumps(request.body["messages"])
        if request.body["model"] == "small":
            return self._reply(request, "There are two.")
        if "Explain keels" in said:
            return self._with_a_cut(request, said)
        if "There are two." in said:
            return self._reply(request, "My helper found two.")
        if "call_1" in said:
            return self._reply(request, "It is counting.")
        if "Send a helper" in said:
            return self._reply(request, Call("Agent", ERRAND))
        return self._reply(request, "Ahoy there.")

    def _with_a_cut(self, request, said):
        if ANSWER[:60] not in said:
            first, *_, bill, _ = self._reply(request, ANSWER[:60]).steps
            return Play([first, bill, 0.2], "reset")
        rest = self._reply(request, rest_of(ANSWER, request))
        return Play([5.0, *rest.steps])  # time for the status line to tell of it

    def _reply(self, request, item):
        cost = DOLLARS[request.body["model"]]
        self.billed += cost
        prompt = len(request.data) // 4
        counts = {"prompt_tokens": prompt, "completion_tokens": 10, "cost": cost}
        bill = data_frame({"choices": [], "usage": counts})
        return Play([*frames("openai", [item])[:-2], bill, OPENAI_DONE])


def test_a_session_with_the_status_line(tmp_path):
    claude, router = Claude("2.1.358", tmp_path), Router()
    options = ("--permission-mode", "default")
    with ExitStack() as stack:
        session = interactive(
            claude,
            router,
            settings,
            *options,
            client_settings={"statusLine": STATUS_LINE},
        )
        try:
            terminal = stack.enter_context(session)
        except Unavailable as reason:
            pytest.skip(str(reason))
        terminal.wait_for("up/large · $0.00")

        terminal.enter("Hello")
        terminal.wait_for("Ahoy there.")
        terminal.wait_for("up/large · $1.00")

        terminal.enter("/model sonnet")
        terminal.wait_for("Yes, switch to Sonnet")
        terminal.press("Enter")
        terminal.wait_for("up/medium · $")

        terminal.enter("Send a helper")
        terminal.wait_for("My helper found two.")
        terminal.wait_for(f"up/medium · ${router.billed:.2f}")

        terminal.enter("Explain keels")
        terminal.wait_for("recovering, attempt 2: the upstream connection was lost")
        terminal.wait_for(ANSWER)
        screen = terminal.wait_for(f"up/medium · ${router.billed:.2f}")
        assert "recovering" not in screen

    def usage(group):
        command = [*STREAMKEEL, "usage", "--json", "--by", group]
        return json.loads(subprocess.check_output(command, env=claude.environment()))

    [conversation] = usage("conversation")["rows"]
    assert conversation["dollars"] == pytest.approx(router.billed)
    assert conversation["attempts"] == len(terminal.upstream.requests)
    by_model = {row["model"]: row["dollars"] for row in usage("model")["rows"]}
    assert by_model["up/small"] == DOLLARS["small"]
