"""How a scripted model reads a request, to go on from a cut as a real one might."""

import re

from streamkeel.core.failure import Json
from streamkeel.core.resume import GO_ON
from streamkeel.lab.upstream import Received


def turns(request: Received) -> list[tuple[str, str]]:
    """(role, text) for each message, in any dialect. The model is "assistant"."""
    body = request.body
    if request.dialect == "responses":
        messages = _spoken_items(body["input"])
    else:
        messages = body.get("contents") or body["messages"]
    return [
        (message["role"].replace("model", "assistant"), _text_of(message))
        for message in messages
    ]


def _spoken_items(items: str | list[Json]) -> list[Json]:
    """As chat completions has them: a call is the model's, and a result a tool's."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Json] = []
    for item in items:
        kind = item.get("type", "message")
        if kind == "message":
            messages.append(item)
        elif kind.endswith("_output"):
            messages.append({"role": "tool", "content": item.get("output")})
        elif kind.endswith("_call") and messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant"})
    return messages


def _text_of(message: Json) -> str:
    content = message.get("parts", message.get("content"))
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def rest_of(answer: str, request: Received) -> str:
    """What an obedient model writes of `answer`.

    That is the rest after a prefill, the overlap and the rest if it is asked to go on,
    and otherwise all of it.
    """
    return _rest_after_turns(answer, turns(request))


def _rest_after_turns(answer: str, said: list[tuple[str, str]]) -> str:
    *earlier, (role, last) = said
    if role == "assistant":
        return _after(last, answer, earlier)
    if GO_ON in last:
        _, _, overlap = last.partition(GO_ON)
        _, written = earlier.pop()
        return overlap + _after(written, answer, earlier)
    return answer


def _after(written: str, answer: str, earlier: list[tuple[str, str]]) -> str:
    """At a relay's far end, what was written may itself go on from an earlier cut."""
    if earlier and GO_ON in earlier[-1][1]:
        answer = _rest_after_turns(answer, earlier)
    return answer.removeprefix(written)


def words_of(text: str) -> list[str]:
    """`text` as deltas of one word each."""
    return re.findall(r"\s*\S+|\s+", text)
