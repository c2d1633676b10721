"""The plain form of a Messages request: only what the first Messages API had.

What could change the answer stays, even if it is new, so that the client hears of it.
"""

from collections.abc import Iterator

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Headers, Json
from streamkeel.core.pairing import without_blanks
from streamkeel.core.prompt import (
    Document,
    Foreign,
    Part,
    Role,
    Text,
    ToolChange,
    ToolKind,
    ToolResult,
)
from streamkeel.protocols.anthropic import safeguards
from streamkeel.protocols.anthropic.read_blocks import describe
from streamkeel.protocols.anthropic.write_blocks import (
    ROLE_NAMES,
    compact,
    written_block,
)
from streamkeel.protocols.translation import plain, schemas, toolbox
from streamkeel.protocols.translation.conversation import digest

_MEANING = {
    *("model", "messages", "system", "tools", "tool_choice", "max_tokens", "stream"),
    *("stop_sequences", "output_config", "output_format", "anthropic_version"),
    *("thread", "mcp_servers", "container", "compaction", "inference_geo"),
}
_TUNING = {"temperature", "top_p", "top_k", "thinking"}
_BETA_OF_FIELD = {
    "output_format": b"structured-outputs-",
    "mcp_servers": b"mcp-client-",
    safeguards.ASKED: safeguards.BETA,
}
_LOGIN_BETA = b"oauth-"  # part of the client's credentials
_CORE_FIELDS = {
    "text": ("type", "text"),
    "tool_use": ("type", "id", "name", "input"),
    "tool_result": ("type", "tool_use_id", "content", "is_error"),
    "image": ("type", "source"),
    "document": ("type", "source", "title", "context"),
}
_LONGEST_CALL_ID = 40


class PlainRequest:
    """Simplifies the parts of one request, and collects what it changed in them."""

    def __init__(self, ask: Ask, *, may_judge: bool) -> None:
        """`may_judge`: the upstream may have verdicts on calls to give."""
        self._ask = ask
        self.changes: set[str] = set()
        self._meaning = set(_MEANING)
        if may_judge:
            self._meaning.add(safeguards.ASKED)

    def body(self, usual: Json) -> Json:
        body = self._options(usual)
        if body["max_tokens"] > plain.MODEST_LIMIT:
            body["max_tokens"] = plain.MODEST_LIMIT
            self.changes.add(plain.LOWER_LIMIT)
        if isinstance(body.get("system"), list):
            body["system"] = list(self._blocks(self._ask.prompt.system))
        body["messages"] = self._messages()
        tools = self._tools()
        if tools != (body.get("tools") or []):
            self.changes.add(plain.SIMPLE_TOOLS)
            body["tools"] = tools
            if not tools:
                del body["tools"]
                body.pop("tool_choice", None)
        return body

    def headers(self, usual: Headers, body: Json) -> Headers:
        needed = [beta for field, beta in _BETA_OF_FIELD.items() if body.get(field)]
        headers: Headers = []
        for name, value in usual:
            if name != b"anthropic-beta":
                headers.append((name, value))
                continue
            betas = [beta.strip() for beta in value.split(b",")]
            kept = [beta for beta in betas if beta.startswith((_LOGIN_BETA, *needed))]
            if kept != betas:
                self.changes.add(plain.NO_BETAS)
                value = b",".join(kept)
            if kept:
                headers.append((name, value))
        return headers

    def _options(self, usual: Json) -> Json:
        body = {name: value for name, value in usual.items() if name in self._meaning}
        left_out = usual.keys() - self._meaning
        if left_out & _TUNING:
            self.changes.add(plain.NO_TUNING)
        if left_out - _TUNING:
            self.changes.add(plain.NO_HINTS)
        output = body.get("output_config") or {}
        if output.keys() - {"format"}:
            self.changes.add(plain.NO_TUNING)
            del body["output_config"]
            if output.get("format"):
                body["output_config"] = {"format": output["format"]}
        return body

    def _messages(self) -> list[Json]:
        """User and assistant in strict turns."""
        messages: list[Json] = []
        for message in plain.history(self._ask, self.changes):
            role = message.role
            if role is Role.SYSTEM:
                role = Role.USER
                self.changes.add(plain.SYSTEM_FOLDED)
            elif message.cache_mark or message.extras.keys() - {"role", "content"}:
                self.changes.add(plain.NO_HINTS)
            blocks = list(self._blocks(message.parts, role))
            if messages and messages[-1]["role"] == ROLE_NAMES[role]:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": ROLE_NAMES[role], "content": blocks})
        for written in messages:
            written["content"] = compact(written["content"])
        return messages

    def _blocks(self, parts: list[Part], role: Role = Role.USER) -> Iterator[Json]:
        for part in without_blanks(parts):
            in_words = _in_words(part, role)
            if in_words is None:
                yield self._core(part)
            else:
                self.changes.add(plain.BLOCKS_AS_TEXT)
                yield from self._blocks(in_words)

    def _core(self, part: Part) -> Json:
        block = written_block(part)
        wanted = _CORE_FIELDS.get(block["type"])
        if wanted is None:
            return block  # of an unknown kind, and the person has just attached it
        core = {name: value for name, value in block.items() if name in wanted}
        if len(core) < len(block):
            self.changes.add(plain.NO_HINTS)
        if isinstance(part, ToolResult) and isinstance(core.get("content"), list):
            core["content"] = list(self._blocks(part.parts))
        simplify_id(core, self.changes)
        return core

    def _tools(self) -> list[Json]:
        prompt = self._ask.prompt
        tools: list[Json] = []
        for tool in toolbox.Toolbox(prompt, self._ask.messages).offered():
            if tool.kind is ToolKind.FUNCTION:
                simple: Json = {"name": tool.name}
                if description := toolbox.description(tool):
                    simple["description"] = description
                simple["input_schema"] = schemas.plain_parameters(tool.schema)
                tools.append(simple)
        for tool in prompt.tools:
            if tool.kind in (ToolKind.WEB_SEARCH, ToolKind.FOREIGN):
                hints = ("cache_control", "defer_loading")
                tools.append({k: v for k, v in tool.extras.items() if k not in hints})
        return tools


def simplify_id(block: Json, changes: set[str]) -> None:
    for name in ("id", "tool_use_id"):
        if len(block.get(name, "")) > _LONGEST_CALL_ID:
            block[name] = f"toolu_{digest(block[name], 24)}"
            changes.add(plain.SIMPLE_IDS)


def _in_words(part: Part, role: Role) -> list[Part] | None:
    """What stands for a part that the first Messages API did not have."""
    match part:
        case Document():
            return [*map(Text, part.labels), *part.parts]
        case ToolChange(announced=True):
            return [Text(f"The tool {part.name} is now available.")]
        case ToolChange():
            return []  # the list of tools shows it
        case Foreign(known=True):
            return [Text(part.words)]
        case ToolResult() if role is not Role.USER:
            return [Text(describe(written_block(part)))]
    return None
