"""A client of the Responses API. It shares no code with the gateway's writer."""

import json

from streamkeel.core.failure import Json
from streamkeel.lab.callers.base import Caller, Ending, Gist, Posted, Question
from streamkeel.lab.callers.responses_contract import is_stream, violations
from streamkeel.lab.client import Seen

PATH = "/v1/responses"


def response_of(seen: Seen) -> Json:
    """The whole document, or the one that ends the stream."""
    if is_stream(seen):
        return dict(seen.events[-1]["response"])
    return dict(seen.json)


class ResponsesCaller:
    """It keeps its history itself, and replays each item as it came."""

    violations = staticmethod(violations)

    def ask(self, question: Question) -> Posted:
        tools = [
            {"type": "function", "name": name, "parameters": schema, "strict": False}
            for name, schema in question.tools.items()
        ]
        body = {
            "model": question.model,
            "input": [{"role": "user", "content": question.text}],
            "reasoning": {"effort": "high", "summary": "auto"},
            "store": False,
            "stream": question.stream,
            "tools": tools,
        }
        return Posted(PATH, {}, body)

    def follow_up(self, asked: Posted, seen: Seen, words: str) -> Posted:
        output = response_of(seen)["output"] if seen.status == 200 else []
        answers = [
            {
                "type": "function_call_output",
                "call_id": call["call_id"],
                "output": words,
            }
            for call in _of_kind(output, "function_call")
        ]
        if not answers:
            answers = [{"role": "user", "content": words}]
        history = [*asked.body["input"], *output, *answers]
        return asked._replace(body={**asked.body, "input": history})

    def gist(self, seen: Seen) -> Gist:
        if seen.status != 200:
            return Gist("", "", [], "refused", None, None)
        response = response_of(seen)
        output, usage = response["output"], response["usage"]
        calls = [
            (call["name"], json.loads(call["arguments"]))
            for call in _of_kind(output, "function_call")
        ]
        return Gist(
            text=_words(output, "message", "content", ""),
            thinking=_words(output, "reasoning", "summary", "\n\n"),
            calls=calls,
            ending=_ending(response, called=bool(calls)),
            input_tokens=usage["input_tokens"],
            output_tokens=usage["output_tokens"],
        )


def _of_kind(output: list[Json], kind: str) -> list[Json]:
    return [item for item in output if item["type"] == kind]


def _words(output: list[Json], kind: str, field: str, between_parts: str) -> str:
    return "".join(
        between_parts.join(part["text"] for part in item[field])
        for item in _of_kind(output, kind)
    )


def _ending(response: Json, *, called: bool) -> Ending:
    if response["status"] == "failed":
        return "cut"
    if response["status"] == "completed":
        return "call" if called else "end"
    is_filtered = response["incomplete_details"]["reason"] == "content_filter"
    return "filtered" if is_filtered else "limit"


RESPONSES_CALLER: Caller = ResponsesCaller()
