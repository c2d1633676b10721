"""A client of Anthropic's Messages API."""

from streamkeel.core.failure import Json
from streamkeel.lab import client, contract
from streamkeel.lab.callers.base import Caller, Ending, Gist, Posted, Question
from streamkeel.lab.client import Seen

_INPUT_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
_ENDINGS: dict[str | None, Ending] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "call",
    "refusal": "filtered",
}


class MessagesCaller:
    """It asks as Claude Code does, and replays each block as it came."""

    def ask(self, question: Question) -> Posted:
        body = client.question(
            model=question.model,
            stream=question.stream,
            messages=[{"role": "user", "content": question.text}],
            thinking={"type": "adaptive"},
        )
        if question.tools:
            named = question.tools.items()
            body["tools"] = [{"name": name, "input_schema": s} for name, s in named]
        return Posted("/v1/messages", {}, body)

    def follow_up(self, asked: Posted, seen: Seen, words: str) -> Posted:
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": words}
            for call in _of_type(seen, "tool_use")
        ]
        messages = [
            *asked.body["messages"],
            {"role": "assistant", "content": seen.blocks},
            {"role": "user", "content": results or words},
        ]
        return asked._replace(body={**asked.body, "messages": messages})

    def gist(self, seen: Seen) -> Gist:
        if seen.status != 200:
            return Gist("", "", [], "refused", None, None)
        thoughts = [block["thinking"] for block in _of_type(seen, "thinking")]
        calls = [(call["name"], call["input"]) for call in _of_type(seen, "tool_use")]
        usage = seen.message["usage"]
        read = sum(usage.get(name) or 0 for name in _INPUT_COUNTS)
        written = usage.get("output_tokens")
        return Gist(seen.text, "".join(thoughts), calls, _ending(seen), read, written)

    def violations(self, seen: Seen) -> list[str]:
        return list(map(str, contract.violations(seen, model=None)))


def _of_type(seen: Seen, kind: str) -> list[Json]:
    return [block for block in seen.blocks if block["type"] == kind]


def _ending(seen: Seen) -> Ending:
    if contract.is_cut(seen.blocks):
        return "cut"
    return _ENDINGS.get(seen.stop_reason, "limit")


MESSAGES_CALLER: Caller = MessagesCaller()
