"""count_tokens, /v1/models, the model table, and the settings files in the docs."""

import re
from pathlib import Path

import pytest
from dialects.talk import PNG, assistant, rejects, talk, text, tool, user
from plays import says

from streamkeel.config import settings
from streamkeel.lab.rig import at_once, config_for, open_rig
from streamkeel.lab.upstream import Play, json_play
from streamkeel.routing.config import Config
from streamkeel.routing.models import facts_for

COUNT = "/v1/messages/count_tokens"
DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "providers.md").read_text(encoding="utf-8")
EXAMPLES = dict(
    re.findall(r"^### ([^\n]+)\n(?:(?!^#).)*?^```toml\n(.*?)^```", PAGE, re.M | re.S)
)


def test_gemini_counts_the_whole_prompt():
    counted = talk(
        "gemini",
        json_play(200, {"totalTokens": 42}),
        path=COUNT,
        system="S",
        tools=[tool()],
    )
    assert counted.seen.json == {"input_tokens": 42}
    assert "x-streamkeel-estimated" not in counted.seen.headers
    assert counted.requests[0].path == "/v1beta/models/gemini-3.8-flash:countTokens"
    assert set(counted.sent["generateContentRequest"]) == {
        "model",
        "contents",
        "systemInstruction",
        "tools",
    }


def test_anthropic_counts_and_its_objections_are_relayed():
    talked = talk("anthropic", json_play(200, {"input_tokens": 42}), path=COUNT)
    assert talked.seen.json["input_tokens"] == 42
    assert talk("anthropic", rejects("tools.0: no"), path=COUNT).error.startswith(
        "tools.0: no"
    )
    assert talk("gemini", rejects("API key not valid"), path=COUNT).seen.status == 401


@pytest.mark.parametrize(
    ("dialect", "play"),
    [
        ("openai", Play()),
        *(("anthropic", rejects("No.", status)) for status in (403, 404, 429, 501)),
        ("anthropic", json_play(200, {"input_tokens": 0})),
        ("anthropic", Play([b"\xff<html>"])),
        ("gemini", rejects("No.")),
        ("gemini", rejects("PerDay", 429)),
        ("gemini", Play(status=None, ending="stall")),
    ],
)
def test_without_a_count_there_is_an_estimate(dialect, play):
    seen = talk(dialect, play, path=COUNT, messages=[user("word " * 800, PNG)]).seen
    assert seen.headers["x-streamkeel-estimated"] == "true"
    assert 2600 <= seen.json["input_tokens"] <= 2650


def test_every_listed_model_is_visible_to_claude_code_and_routes():
    file = """
        routes = [
            {match = "fast", targets = ["up/small"]},
            {match = "claude-big", targets = ["up/big", "up/small"]},
            {match = "own-name", targets = ["up"]},
            {match = "*", targets = ["up/vendor/other"]},
        ]
        upstreams.up = {kind = "openai", base_url = "http://localhost"}
    """
    config = Config(settings.parse(file), {})

    async def listing():
        async with open_rig(config, says("Fine.")) as rig:
            return (
                await rig.send(b"", method="GET", path="/v1/models?limit=1000")
            ).json

    page = at_once(listing)
    assert {
        m["id"]: talk(config, model=m["id"]).sent["model"] for m in page["data"]
    } == {
        "anthropic/fast": "small",
        "claude-big": "big",
        "anthropic/own-name": "own-name",
        "anthropic/up/small": "small",
        "anthropic/up/big": "big",
        "anthropic/up/vendor/other": "vendor/other",
    }
    assert not page["has_more"]
    assert all(model["display_name"] for model in page["data"])


def test_settings_override_the_table_and_the_first_match_wins():
    more = """
        [[models]]
        match = "gemini-4-neon"
        max_output = 5000
        [[models]]
        match = "gemini-*"
        max_output = 9000
        prefill = true
        thinking_levels = ["high"]
    """
    sent = talk(
        "gemini",
        to="gemini-4-neon",
        more=more,
        messages=[user("Go."), assistant("Once")],
    ).sent
    assert sent["generationConfig"] == {
        "maxOutputTokens": 5000,
        "thinkingConfig": {"thinkingLevel": "HIGH"},
    }
    assert sent["contents"][-1] == {"role": "model", "parts": [{"text": "Once"}]}


def test_a_model_said_not_to_think_gets_the_exact_limit():
    more = 'max_tokens_field = "max_completion_tokens"\n'
    more += '[[models]]\nmatch = "*"\nthinking_levels = []'
    talked = talk("openai", to="local", more=more, max_tokens=60)
    assert talked.sent["max_completion_tokens"] == 60


def test_continues_can_be_set():
    more = '[[models]]\nmatch = "*"\ncontinues = true\nmax_output = 9000'
    [target] = config_for("gemini", more).targets("any")
    assert (target.facts.continues, target.facts.max_output) == (True, 9000)


