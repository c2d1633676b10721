"""Each tool call gets a unique, legal id, and one result straight after it."""

import re
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct, structs

from streamkeel.core import marks
from streamkeel.core.prompt import (
    MODEL,
    SYSTEM,
    USER,
    Message,
    Part,
    Text,
    ToolCall,
    ToolChange,
    ToolResult,
    said_by,
)

NO_RESULT = "No result was recorded for this call. It may or may not have run."
_LEGAL_ID = re.compile(r"[A-Za-z0-9_-]+")


class CallId(Struct, order=True, gc=False):
    written: str  # in the client's history
    sent: str


def without_blanks(parts: list[Part]) -> list[Part]:
    """White space stays only beside real text, as between two cited passages."""
    for part in parts:
        if type(part) is Text and part.is_blank:
            break
    else:
        return parts
    has_words = any(isinstance(part, Text) and not part.is_blank for part in parts)
    if has_words:
        return [part for part in parts if not isinstance(part, Text) or part.text]
    return [part for part in parts if not isinstance(part, Text)]


def paired(messages: list[Message]) -> Iterator[Message]:
    used: set[str] = set()
    calls: list[CallId] = []
    for is_reply, run in groupby(messages, lambda message: message.role is MODEL):
        if is_reply:
            for reply in run:
                yield _with_fresh_ids(reply, used, calls)
        else:
            yield from _answered(calls, list(run))
            calls = []
    yield from _answered(calls, [])


def _with_fresh_ids(reply: Message, used: set[str], calls: list[CallId]) -> Message:
    parts: list[Part] = []
    for part in reply.parts:
        if type(part) is ToolCall:
            fresh = _fresh_id(part.id, used)
            calls.append(CallId(part.id, fresh))
            if fresh != part.id:
                part = structs.replace(part, id=fresh)
        parts.append(part)
    return reply.with_parts(parts)


def _fresh_id(wanted: str, used: set[str]) -> str:
    fresh = marks.bare_id(wanted)  # a history may move to another client protocol
    if not _LEGAL_ID.fullmatch(fresh):
        fresh = f"toolu_{zlib.crc32(wanted.encode()):08x}"
    while fresh in used:
        fresh = f"{fresh}_{len(used)}"
    used.add(fresh)
    return fresh


def _answered(calls: list[CallId], run: list[Message]) -> list[Message]:
    """`run` is all the messages between the calls' reply and the next."""
    if _is_in_order(calls, run):
        return run
    found, rest = _sorted_out(calls, run)
    results: list[Part] = [found.get(call.sent) or _missing(call) for call in calls]
    if results and rest and rest[0].role is USER:
        rest[0] = rest[0].with_parts(results + rest[0].parts)
    elif results:
        rest.insert(0, said_by(USER, *results))
    return _with_cache_mark_of(run, rest)


def _with_cache_mark_of(run: list[Message], mended: list[Message]) -> list[Message]:
    """The message that held it may be gone, if it held only results."""
    marks = [message.cache_mark for message in run if message.cache_mark]
    asked = [at for at, message in enumerate(mended) if message.role is USER]
    if marks and asked and not any(message.cache_mark for message in mended):
        mended[asked[-1]] = mended[asked[-1]].with_cache_mark(marks[-1])
    return mended


def _is_in_order(calls: list[CallId], run: list[Message]) -> bool:
    """Whether just the calls' results open it, under the ids that will be sent."""
    answered = []
    is_at_start = bool(run) and run[0].role is USER
    for message in run:
        for part in message.parts:
            if type(part) is not ToolResult:
                is_at_start = False
            elif is_at_start:
                answered.append(CallId(part.call_id, part.call_id))
            else:
                return False
    return calls == answered or sorted(calls) == sorted(answered)


def _sorted_out(
    calls: list[CallId], run: list[Message]
) -> tuple[dict[str, ToolResult], list[Message]]:
    """The calls' results by the id to send, and the messages without them."""
    unanswered: dict[str, deque[str]] = defaultdict(deque)
    for call in calls:
        unanswered[call.written].append(call.sent)
    found: dict[str, ToolResult] = {}
    rest: list[Message] = []
    for message in run:
        others: list[Part] = []
        for part in message.parts:
            if not isinstance(part, ToolResult):
                others.append(part)
            elif unanswered[part.call_id]:
                sent = unanswered[part.call_id].popleft()
                found[sent] = structs.replace(part, call_id=sent)
            else:
                others += _orphan(part)
        if message.role is SYSTEM:
            rest.append(message)
        elif others:
            rest.append(message.with_parts(others))
    return found, rest


def _missing(call: CallId) -> ToolResult:
    return ToolResult([Text(NO_RESULT)], edited=True, call_id=call.sent, failed=True)


def _orphan(result: ToolResult) -> Iterator[Part]:
    yield Text("Result of an earlier tool call:")
    for part in without_blanks(result.parts):
        if isinstance(part, ToolChange) and part.announced:
            yield Text(f"Tool: {part.name}")
        else:
            yield part
