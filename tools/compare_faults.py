"""What each upstream fault does to `claude -p`: alone, through a peer and through us.

    python -m tools.compare_faults [--only WORDS] [--client VERSION]

It prints a Markdown table. Every program has its default retry settings, so a full run
takes some minutes.
"""

import argparse
import json
import math
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import trio

from rig.children import Unavailable
from rig.claude import VERSIONS, Claude
from rig.processes import serve, upstream
from rig.provider import cut, error, under_its_own_name
from streamkeel.lab.client import Seen
from streamkeel.lab.faults import Fault
from streamkeel.lab.frames import Call, Think, data_frame, frames
from streamkeel.lab.model import rest_of, turns, words_of
from streamkeel.lab.rig import settings_for
from streamkeel.lab.upstream import Play, json_play
from tools.bench import gateways, install
from tools.bench.routes import GEMINI
from tools.markdown import markdown_table

WORDS = [f"word{number:03}" for number in range(200)]
ANSWER = " ".join(WORDS)
REWORDED = "In other words: " + ANSWER
CLIENT_NUDGE = "resume"  # in what Claude Code writes when it wants a model to go on
GIVE_UP_SECONDS = 420
START_GAP = 1.5  # seconds between runs, so that one's start-up does not slow another's


class Case(NamedTuple):
    name: str
    fault: Fault | None = Fault.RESET  # None is a 503
    times: float = 1  # how many requests meet it
    after_words: int | None = 50  # of text in one response; None is before the text
    in_call: bool = False
    rewords: bool = False  # the model will not repeat its last words when asked


CASES = [
    Case("No fault", times=0),
    Case("Reset in thinking, once", after_words=None),
    Case("Reset in text, once"),
    Case("The same, and the model rewords", rewords=True),
    Case("Reset in a tool call, once", in_call=True),
    Case("Early end of body in text, once", Fault.EOF),
    Case("Error frame in text, once", Fault.ERROR),
    Case("Garbage in text, once", Fault.GARBAGE),
    Case("Silence in text, once", Fault.STALL),
    Case("Every response reset after 30 of 200 words", times=math.inf, after_words=30),
    Case("Every response reset in thinking", times=math.inf, after_words=None),
    Case("Reset in thinking, eight times", times=8, after_words=None),
    Case("503 twice", None, times=2),
    Case("503 six times", None, times=6),
    Case("503 for good", None, times=math.inf),
]
# The client alone can speak only to an Anthropic upstream.
PATHS = [
    ("Client alone", "anthropic"),
    ("claude-code-router", "anthropic"),
    ("claude-code-router", "gemini"),
    ("streamkeel", "anthropic"),
    ("streamkeel", "gemini"),
]


class Model:
    """It thinks, then answers. It goes on from a cut if we or the client ask it to."""

    def __init__(self, case):
        self.case = case
        self.faults_left = case.times

    def __call__(self, request):
        case, dialect = self.case, request.dialect
        faulty = self.faults_left > 0
        self.faults_left -= 1
        if faulty and case.fault is None:
            return error(dialect, 503, "The service is unavailable.")
        items, cut_in = self._reply(request)
        whole = under_its_own_name(request, frames(dialect, items))
        if dialect == "gemini":
            whole = _as_gemini_2_5(whole)
        streaming = (
            request.body.get("stream") or ":streamGenerateContent" in request.path
        )
        if faulty and cut_in:
            # A link that cuts a stream would cut the same wait for a whole reply.
            if not streaming:
                return Play(status=None, ending="reset")
            return cut(dialect, whole, cut_in, case.fault)
        if streaming:
            return Play(whole)
        return json_play(200, _whole_reply(dialect, items, whole))

    def _reply(self, request):
        """The items, and the words in the one that a fault would hit."""
        case, thinking = self.case, [Think("First "), Think("ponder.")]
        has_result = re.search(rb'"tool_result"|"functionResponse"', request.data)
        if case.in_call and not has_result:
            call = Call("Bash", {"command": "echo ran >> runs.txt"})
            return [*thinking, call], "runs.txt"
        written = "".join(text for role, text in turns(request) if role == "assistant")
        asked = [text for role, text in turns(request) if role == "user"][-1]
        text = rest_of(ANSWER, request)
        if text == ANSWER and written and CLIENT_NUDGE in asked.lower():
            text = ANSWER.removeprefix(written)
        elif case.rewords and self.faults_left < 0:
            text = REWORDED
        words = words_of(text)
        if case.after_words is None:
            return [*thinking, *words], "ponder"
        return [*thinking, *words], next(iter(words[case.after_words :]), None)


