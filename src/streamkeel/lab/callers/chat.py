"""A client of OpenAI's Chat Completions."""

from streamkeel.core.failure import Json
from streamkeel.lab.callers import chat_contract
from streamkeel.lab.callers.base import Caller, Ending, Gist, Posted, Question
from streamkeel.lab.callers.chat_contract import gathered
from streamkeel.lab.client import Seen
from streamkeel.lab.contract_upstream import json_object

_ENDINGS: dict[str | None, Ending] = {
    "stop": "end",
    "tool_calls": "call",
    "function_call": "call",
    "content_filter": "filtered",
}


class ChatCaller:
    """It replays what OpenCode does: the text, the thinking, and the bare calls."""

    def ask(self, question: Question) -> Posted:
        body: Json = {
            "model": question.model,
            "stream": question.stream,
            "messages": [{"role": "user", "content": question.text}],
            "reasoning_effort": "high",
        }
        if question.stream:
            body["stream_options"] = {"include_usage": True}
        if question.tools:
            body["tools"] = [
                {"type": "function", "function": {"name": name, "parameters": schema}}
                for name, schema in question.tools.items()
            ]
        return Posted("/v1/chat/completions", {}, body)

    def follow_up(self, asked: Posted, seen: Seen, words: str) -> Posted:
        reply = gathered(seen)
        message: Json = {"role": "assistant", "content": reply.text}
        if reply.thinking:
            message["reasoning_content"] = reply.thinking
        answers: list[Json] = [{"role": "user", "content": words}]
        if reply.calls:
            message["tool_calls"] = [
                {name: call[name] for name in ("id", "type", "function")}
                for call in reply.calls
            ]
            answers = [
                {"role": "tool", "tool_call_id": call["id"], "content": words}
                for call in reply.calls
            ]
        messages = [*asked.body["messages"], message, *answers]
        return asked._replace(body={**asked.body, "messages": messages})

    def gist(self, seen: Seen) -> Gist:
        if seen.status != 200:
            return Gist("", "", [], "refused", None, None)
        reply = gathered(seen)
        functions = [call["function"] for call in reply.calls]
        calls = [(f["name"], json_object(f["arguments"]) or {}) for f in functions]
        ending = _ENDINGS.get(reply.finish_reason, "limit")
        if reply.has_notice:
            ending = "cut"
        read = reply.usage.get("prompt_tokens")
        written = reply.usage.get("completion_tokens")
        return Gist(reply.text, reply.thinking, calls, ending, read, written)

    def violations(self, seen: Seen) -> list[str]:
        return chat_contract.violations(seen)


CHAT_CALLER: Caller = ChatCaller()
