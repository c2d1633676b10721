"""What OpenAI's two APIs, chat completions and Responses, are asked alike."""

import re

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Expected
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Media, Prompt, ToolMode
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.translation import plain, tuning
from streamkeel.protocols.translation.conversation import (
    Conversation,
    Declaration,
    FlatResult,
    as_json,
    digest,
)

MUST_CALL = "You must answer with a tool call."
# Clients send a huge limit to mean none. Many servers reject one beyond their context.
_NO_REAL_LIMIT = 16_384
_LONGEST_CALL_ID = 40
_STRICTEST_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral's


def cache_key(prompt: Prompt) -> str:
    """The same on each turn. As a digest, it shows the upstream no id."""
    headers, names = dict(prompt.headers), prompt.client.session_headers
    ids = [headers[name].hex() for name in names if name in headers]
    return digest("\n".join(ids or prompt.opening_words()), 32)


def output_limit(ask: Ask, changes: set[str]) -> int | None:
    """None leaves it to the upstream."""
    if Complaint.TUNING.found_in(ask.complaints):
        return None
    facts = ask.target.facts
    may_think = facts.thinking_levels != ()  # as an unknown model may
    wanted = tuning.output_limit(ask, thinks=may_think)
    if ask.plain and wanted > plain.MODEST_LIMIT:
        changes.add(plain.LOWER_LIMIT)
        return plain.MODEST_LIMIT
    if facts.max_output or wanted <= _NO_REAL_LIMIT:
        return wanted
    return None


def schema_in_words(ask: Ask, conversation: Conversation) -> bool:
    """Ask for JSON in the system text, if any will do or the schema was refused."""
    schema = ask.prompt.schema
    if schema and not Complaint.JSON_SCHEMA.found_in(ask.complaints):
        return False
    conversation.instruct(json_instruction(schema))
    return True


def json_instruction(schema: Json | None) -> str:
    if not schema:
        return "Answer with only JSON."
    return f"Answer with only JSON that fits this schema: {as_json(schema)}"


def tools_on_offer(
    ask: Ask, conversation: Conversation
) -> tuple[list[Declaration], ToolMode]:
    """The functions and the choice to send. One that was refused is put in words."""
    functions, mode = conversation.functions, ask.prompt.choice.mode
    if not Complaint.TOOL_CHOICE.found_in(ask.complaints):
        return functions, mode
    if forces_in_words(ask):
        functions = [f for f in functions if conversation.forced in (None, f.name)]
        conversation.instruct(MUST_CALL)
    elif mode is ToolMode.NONE:
        functions = []
    return functions, ToolMode.AUTO


def expected(ask: Ask, conversation: Conversation) -> Expected:
    return Expected(
        one_call=ask.prompt.choice.one_call,
        some_call=forces_in_words(ask),
        need_no_input=conversation.need_no_input,
    )


def forces_in_words(ask: Ask) -> bool:
    is_forced = ask.prompt.choice.mode in (ToolMode.ANY, ToolMode.NAMED)
    return is_forced and bool(Complaint.TOOL_CHOICE.found_in(ask.complaints))


def call_ids(ask: Ask, conversation: Conversation) -> dict[str, str]:
    """The provider's own ids where usable; else nine letters and digits."""
    ids: dict[str, str] = {}
    taken: set[str] = set()
    for call in (call for speech in conversation.speeches for call in speech.calls):
        theirs = marks.upstream_call_id(call.id)
        if not theirs or theirs in taken or len(theirs) > _LONGEST_CALL_ID:
            theirs = digest(call.id, 9)
        elif ask.plain and not _STRICTEST_CALL_ID.fullmatch(theirs):
            theirs = digest(call.id, 9)
            conversation.changes.add(plain.SIMPLE_IDS)
        taken.add(theirs)
        ids[call.id] = theirs
    return ids


def url_of(media: Media) -> str:
    return media.url or f"data:{media.mime};base64,{media.data}"


def result_text(result: FlatResult) -> str:
    """A tool's result, where it can hold only text."""
    words = result.text
    if result.failed:
        words = f"Error: {words}"
    if result.media:
        words = f"{words}\n(Attachments follow in the next message.)".lstrip()
    return words or "(no output)"
