"""Auto mode and routes by role, with the real Claude Code."""

from contextlib import ExitStack

import pytest
from core.test_safeguards import TEXT, judged
from plays import says

from rig.children import Unavailable
from rig.claude import Claude
from rig.interactive import interactive
from rig.processes import wait_for
from streamkeel.lab.frames import Call, frames
from streamkeel.lab.model import rest_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, in_turn

pytestmark = pytest.mark.real_client

ROLES = ("subagent", "background", "classifier", "search")
ROUTES_BY_ROLE = "".join(
    f'[[routes]]\nmatch = "*"\nrole = "{role}"\ntargets = ["up/{role}"]\n'
    for role in ROLES
)


@pytest.fixture
def in_a_terminal():
    with ExitStack() as stack:

        def opened(claude, dialect, script, **env):
            def settings(url):
                return settings_for(url, dialect, top=ROUTES_BY_ROLE)

            try:
                return stack.enter_context(interactive(claude, script, settings, **env))
            except Unavailable as reason:
                pytest.skip(str(reason))

        yield opened


def writes(name):
    """A call that auto mode does not let through unchecked."""
    command = f"""python3 -c "open('runs', 'a').write('{name} ')" """
    return Call("Bash", {"command": command}, f"toolu_{name}")


def by_role(main, **roles):
    """Each role's route leads to a model of that name."""

    def safe(request):
        asks_for_a_word = b"</block>" in request.data[-3000:]
        verdict = "<block>no</block>" if asks_for_a_word else "<severity>0</severity>"
        return says(verdict)(request)

    scripts = {"background": says('{"title":"Keels"}'), "classifier": safe, **roles}
    return lambda request: scripts.get(role_of(request), main)(request)


def role_of(request):
    model = request.body.get("model") or request.path
    return next((role for role in ROLES if role in model), None)


def test_the_servers_checks_outlast_cuts(claude, in_a_terminal):
    main = in_turn(
        Play([*frames("anthropic", [TEXT[:70]])[:-3], 0.2], "reset"),
        lambda request: judged(rest_of(TEXT, request), writes("resumed")),
        Play([*frames("anthropic", [writes("unjudged")])[:-2], 0.2], "reset"),
        judged(writes("later")),
        judged("All is done."),
    )
    terminal = in_a_terminal(claude, "anthropic", by_role(main))
    terminal.enter("Work on the keel.")
    screen = terminal.wait_for("All is done.")

    # The older client checks a call with no verdict by itself. The newer leaves it.
    checks_it = claude.version == "2.1.293"
    runs = (claude.folder / "runs").read_text().split()
    assert runs == ["resumed", *["unjudged"] * checks_it, "later"]
    assert "eligible" not in screen and "can't check actions" not in screen
    requests = terminal.upstream.requests
    assert all("safeguards" in r.body for r in requests if role_of(r) is None)
    assert list(map(role_of, requests)).count("classifier") == checks_it


@pytest.mark.parametrize(("version", "hints"), [("2.1.293", "0"), ("2.1.358", "1")])
def test_each_role_takes_its_route(tmp_path, in_a_terminal, version, hints):
    claude = Claude(version, tmp_path)
    task = {"description": "Look", "prompt": "Find it.", "run_in_background": False}
    main = in_turn(
        says(Call("WebSearch", {"query": "keel depth"}, "a")),
        says(Call("Agent", task, "b")),
        says(writes("checked")),
        says("All is done."),
    )
    terminal = in_a_terminal(
        claude,
        "gemini",
        by_role(main, subagent=says("Found."), search=says("Two metres.")),
        CLAUDE_CODE_AUTO_MODE_SERVER="0",
        CLAUDE_CODE_GATEWAY_HINT_HEADERS=hints,
        ENABLE_TOOL_SEARCH="false",
    )
    terminal.enter("You are a security monitor. Work on the keel.")
    terminal.wait_for("All is done.")
    assert (claude.folder / "runs").read_text() == "checked "
    requests = terminal.upstream.requests
    assert set(map(role_of, requests)) == {None, *ROLES}

    before = len(requests)
    terminal.enter("/model claude-sonnet-4-6")
    wait_for(lambda: "background" in map(role_of, requests[before:]), "the probe")
