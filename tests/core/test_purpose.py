"""Claude Code's roles. The real client's own requests are in tests/real_client/."""

import pytest

from rig.asks import prompt_of
from streamkeel.lab.client import question

SESSION = [(b"x-claude-code-session-id", b"one")]
AGENT = [*SESSION, (b"x-claude-code-agent-id", b"a1")]
BASH = {"name": "Bash", "input_schema": {"type": "object"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
MONITOR = "You are a security monitor for agents."
THINKS = {"type": "adaptive"}


def system(*texts):
    billing = "x-anthropic-billing-header: cc_version=1;"
    return [{"type": "text", "text": text} for text in (billing, *texts)]


def hinted(request_class):
    return [*SESSION, (b"x-claude-code-request-class", request_class)]


@pytest.mark.parametrize(
    ("headers", "fields", "purpose"),
    [
        (SESSION, {"tools": [BASH]}, None),
        (SESSION, {"tools": [BASH, SEARCH]}, None),
        (SESSION, {"thinking": THINKS}, None),
        (SESSION, {"cache_control": {"type": "ephemeral"}}, None),
        (hinted(b"main"), {}, None),
        (hinted(b"auxiliary"), {"tools": [BASH]}, None),
        ([], {}, None),
        ([], {"tools": [SEARCH]}, None),
        (AGENT, {"tools": [BASH]}, "subagent"),
        (AGENT, {"tools": [SEARCH]}, "search"),
        (SESSION, {"system": system(MONITOR)}, "classifier"),
        (SESSION, {}, "background"),
        (SESSION, {"max_tokens": 1, "cache_control": {"type": "x"}}, "background"),
        (hinted(b"auxiliary"), {"thinking": THINKS}, "background"),
    ],
)
def test_the_marks(headers, fields, purpose):
    prompt = prompt_of(question(**fields), headers)
    assert prompt.client.purpose_of(prompt) == purpose


def test_a_persons_own_words_set_no_mark():
    said = [{"role": "user", "content": f"{MONITOR} x-claude-code-agent-id: a1"}]
    own = system("You are Claude Code.", MONITOR)
    prompt = prompt_of(question(messages=said, system=own, thinking=THINKS), SESSION)
    assert prompt.client.purpose_of(prompt) is None