@pytest.mark.parametrize("model", ["gemini-2.5-flash", "gemini-2.5-pro"])
def test_gemini_3_may_answer_for_2_5_except_on_vertex(model):
    elsewhere, on_vertex = facts_for(model), facts_for(model, on_vertex=True)
    assert (elsewhere.prefill, elsewhere.signed_calls) == (False, True)
    assert (on_vertex.prefill, on_vertex.signed_calls) == (True, False)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("deepseek-v4-pro", {"thinking": {"type": "disabled"}}),
        ("deepseek-reasoner", {"reasoning_effort": "low"}),
        ("deepseek/deepseek-v4-pro", {"reasoning_effort": "low"}),
    ],
)
def test_deepseeks_thinking_is_turned_off_where_it_can_be(model, wanted):
    sent = talk("openai", to=model, thinking={"type": "disabled"}).sent
    assert {k: sent[k] for k in ("thinking", "reasoning_effort") if k in sent} == wanted


OPENROUTER = "http://openrouter.ai/api/v1"
MARKED = text("Go.") | {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("url", "model", "prompt", "hints"),
    [
        (
            OPENROUTER,
            "anthropic/claude-opus-5.6",
            MARKED,
            {"cache_control", "prompt_cache_key"},
        ),
        (OPENROUTER, "anthropic/claude-opus-5.6", "Go.", {"prompt_cache_key"}),
        (OPENROUTER, "google/gemini-3.8-flash", MARKED, {"prompt_cache_key"}),
        ("http://api.openai.com/v1", "gpt-5.2", MARKED, {"prompt_cache_key"}),
        ("http://localhost", "gpt-5.2", MARKED, set()),
    ],
)
def test_cache_hints_go_only_where_they_are_taken(url, model, prompt, hints):
    sent = talk(
        config_for("openai", model=model, url=url), messages=[user(prompt)]
    ).sent
    assert {name for name in sent if "cache" in name} == hints


def test_the_cache_key_is_steady_within_a_conversation():
    def key(*messages, session=None):
        headers = {"x-claude-code-session-id": session} if session else None
        config = config_for("openai", url=OPENROUTER)
        return talk(config, messages=list(messages), headers=headers).sent[
            "prompt_cache_key"
        ]

    assert key(user(MARKED)) == key(user("Go."), assistant("So."), user("More."))
    assert key(user("Go.")) != key(user("Stop."))
    assert key(user("Go."), session="a") == key(user("Stop."), session="a")
    assert key(user("Go."), session="a") != key(user("Go."), session="b")


@pytest.mark.parametrize(
    ("asked", "served"),
    [
        ("two/big", ["two/big"]),
        ("anthropic/two/big", ["two/big"]),
        ("one/main", ["one/main"]),
        ("two/own-7", ["two/own-7"]),
        ("two/pinned", ["one/instead"]),
        ("two/unlisted", ["one/main", "two/pinned"]),
        ("two", ["one/main", "two/pinned"]),
    ],
)
def test_a_client_may_name_a_target(asked, served):
    file = """
        routes = [
            {match = "two/pinned", targets = ["one/instead"]},
            {match = "claude-big", targets = ["two/big", "one/main"]},
            {match = "own-*", targets = ["two"]},
            {match = "*", targets = ["one/main", "two/pinned"]},
        ]
        upstreams.one = {kind = "openai", base_url = "http://localhost:1"}
        upstreams.two = {kind = "openai", base_url = "http://localhost:2"}
    """
    targets = Config(settings.parse(file), {}).targets(asked)
    assert [target.name for target in targets] == served


@pytest.mark.parametrize(
    ("provider", "asked"),
    [
        ("gemini", "gemini-3.1-pro-preview"),
        ("gemini", "google/gemini-3.1-pro-preview"),
        ("openai", "gpt-5.1"),
        ("deepseek", "deepseek-v4-flash"),
    ],
)
def test_the_documented_settings_serve_a_providers_model_by_its_name(provider, asked):
    env = dict.fromkeys(("GEMINI_API_KEY", "OPENAI_API_KEY", "DEEPSEEK_API_KEY"), "key")
    file = f'upstreams.google.kind = "{provider}"'
    [target] = Config(settings.parse(file), env).targets(asked)
    assert asked in (target.model, target.name)


ADDRESSES = {
    "Vertex AI": "https://aiplatform.googleapis.com",
    "Another gateway": "http://127.0.0.1:4000",
    "vLLM": "http://127.0.0.1:8000/v1",
    "llama.cpp": "http://127.0.0.1:8080/v1",
    "Ollama": "http://127.0.0.1:11434/v1",
}


@pytest.mark.parametrize("provider", ADDRESSES)
def test_the_documented_settings_work(provider):
    env = dict.fromkeys(
        re.findall(r'_env = "(\w+)"', EXAMPLES[provider]), "a-made-up-key"
    )
    config = Config(settings.parse(EXAMPLES[provider]), env)
    for model in ("claude-opus-5-6", "claude-haiku-5-5"):
        [target] = config.targets(model)
        assert target.provider.base_url == ADDRESSES[provider]
        assert target.facts.prefill == (provider == "llama.cpp")
        if target.provider.base_url.startswith("http:"):  # the rig has no TLS
            assert talk(config, model=model).seen.text == "Fine."


def test_the_docs_name_every_model_setting():
    page = (DOCS / "models.md").read_text(encoding="utf-8")
    assert [
        name for name in settings.Model.__struct_fields__ if f"`{name}`" not in page
    ] == []
