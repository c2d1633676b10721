"""OpenCode, which exits 0 on any stop reason, and so must hear of a cut as an error."""

from msgspec import structs

from streamkeel.clients.claude_code import CLAUDE_CODE
from streamkeel.core.client import Purpose
from streamkeel.core.prompt import Prompt, Text

USER_AGENT = b"opencode/"
_TITLE_PROMPT = "You are a title generator"


def purpose_of(prompt: Prompt) -> Purpose | None:
    """Compaction has none: a small model could not hold the conversation."""
    texts = (part.text for part in prompt.system if isinstance(part, Text))
    if not prompt.tools and next(texts, "").startswith(_TITLE_PROMPT):
        return "background"
    if b"x-opencode-parent-session-id" in dict(prompt.headers):
        return "subagent"
    return None


OPENCODE = structs.replace(
    CLAUDE_CODE,
    session_headers=(b"x-opencode-session-id",),
    needs_error_ending=True,
    purpose_of=purpose_of,
)
