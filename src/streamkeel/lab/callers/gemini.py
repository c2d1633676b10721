"""A client of Gemini's API."""

from streamkeel.core.failure import Json
from streamkeel.lab.callers import gemini_contract
from streamkeel.lab.callers.base import Caller, Ending, Gist, Posted, Question
from streamkeel.lab.callers.gemini_contract import NOTICE, parts_in, responses_in
from streamkeel.lab.client import Seen

_ENDINGS: dict[str | None, Ending] = {"STOP": "end", "MAX_TOKENS": "limit"}


class GeminiCaller:
    """It asks and replays as Gemini CLI does: no thoughts, and texts joined."""

    def ask(self, question: Question) -> Posted:
        body: Json = {
            "contents": [{"role": "user", "parts": [{"text": question.text}]}],
            "generationConfig": {"thinkingConfig": {"includeThoughts": True}},
        }
        if question.tools:
            named = question.tools.items()
            functions = [{"name": name, "parametersJsonSchema": s} for name, s in named]
            body["tools"] = [{"functionDeclarations": functions}]
        method = "generateContent"
        if question.stream:
            method = "streamGenerateContent?alt=sse"
        return Posted(f"/v1beta/models/{question.model}:{method}", {}, body)

    def follow_up(self, asked: Posted, seen: Seen, words: str) -> Posted:
        results = [_result(call, words) for call in _calls(seen)]
        contents = [
            *asked.body["contents"],
            {"role": "model", "parts": _replayed(parts_in(seen))},
            {"role": "user", "parts": results or [{"text": words}]},
        ]
        return asked._replace(body={**asked.body, "contents": contents})

    def gist(self, seen: Seen) -> Gist:
        if seen.status != 200:
            return Gist("", "", [], "refused", None, None)
        parts = parts_in(seen)
        text = "".join(p.get("text", "") for p in parts if not p.get("thought"))
        thinking = "".join(p.get("text", "") for p in parts if p.get("thought"))
        calls = [(call["name"], call["args"]) for call in _calls(seen)]
        last = responses_in(seen)[-1]
        ending = _ending(last, text, bool(calls))
        usage = last.get("usageMetadata")
        if usage is None:
            return Gist(text, thinking, calls, ending, None, None)
        written = usage["candidatesTokenCount"] + usage.get("thoughtsTokenCount", 0)
        return Gist(text, thinking, calls, ending, usage["promptTokenCount"], written)

    def violations(self, seen: Seen) -> list[str]:
        return gemini_contract.violations(seen)


def _calls(seen: Seen) -> list[Json]:
    return [part["functionCall"] for part in parts_in(seen) if "functionCall" in part]


def _result(call: Json, words: str) -> Json:
    identity = {name: call[name] for name in ("id", "name") if name in call}
    return {"functionResponse": {**identity, "response": {"output": words}}}


def _replayed(parts: list[Json]) -> list[Json]:
    kept: list[Json] = []
    for part in parts:
        if part.get("thought") or part.get("text") == "":
            continue
        if "text" in part and kept and "text" in kept[-1]:
            kept[-1]["text"] += part["text"]  # its signature is lost
        else:
            kept.append(dict(part))
    return kept


def _ending(last: Json, text: str, has_calls: bool) -> Ending:
    if "error" in last or NOTICE.search(text):
        return "cut"
    reason = last.get("candidates", [{}])[0].get("finishReason")
    if reason == "STOP" and has_calls:
        return "call"
    return _ENDINGS.get(reason, "filtered")


GEMINI_CALLER: Caller = GeminiCaller()
