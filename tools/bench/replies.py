"""Check that a reply is whole, and work out when its parts arrived."""

import ast
import bisect
import itertools
import re
from collections.abc import Iterable, Iterator

from msgspec.json import decode

from .client import Reply
from .protocols import DONE
from .script import Script


class Broken(Exception):
    """A gateway did not do the work to be measured, so its figure means nothing."""


def check_stream(reply: Reply) -> None:
    _check_http(reply)
    script, body = reply.script, reply.body()
    events = [event for _, event in _events([(0, body)])]
    text = "".join(map(reply.protocol.text_of, events))
    if not events or not reply.protocol.ends_well(events, text):
        raise Broken(f"the stream does not end as a whole one does: {body[-300:]!r}")
    _check_text(script, text)
    deltas = [
        event["delta"] for event in events if event.get("type") == "content_block_delta"
    ]
    arguments = "".join(delta.get("partial_json", "") for delta in deltas)
    if (decode(arguments) if arguments else None) != script.tool_input():
        raise Broken("the tool call differs from the one sent")


def check_message(reply: Reply) -> None:
    _check_http(reply)
    _check_text(
        reply.script,
        "".join(block.get("text", "") for block in decode(reply.body())["content"]),
    )


def check_count(reply: Reply) -> None:
    _check_http(reply)
    if decode(reply.body()).get("input_tokens") != reply.script.counted_tokens():
        raise Broken(f"not the upstream's count: {reply.body()!r}")


def check_transcript(script: Script, printed: str) -> None:
    """`streamkeel replay` prints a line for each event, with the text in quotes."""
    if not re.search(r" message_stop$", printed, re.MULTILINE):
        raise Broken(f"no message_stop in the transcript: {printed[-300:]!r}")
    quoted = re.findall(r'content_block_delta +\d+ text (".*")$', printed, re.MULTILINE)
    _check_text(script, "".join(map(ast.literal_eval, quoted)))


def arrivals(reply: Reply) -> list[float]:
    """When each upstream event had fully arrived. Gateways may merge or split them."""
    texts = [(at, reply.protocol.text_of(event)) for at, event in _events(reply.reads)]
    received = list(itertools.accumulate(len(text) for _, text in texts))
    sent = itertools.accumulate(map(len, reply.script.pieces()))
    return [texts[bisect.bisect_left(received, chars)][0] for chars in sent]


def longest_silence(reply: Reply) -> float:
    return max(
        later - earlier for (earlier, _), (later, _) in itertools.pairwise(reply.reads)
    )


def _check_http(reply: Reply) -> None:
    if not reply.status:
        raise Broken("no response")
    if reply.status != 200:
        raise Broken(f"HTTP {reply.status}: {reply.body()[:300]!r}")
    if not reply.complete:
        raise Broken("the connection ended before the body did")


def _check_text(script: Script, text: str) -> None:
    sent = "".join(script.pieces())
    if text != sent:
        pairs = enumerate(itertools.zip_longest(text, sent))
        at = next(at for at, (got, wanted) in pairs if got != wanted)
        wanted, got = sent[at : at + 60], text[at : at + 60]
        raise Broken(f"at character {at}, {wanted!r} arrived as {got!r}")


def _events(reads: Iterable[tuple[float, bytes]]) -> Iterator[tuple[float, dict]]:
    unfinished = b""
    for at, data in reads:
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: [DONE]"):
                yield at, DONE
            elif line.startswith(b"data:"):
                yield at, decode(line[5:])
