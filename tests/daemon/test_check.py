"""`streamkeel check`: each finding says what to do, and the exit status tells."""

import pytest
from daemon.helpers import reserved_port
from plays import error, says

from rig.processes import serve
from streamkeel.lab.frames import Think, frames
from streamkeel.lab.rig import KEY, settings_for
from streamkeel.lab.upstream import Play, in_turn


@pytest.mark.parametrize("dialect", ["gemini", "anthropic", "openai"])
def test_a_working_target_costs_one_small_request(command, up, dialect):
    up.script = in_turn(Play(frames(dialect, [Think("Well")], "max_tokens")))
    twice = '[[routes]]\nmatch = "other"\ntargets = ["up/m"]\n' + settings_for(
        up.url, dialect, model="m"
    )
    done = command("check", twice)
    assert (
        done.returncode == 0
        and "ok   up/m: answered" in done.stdout
        and done.stderr == ""
    )
    [request] = up.requests
    assert len(request.data) < 400 and b"Say OK." in request.data


@pytest.mark.parametrize(
    ("play", "cause", "advice"),
    [
        (
            error(400, f"API key not valid: {KEY}"),
            "rejected the credentials",
            "valid key in UPSTREAM_KEY",
        ),
        (
            error(404, "no such\x1b[2J model"),
            "no such\\x1b[2J model",
            "correct the model's name",
        ),
        (error(429, "Quota exceeded PerDay"), "quota is used up", "wait for the quota"),
        (error(503, "busy"), "at capacity", "try again"),
        (Play([b"<html>Welcome</html>\n\n"]), "malformed", "another protocol"),
        (Play(status=301), "redirect", "final address"),
    ],
)
def test_a_failing_target_gets_its_cause_and_advice(command, up, play, cause, advice):
    up.script = in_turn(play)
    done = command("check", settings_for(up.url))
    _, finding, tried, hint = done.stdout.splitlines()
    assert tried.startswith(f"     tried {up.url}/v1beta/models/gemini-3.8-flash:")
    assert (
        done.returncode == 1
        and finding.startswith("FAIL up/gemini")
        and cause in finding
        and advice in hint
    )
    assert KEY not in done.stdout + done.stderr
    assert len([request for request in up.requests if request.data]) == 1


def test_a_working_fallback_does_not_hide_a_dead_target(command, up):
    with reserved_port() as port:
        dead = (
            f'[upstreams.dead]\nkind = "openai"\nbase_url = "http://127.0.0.1:{port}"'
        )
        done = command(
            "check", settings_for(up.url, more=dead).replace('["up/', '["dead/m", "up/')
        )
    assert done.returncode == 1 and "ok   up/gemini" in done.stdout
    assert (
        "FAIL dead/m: the upstream could not be reached: Connection refused"
        in done.stdout
    )


def test_where_the_client_picks_the_model_it_says_what_was_not_tried(command, up):
    settings = f'[upstreams.up]\nkind = "openai"\nbase_url = "{up.url}"'
    up.script = in_turn(error(404, "no such model"), says("OK"), error(401, "no"))
    assert (
        "note up: reachable, but no model was tried"
        in command("check", settings).stdout
    )
    assert (
        "ok   up/llama: answered"
        in command("check", settings, "--model", "llama").stdout
    )
    assert (
        "FAIL up: the upstream rejected the credentials"
        in command("check", settings).stdout
    )


def test_an_upstream_that_takes_the_clients_credentials_is_only_reached(command, up):
    up.script = in_turn(error(401, "x-api-key header is required"))
    settings = (
        f'[upstreams.up]\nkind = "anthropic"\nbase_url = "{up.url}"\n'
        "pass_client_credentials = true"
    )
    done = command("check", settings)
    assert done.returncode == 0 and "credentials, which are not tried" in done.stdout


@pytest.mark.parametrize(
    ("top", "more", "status", "finding"),
    [
        (
            "",
            '[recording]\ndirectory = "config.toml/tapes"',
            1,
            "recording: cannot write",
        ),
        ("", '[recording]\ndirectory = "new/tapes"', 0, "ok   settings"),
        ("lisen = 1", "", 2, "unknown key `lisen`"),
        ('listen = "0.0.0.0:8787"', "", 2, "set client_key_env"),
        ('listen = "{address}"', "", 1, "pointed at itself"),
        (
            "",
            '[[routes]]\nmatch = "claude-*"\ntargets = ["up"]',
            0,
            "'claude-*' never matches",
        ),
        (
            "",
            '[upstreams.spare]\nkind = "openai"\nbase_url = "http://spare.example"',
            0,
            "no route uses it",
        ),
        (
            "",
            '[upstreams.spare]\nkind = "openai"\nbase_url = "http://spare.example"',
            0,
            "unencrypted",
        ),
    ],
)
def test_the_settings_alone(command, up, top, more, status, finding):
    top = top.format(address=up.url.removeprefix("http://"))
    done = command("check", settings_for(up.url, more=more, top=top), "--offline")
    assert done.returncode == status and finding in done.stdout + done.stderr
    assert up.connections == 0


def test_a_relays_failure_is_laid_at_the_right_end(command, up, tmp_path):
    far_settings = settings_for(up.url, top='client_key_env = "OURS"')
    (tmp_path / "far").mkdir()

    def check(model, key="the-far-ends-key"):
        near = f"""
            [upstreams.relay]
            kind = "streamkeel"
            base_url = "{far.url}"
            api_key = "{key}"
        """
        return command("check", near, "--model", model).stdout

    only_one = far_settings.replace('match = "*"', 'match = "known"')
    with serve(tmp_path / "far", only_one, {"OURS": "the-far-ends-key"}) as far:
        assert "ok   relay/known: answered" in check("known")
        assert "add a route on the far machine" in check("other")
        assert "does not take this upstream's key" in check("known", "a-wrong-key")
        up.script = in_turn(error(401))
        assert 'link works, but at the far end: upstream "up"' in check("known")
    assert "start `streamkeel serve` on the far machine" in check("known")
