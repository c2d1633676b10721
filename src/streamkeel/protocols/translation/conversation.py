"""A prompt in the few plain terms that most protocols have in common.

Anything that has no equal there raises UNSUPPORTED: a person's content is never dropped
in silence.
"""

import hashlib
import re
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Media,
    Message,
    Part,
    Role,
    Text,
    Thought,
    Tool,
    ToolCall,
    ToolChange,
    ToolKind,
    ToolMode,
    ToolResult,
)
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.translation import attachments, plain, schemas, toolbox

_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# It differs on each request, and would defeat the upstream's prompt cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header:.*\n*")
_LONGEST_NAME = 64  # in an error


class Reminder(Struct):
    """Words in a user's turn that the client wrote, and not the person."""

    text: str


class FlatResult(Struct):
    """A tool's result, as its words and its media."""

    call_id: str
    text: str
    media: list[Media]
    failed: bool


Piece = str | Reminder | Media | Thought | ToolCall | FlatResult


class Speech(Struct):
    """All that one side says before the other speaks."""

    by_model: bool
    pieces: list[Piece]

    @property
    def calls(self) -> list[ToolCall]:
        return [piece for piece in self.pieces if isinstance(piece, ToolCall)]


class Declaration(Struct):
    """A tool that the client runs."""

    name: str
    description: str
    schema: Json


def unsupported(what: str) -> Failure:
    return Failure(Cause.UNSUPPORTED, what)


def portable_name(name: str) -> str:
    if _PORTABLE_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"t_{readable[:49]}_{digest(name, 12)}"


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


class Conversation:
    """The two sides in strict turns, the system text, and the tools on offer."""

    def __init__(self, ask: Ask) -> None:
        if problem := ask.prompt.untranslatable:
            raise Failure(problem.cause, problem.detail, fields=problem.fields)
        self.changes: set[str] = set()  # what the plain form made of it
        self.system = _system_text(ask.prompt.system)
        self.speeches = _speeches(ask, self._history(ask))
        if self.speeches[-1].by_model and not ask.target.facts.prefill:
            raise unsupported(
                f"{ask.target.model} does not continue an assistant message (prefill); "
                "end with a user message, or set prefill = true under [[models]] if it "
                "does"
            )

        tools = toolbox.Toolbox(ask.prompt, ask.messages)
        offered = tools.offered()
        self.forced = _forced_tool(ask, tools)
        self.search: Tool | None = None
        self.functions = list(self._declarations(offered, ask))
        # A client may offer the search in every request, whether or not it is wanted.
        is_routine = ask.prompt.client.offers_search_unasked and bool(self.functions)
        self.needs_search = not is_routine
        self.tool_names = _renamed(tools)
        self.need_no_input = frozenset(
            portable_name(t.name) for t in offered if schemas.requires_nothing(t.schema)
        )
        self.advice = toolbox.advice([tool.name for tool in offered])

    def instruct(self, instruction: str) -> None:
        """Ask in words for what the upstream has no field for."""
        self.system = f"{self.system}\n\n{instruction}".lstrip()

    def _history(self, ask: Ask) -> list[Message]:
        if ask.plain:
            return plain.history(ask, self.changes)
        unreadable = Complaint.MIME_TYPE.found_in(ask.complaints)
        if Complaint.IMAGES.found_in(ask.complaints):
            unreadable.append("image/")
        if Complaint.DOCUMENTS.found_in(ask.complaints):
            unreadable.append("application/")
        if unreadable:
            return attachments.without_old_media(ask, tuple(set(unreadable)))
        return ask.messages

    def _declarations(self, tools: list[Tool], ask: Ask) -> Iterator[Declaration]:
        for tool in tools:
            if tool.kind is ToolKind.WEB_SEARCH:
                self.search = tool
            elif tool.kind is ToolKind.FUNCTION:
                name, description = portable_name(tool.name), toolbox.description(tool)
                yield Declaration(name, description, self._schema(tool, ask))
            else:
                kind = tool.type_name[:_LONGEST_NAME]
                raise unsupported(f"it has no equal of the `{kind}` tool")

    def _schema(self, tool: Tool, ask: Ask) -> Json:
        usual = schemas.parameters(tool.schema)
        if not ask.plain:
            return usual
        simple = schemas.plain_parameters(tool.schema)
        if simple != usual:
            self.changes.add(plain.SIMPLE_TOOLS)
        return simple


def _system_text(parts: list[Part]) -> str:
    texts = []
    for part in parts:
        if not isinstance(part, Text):
            raise unsupported("`system` can hold only text")
        texts.append(_BILLING_LINE.sub("", part.text))
    return "\n\n".join(filter(None, texts))


def _forced_tool(ask: Ask, tools: toolbox.Toolbox) -> str | None:
    choice = ask.prompt.choice
    if not choice.name:
        return None
    if choice.name not in tools.known:
        name = choice.name[:_LONGEST_NAME]
        raise unsupported(f"tool_choice names `{name}`, which is not among the tools")
    return portable_name(choice.name) if choice.mode is ToolMode.NAMED else None


def _renamed(tools: toolbox.Toolbox) -> dict[str, str]:
    names = ((portable_name(name), name) for name in tools.known)
    return {sent: name for sent, name in names if sent != name}


def _speeches(ask: Ask, messages: list[Message]) -> list[Speech]:
    speeches: list[Speech] = []
    for message in messages:
        by_model = message.role is Role.MODEL
        pieces = [_placed(ask, piece, message.role) for piece in _pieces(message.parts)]
        if speeches and speeches[-1].by_model == by_model:
            speeches[-1].pieces += pieces
        elif pieces:
            speeches.append(Speech(by_model, pieces))
    if not speeches or speeches[0].by_model:
        speeches.insert(0, Speech(False, ["(start of the conversation)"]))
    return speeches


def _placed(ask: Ask, piece: Piece, role: Role) -> Piece:
    """The piece as it stands in a message of this role."""
    if role is Role.MODEL:
        if isinstance(piece, Media | FlatResult):
            raise unsupported(
                "an assistant message can hold only text, thinking and tool calls"
            )
    elif isinstance(piece, str):
        if ask.prompt.client.is_reminder(piece, role is Role.SYSTEM):
            return Reminder(piece)
    elif role is Role.SYSTEM and isinstance(piece, FlatResult):
        raise unsupported(
            "a tool result belongs in a user message, not in a system message"
        )
    return piece


def _pieces(parts: list[Part]) -> Iterator[Piece]:
    for part in parts:
        match part:
            case Text():
                if part.text:
                    yield part.text
            case ToolCall():
                yield ToolCall(part.id, portable_name(part.name), part.arguments)
            case ToolResult():
                yield _flattened(part)
            case Thought():
                yield part
            case Media():
                if part.untranslatable:
                    raise unsupported(part.untranslatable)
                yield from part.labels
                yield part
            case Document():
                yield from part.labels
                yield from _pieces(part.parts)
            case ToolChange():
                if part.announced:  # the list of tools shows any other change
                    yield f"The tool {portable_name(part.name)} is now available."
            case Foreign():
                if not part.known:
                    kind = part.type_name[:_LONGEST_NAME]
                    raise unsupported(f"it has no equal of a `{kind}` block")
                yield part.words


def _flattened(result: ToolResult) -> FlatResult:
    pieces = list(_pieces(result.parts))
    words = "\n".join(piece for piece in pieces if isinstance(piece, str))
    media = [piece for piece in pieces if isinstance(piece, Media)]
    return FlatResult(result.call_id, words, media, result.failed)
