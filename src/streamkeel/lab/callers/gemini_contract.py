"""The stream contract in Gemini's protocol. It shares no code with the gateway.

A stream is read as Google's JavaScript SDK reads it, which is the strictest way.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from streamkeel.core.failure import Json
from streamkeel.lab.client import Seen

NOTICE = re.compile(r"\[streamkeel: [^\]\n]+; this reply is incomplete\]\Z")
_FRAME = re.compile(r"\s*data: ([^\n\r\x85\u2028\u2029]*)(?:\n\n|\r\n\r\n)")
_BASE64 = re.compile(r"(?:[\w+/-]{4})*+(?:[\w+/-]{2}={0,2}|[\w+/-]{3}=?)?", re.ASCII)
_LONGEST_SILENCE = 3.5
_LONGEST_HEAD = 60


class _Unreadable(Exception):
    pass


def responses_in(seen: Seen) -> list[Json]:
    """Up to the first error, at which every client stops."""
    if not _is_sse(seen):
        document = _loaded(seen.body.decode())
        return document if isinstance(document, list) else [document]
    responses: list[Json] = []
    for data in _frames(seen.body.decode()):
        responses.append(_loaded(data))
        if "error" in responses[-1]:
            break
    return responses


def parts_in(seen: Seen) -> list[Json]:
    return [part for response in responses_in(seen) for part in _parts(response)]


def violations(seen: Seen) -> list[str]:
    found = []
    if not (seen.complete and seen.closed):
        found.append("the response was aborted, or its connection left open")
    try:
        if seen.status == 200:
            found += [*_of_reply(seen), *_of_timing(seen)]
        else:
            found += _of_refusal(seen)
    except _Unreadable as problem:
        found.append(str(problem))
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        found.append(f"a field is missing or has the wrong type: {error!r}")
    return found


def _is_sse(seen: Seen) -> bool:
    return seen.headers.get("content-type") == "text/event-stream"


def _frames(body: str) -> list[str]:
    frames, position = [], 0
    while match := _FRAME.match(body, position):
        frames.append(match[1])
        position = match.end()
    if body[position:].strip():
        raise _Unreadable("something is no data frame, so all after it is lost")
    return frames


def _loaded(data: str) -> Json:
    try:
        loaded: Json = json.loads(data)
    except ValueError:
        raise _Unreadable("a response is not JSON") from None
    return loaded


def _parts(response: Json) -> list[Json]:
    candidates = response.get("candidates", [])
    return [part for candidate in candidates for part in candidate["content"]["parts"]]


def _reason(response: Json) -> str | None:
    blocked: str | None = response.get("promptFeedback", {}).get("blockReason")
    return response.get("candidates", [{}])[0].get("finishReason") or blocked


def _of_refusal(seen: Seen) -> Iterator[str]:
    error = _loaded(seen.body.decode())["error"]
    if error["code"] != seen.status or not (error["message"] and error["status"]):
        yield "the error is not in Google's shape"
    is_final = seen.headers.get("x-should-retry") == "false"
    if is_final and seen.status >= 500:
        yield "a lasting error has a status on which clients try again"


def _of_reply(seen: Seen) -> Iterator[str]:
    *earlier, last = responses_in(seen)
    if any(map(_reason, earlier)):
        yield "something follows the finish reason"
    parts = parts_in(seen)
    for response in (*earlier, last):
        for candidate in response.get("candidates", []):
            if candidate["content"]["role"] != "model":
                yield "a candidate's role is not the model's"
    for part in parts:
        yield from _of_part(part)
    ids = [p["functionCall"].get("id") for p in parts if "functionCall" in p]
    if len(set(filter(None, ids))) < len(list(filter(None, ids))):
        yield "two calls share an id"
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    if "error" in last:
        yield from _of_cut(seen, last["error"], text, has_calls=bool(ids))
    else:
        yield from _of_finish(last, text, has_calls=bool(ids))


def _of_part(part: Json) -> Iterator[str]:
    if not _BASE64.fullmatch(part.get("thoughtSignature", "")):
        yield "a signature is not base64"
    if "functionCall" in part:
        call = part["functionCall"]
        is_piece = "partialArgs" in call or "willContinue" in call
        if is_piece or not (call["name"] and isinstance(call["args"], dict)):
            yield "a call is not whole"


def _of_finish(last: Json, text: str, *, has_calls: bool) -> Iterator[str]:
    if not _reason(last):
        yield "the reply ends with no finish reason and no error"
        return
    if NOTICE.search(text) and not has_calls:
        yield "a cut reply ends with a finish reason, which clients take for success"
    usage = last["usageMetadata"]
    named = ("prompt", "candidates", "thoughts", "toolUsePrompt")
    if usage["totalTokenCount"] != sum(usage.get(f"{n}TokenCount", 0) for n in named):
        yield "the counts do not add up"


def _of_cut(seen: Seen, error: Json, text: str, *, has_calls: bool) -> Iterator[str]:
    if not NOTICE.search(text):
        yield "a cut reply has no notice"
    if has_calls:
        yield "an error follows a call, which is then never run"
    if not 400 <= error["code"] < 499 or error["code"] == 429:
        yield "on this error's code a client asks again, and shows the text twice"
    if _is_sse(seen) and _frames(seen.body.decode())[-1].startswith("{"):
        yield "a client that skips error frames would take the reply for whole"


def _of_timing(seen: Seen) -> Iterator[str]:
    if "content-length" in seen.headers:
        return
    if seen.head_time > _LONGEST_HEAD:
        yield "the head came too late"
    times = [seen.head_time, *(time for time, _ in seen.chunks)]
    if any(after - before > _LONGEST_SILENCE for before, after in pairwise(times)):
        yield "the stream was silent for too long"
