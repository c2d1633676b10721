"""Meeting Claude's complaints, where the client wrote for another model or platform.

Only hints are given up. A rejected field that could change the answer stays, so that
the client hears of it.
"""

from streamkeel.core.dialect import Ask
from streamkeel.core.failure import Headers, Json
from streamkeel.protocols.anthropic import safeguards
from streamkeel.protocols.errors.complaints import Complaint

SMALLEST_THINKING_BUDGET = 1024
_USUAL_THINKING_BUDGET = 16_384
_HINTS = {
    *("context_management", "metadata", "service_tier", "speed", "diagnostics"),
    *("display", "effort", "scope"),  # of thinking, output_config and cache_control
    *("input_examples", "eager_input_streaming"),  # of a tool
}
_HOLD_HINTS = {
    *("system", "messages", "content", "tools"),
    *("cache_control", "thinking", "output_config"),
}


def mended_headers(ask: Ask, headers: Headers) -> Headers:
    named = "".join(Complaint.BETAS.found_in(ask.complaints)).encode()
    mended: Headers = []
    for name, value in headers:
        if name == b"anthropic-beta":
            betas = [beta.strip() for beta in value.split(b",")]
            kept = [beta for beta in betas if b"`%b`" % beta not in named]
            if not kept:
                continue
            if kept != betas:
                value = b",".join(kept)
        mended.append((name, value))
    return mended


def without_rejected_hints(ask: Ask, body: Json) -> Json:
    if not ask.complaints:
        return body
    rejected = _HINTS.intersection(Complaint.EXTRA_FIELD.found_in(ask.complaints))
    if Complaint.EFFORT.found_in(ask.complaints):
        rejected.add("effort")
    if safeguards.were_rejected(ask.complaints):
        rejected.add(safeguards.ASKED)  # the client sees that no results come
    return _object_without(body, rejected)


def mended_body(ask: Ask, body: Json) -> Json:
    body = without_rejected_hints(ask, body)
    if body.get("output_config") == {} and ask.prompt.effort:
        del body["output_config"]
    if Complaint.SYSTEM_ROLE.found_in(ask.complaints):
        spoken = [message for message in body["messages"] if message.get("content")]
        body["messages"] = list(map(_as_users, spoken))
    if "thinking" in body and ask.prompt.thinks:
        _mend_thinking(ask, body)
    return body


def stop_thinking(body: Json) -> None:
    del body["thinking"]
    body.pop("context_management", None)  # its edits of thinking need thinking to be on


def _mend_thinking(ask: Ask, body: Json) -> None:
    if Complaint.THINKING_BUDGET.found_in(ask.complaints):
        body["thinking"] = {"type": "adaptive"}
    elif Complaint.ADAPTIVE_THINKING.found_in(ask.complaints):
        budget = min(_USUAL_THINKING_BUDGET, body["max_tokens"] - 1)
        body["thinking"] = {"type": "enabled", "budget_tokens": budget}
        if budget < SMALLEST_THINKING_BUDGET or not ask.old_thinking:
            stop_thinking(body)


def _as_users(message: Json) -> Json:
    if message["role"] == "system":
        return {"role": "user", "content": message["content"]}
    return message


def _object_without(holder: Json, names: set[str]) -> Json:
    """Looks only where hints are, never in a schema or a call's input."""
    kept = {name: value for name, value in holder.items() if name not in names}
    for name in _HOLD_HINTS.intersection(kept):
        kept[name] = _without(kept[name], names)
    return kept


def _without(value: object, names: set[str]) -> object:
    if isinstance(value, list):
        return [_without(item, names) for item in value]
    if isinstance(value, dict):
        return _object_without(value, names)
    return value