def _as_gemini_2_5(whole):
    """claude-code-router needs its name, and a signature right after its thoughts."""
    chunks = [json.loads(frame.removeprefix(b"data: ")) for frame in whole]
    parts = [chunk["candidates"][0]["content"]["parts"][0] for chunk in chunks]
    if signature := parts[-1].pop("thoughtSignature", None):
        first_spoken = next(part for part in parts if not part.get("thought"))
        first_spoken["thoughtSignature"] = signature
    named = [{**chunk, "modelVersion": GEMINI} for chunk in chunks]
    return [data_frame(chunk, b"\r\n\r\n") for chunk in named]


def _whole_reply(dialect, items, whole):
    if dialect == "anthropic":
        headers = {"content-type": "text/event-stream"}
        return Seen(headers=headers, chunks=[(0, b"".join(whole))]).message
    calls = [
        {"functionCall": {"name": c.name, "args": c.arguments}}
        for c in items
        if isinstance(c, Call)
    ]
    parts = calls or [
        {"text": "".join(item for item in items if isinstance(item, str))}
    ]
    return {
        "candidates": [
            {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
        ]
    }


def verdict(case, outcome, runs):
    if case.in_call and not runs.exists():
        return "call lost"
    if case.in_call and runs.read_text() != "ran\n":
        return "call repeated"
    if (outcome.answer or "").endswith(ANSWER):
        return "whole"
    shown = "".join(block["text"] for block in outcome.blocks("text"))
    if all(word in shown for word in WORDS):
        return "in pieces"  # all in the transcript, but `-p` prints only the last
    return "part" if WORDS[0] in shown else "none"


def start_gateway(stack, name, dialect, url, scratch):
    """The URL for the client, and the options that it needs."""
    if name == "streamkeel":
        settings = settings_for(
            url, dialect, model=GEMINI if dialect == "gemini" else ""
        )
        return stack.enter_context(serve(scratch / "gateway", settings)).url, ()
    if name == "claude-code-router":
        options = ()
        if dialect == "anthropic":
            options = ("--model", gateways.ROUTER_MODELS[dialect])
        return stack.enter_context(gateways.claude_code_router(url)).url, options
    return url, ()


async def measure(case, name, dialect, version):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        claude = Claude(version, scratch)
        scripted = stack.enter_context(upstream(Model(case)))
        url, options = await trio.to_thread.run_sync(
            start_gateway, stack, name, dialect, scripted.url, scratch
        )
        began = time.monotonic()
        try:
            outcome = await claude.ask(url, "Count.", *options, seconds=GIVE_UP_SECONDS)
        except trio.TooSlowError:
            return f"still running, {len(scripted.requests)} req, {GIVE_UP_SECONDS} s"
        seconds = time.monotonic() - began
        got = verdict(case, outcome, claude.folder / "runs.txt")
        print(
            f"{case.name} / {name} / {dialect}: {(outcome.answer or '')[:160]!r}",
            file=sys.stderr,
        )
        ending = f"{got}, exit {outcome.status}"
        if outcome.status == 0 and got != "whole":
            ending = f"**{ending}**"  # a failure passed off as success
        return f"{ending}, {len(scripted.requests)} req, {math.ceil(seconds)} s"


async def table(cases, version):
    cells = {}

    async def fill(case, path):
        cells[case, path] = await measure(case, *path, version)

    async with trio.open_nursery() as nursery:
        slow_first = sorted(
            cases, key=lambda case: (case.fault is not Fault.STALL, -case.times)
        )
        for case in slow_first:
            for path in PATHS:
                nursery.start_soon(fill, case, path)
                await trio.sleep(START_GAP)
    head = ["Fault", *(f"{name} ({dialect.title()})" for name, dialect in PATHS)]
    rows = ([case.name, *(cells[case, path] for path in PATHS)] for case in cases)
    return markdown_table(head, rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--only",
        default="",
        metavar="WORDS",
        help="only the faults whose name holds these",
    )
    parser.add_argument("--client", choices=VERSIONS, default=VERSIONS[-1])
    arguments = parser.parse_args()
    cases = [case for case in CASES if arguments.only.lower() in case.name.lower()]
    if not cases:
        names = "; ".join(case.name for case in CASES)
        parser.error(f"no fault's name holds {arguments.only!r}: {names}")
    try:
        install.claude_code_router()
        Claude.installed(arguments.client)
    except (Unavailable, FileNotFoundError) as missing:
        sys.exit(str(missing))
    print(trio.run(table, cases, arguments.client))


if __name__ == "__main__":
    main()
