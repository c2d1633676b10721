"""Routes by a request's role and size."""

import pytest
from plays import says

from rig.asks import prompt_of
from streamkeel.cli.review import review
from streamkeel.config import settings
from streamkeel.lab.client import question
from streamkeel.lab.rig import open_rig
from streamkeel.routing.config import Config

UPSTREAM = 'upstreams.up = { kind = "anthropic", base_url = "http://localhost" }\n'
ROUTES = """routes = [
    { match = "pinned", targets = ["up/pinned"] },
    { match = "*", role = "subagent", min_tokens = 5000, targets = ["up/long-helper"] },
    { match = "*", min_tokens = 5000, targets = ["up/long"] },
    { match = "claude-*", role = "subagent", targets = ["up/helper"] },
    { match = "*", role = "background", targets = ["up/small"] },
    { match = "*", role = "classifier", targets = ["up/judge"] },
    { match = "*", targets = ["up/main"] },
    { match = "*", role = "search", targets = ["up/searcher"] },
]"""
SESSION = {"x-claude-code-session-id": "s"}
AGENT = {**SESSION, "x-claude-code-agent-id": "a"}
TOOLS = {"tools": [{"name": "Bash", "input_schema": {"type": "object"}}]}
LONG = {**TOOLS, "messages": [{"role": "user", "content": "word " * 4100}]}
SHORTER = {**TOOLS, "messages": [{"role": "user", "content": "word " * 3900}]}


def config(routes):
    return Config(settings.parse(UPSTREAM + routes), {})


async def served_by(config, fields, headers):
    async with open_rig(config, says("Fine.")) as rig:
        assert (await rig.send(question(**fields), headers)).text == "Fine."
    return rig.upstream.requests[0].body["model"]


@pytest.mark.parametrize(
    ("fields", "headers", "model"),
    [
        (TOOLS, SESSION, "main"),
        (SHORTER, SESSION, "main"),
        (LONG, SESSION, "long"),
        (TOOLS, AGENT, "helper"),
        ({**TOOLS, "model": "other"}, AGENT, "main"),
        (LONG, AGENT, "long-helper"),
        ({}, SESSION, "small"),
        ({}, {}, "main"),  # a script's request has no role
        ({"system": "You are a security monitor for agents."}, SESSION, "judge"),
        (
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
            SESSION,
            "searcher",
        ),
        ({**LONG, "model": "pinned"}, AGENT, "pinned"),
        ({**TOOLS, "model": "up/judge"}, SESSION, "judge"),
        ({**TOOLS, "model": "anthropic/up/judge"}, SESSION, "judge"),
        ({**LONG, "model": "anthropic/up/judge"}, SESSION, "long"),
    ],
)
async def test_the_first_route_that_fits_wins(fields, headers, model):
    assert await served_by(config(ROUTES), fields, headers) == model


async def test_a_single_upstream_needs_only_its_exceptions():
    only = config('routes = [{ match = "*", role = "subagent", targets = ["up/h"] }]')
    assert await served_by(only, TOOLS, AGENT) == "h"
    assert await served_by(only, TOOLS, SESSION) == "claude-test"


@pytest.mark.parametrize(("sizes", "estimates"), [((), 0), ((10**6, 10**5), 1)])
def test_tokens_are_estimated_only_if_a_route_asks(sizes, estimates):
    calls = []
    prompt = prompt_of(question())
    prompt.estimate_tokens = lambda: calls.append(1) or 10
    conditions = ['role = "search"', *(f"min_tokens = {size}" for size in sizes)]
    routes = [f'{{ match = "*", {each}, targets = ["up/x"] }}' for each in conditions]
    [target] = config(f"routes = [{', '.join(routes)}]").targets_for(prompt)
    assert (target.model, len(calls)) == ("claude-test", estimates)


@pytest.mark.parametrize(
    ("first", "second", "is_hidden"),
    [
        ('role = "search",', "", False),
        ("min_tokens = 9,", "", False),
        ('role = "search",', 'role = "subagent",', False),
        ("min_tokens = 9,", "min_tokens = 8,", False),
        ('role = "search",', "min_tokens = 9,", False),
        ("", 'role = "search",', False),
        ("", "", True),
        ("min_tokens = 8,", "min_tokens = 9,", True),
        ('role = "search",', 'role = "search", min_tokens = 9,', True),
    ],
)
def test_check_notes_just_the_routes_that_nothing_reaches(first, second, is_hidden):
    routes = [f'{{ match = "*", {each} targets = ["up"] }}' for each in (first, second)]
    notes = list(review(config(f"routes = [{', '.join(routes)}]")))
    assert [note.subject for note in notes] == ["routes[1]"] * is_hidden


def test_check_notes_a_role_that_a_models_own_route_hides():
    [note] = review(
        config("""routes = [
            { match = "claude-*", targets = ["up"] },
            { match = "claude-opus-*", role = "search", targets = ["up"] },
        ]""")
    )
    assert "for the role search never matches" in note.message
