"""What a request of Claude Code's is for. docs/claude-code.md lists the marks.

None of them is in a message, so nothing that a person types can set one.
"""

from streamkeel.core.client import Purpose
from streamkeel.core.prompt import Prompt, Text, ToolKind

SESSION_HEADER = b"x-claude-code-session-id"
AGENT_HEADER = b"x-claude-code-agent-id"
_CLASS_HEADER = b"x-claude-code-request-class"  # only if it is told to send hints
_BILLING_LINE = "x-anthropic-billing-header:"
_CLASSIFIER_OPENING = "You are a security monitor"


def purpose_of(prompt: Prompt) -> Purpose | None:
    headers = dict(prompt.headers)
    if SESSION_HEADER not in headers:
        return None  # some other client of its protocol
    if [tool.kind for tool in prompt.tools] == [ToolKind.WEB_SEARCH]:
        return "search"
    if not prompt.tools and _own_opening(prompt).startswith(_CLASSIFIER_OPENING):
        return "classifier"
    if _is_errand(prompt, headers.get(_CLASS_HEADER)):
        return "background"
    if AGENT_HEADER in headers:
        return "subagent"
    return None


def _own_opening(prompt: Prompt) -> str:
    """The first words of the system prompt. A person's own come after them."""
    for part in prompt.system:
        if isinstance(part, Text) and not part.text.startswith(_BILLING_LINE):
            return part.text
    return ""


def _is_errand(prompt: Prompt, request_class: bytes | None) -> bool:
    """One with tools, as a compaction is, needs the conversation's model and cache."""
    if prompt.tools:
        return False
    if request_class is not None:
        return request_class == b"auxiliary"
    is_probe = prompt.max_tokens == 1
    return is_probe or not (prompt.thinks or prompt.wants_cache)
