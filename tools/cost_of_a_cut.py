"""What one cut costs a user of `claude -p`: alone, with a gateway, with a relay.

    python -m tools.cost_of_a_cut [--seconds N] [--client VERSION]

It prints a Markdown table, after about three minutes. The exit status is 1 if a run did
not end with the right file and answer.
"""

import argparse
import itertools
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import trio

from rig.children import scratch_home
from rig.claude import VERSIONS, Claude
from rig.processes import serve, upstream
from rig.relay import real_pair
from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.core.resume import GO_ON
from streamkeel.lab.faulty_link import Mishap
from streamkeel.lab.frames import Call
from streamkeel.lab.model import turns
from streamkeel.lab.rig import settings_for
from streamkeel.lab.slow_model import DONE, THOUGHTS, Link, SlowModel
from streamkeel.lab.upstream import Play
from tools.markdown import markdown_table

TOKENS_A_SECOND = 50
BYTES_A_TOKEN = 4
FIRST_TOKEN_SECONDS = 2
BATCH_SECONDS = 0.25
PHASES = ("thinking", "text", "a tool call")
START_GAP = 2  # seconds between runs, so that one's start-up does not slow another's
ALONE, GATEWAY, RELAY = "Client alone", "One gateway", "Relay pair"
UNHEEDED = "One gateway, if the model does not go on as asked"
PATHS = (ALONE, GATEWAY, UNHEEDED, RELAY)


class WrongResult(Exception):
    """The cost of a run that went wrong would mean nothing."""


class Cost(NamedTuple):
    """From the first request, until the call's result comes back."""

    seconds: float
    requests: int
    input_tokens: float
    output_tokens: float


def slow_model(seconds, file, *, heeds=True):
    """It spends `seconds` on each phase, and its call writes `file`."""
    words = int(seconds * TOKENS_A_SECOND * BYTES_A_TOKEN) // len("word0000 ")
    text = " ".join(f"word{number:04}" for number in range(words))
    content = "".join(f"line{number:04}\n" for number in range(words))
    call = Call("Write", {"file_path": str(file), "content": content})
    model = SlowModel(seconds, text, seconds, call, seconds, heeds_effort=False)
    if heeds:
        return model
    return replace(
        model, reads_notes=False, repeats_overlap=False, on_a_cut_call="restarts"
    )


class Provider:
    """It bills each request, and what the model writes until its response is cut."""

    def __init__(self, model, cut_after=None):
        self.model, self.cut_after = model, cut_after
        self.cost = None
        self._billed = []  # each request, and the seconds of writing in its response

    def __call__(self, request):
        if b'"tool_result"' in request.data:
            self.cost = self._cost(until=request.time)
            return SlowModel(text=DONE)(request)
        script = in_batches(self._rest_of_model(request))
        if self.cut_after is not None and not self._billed:
            script = Link(script, self.cut_after)
        play = script(request)
        self._billed.append((request, _writing_seconds(play)))
        return replace(play, head_delay=FIRST_TOKEN_SECONDS)

    def _rest_of_model(self, request):
        """What the client kept of a cut reply is not done again, in fairness to it."""
        model = self.model
        spoken = turns(request)
        told = "".join(text for role, text in spoken if role == "user")
        if _has_thinking(request):
            model = replace(model, thinking_seconds=0)
        if GO_ON in told or CALL_AGAIN in told:
            return model
        if any(role == "assistant" and model.text in text for role, text in spoken):
            model = replace(model, text="")
        return model

    def _cost(self, until):
        requests, planned = zip(*self._billed, strict=True)
        # A response that its reader gave up ends, at the latest, with the next request.
        times = [*(request.time for request in requests), until]
        lasted = (b - a - FIRST_TOKEN_SECONDS for a, b in itertools.pairwise(times))
        writing = map(min, planned, lasted)
        return Cost(
            until - requests[0].time,
            len(requests),
            sum(len(request.data) for request in requests) / BYTES_A_TOKEN,
            sum(writing) * TOKENS_A_SECOND,
        )


def in_batches(model):
    """Each pause runs a little over, so a thousand short ones would add seconds."""

    def script(request):
        steps, owed = [], 0
        for step in model(request).steps:
            if isinstance(step, bytes):
                steps.append(step)
                continue
            owed += step
            if owed >= BATCH_SECONDS:
                steps.append(owed)
                owed = 0
        return Play([*steps[:-1], owed, steps[-1]])

    return script


def _writing_seconds(play: Play):
    return sum(step for step in play.steps if not isinstance(step, bytes))


def _has_thinking(request):
    return any(
        THOUGHTS[-1].strip() in block.get("thinking", "")
        for message in request.body["messages"]
        if isinstance(message["content"], list)
        for block in message["content"]
    )


def start_path(stack, path, url, scratch, cut_after):
    """The URL for the client, and the relay's link if there is one."""
    if path == ALONE:
        return url, None
    settings = settings_for(url, "anthropic")
    if path != RELAY:
        return stack.enter_context(serve(scratch / "gateway", settings)).url, None
    first = Mishap()
    if cut_after is not None:
        first = Mishap(seconds=FIRST_TOKEN_SECONDS + cut_after)
    mishaps = itertools.chain([first], itertools.repeat(Mishap())).__next__
    pair = stack.enter_context(real_pair(scratch, settings, mishaps))
    return pair.near.url, pair.link


async def measure(path, phase, seconds, version):
    """With no `phase`, nothing is cut."""
    cut_after = None
    if phase:
        cut_after = (PHASES.index(phase) + 0.5) * seconds
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_home())
        claude = Claude(version, scratch)
        file = claude.folder / "notes.txt"
        model = slow_model(seconds, file, heeds=path != UNHEEDED)
        # A relay's far end stands beyond the bad link, so its provider is not cut.
        provider = Provider(model, None if path == RELAY else cut_after)
        scripted = stack.enter_context(upstream(provider))
        url, link = await trio.to_thread.run_sync(
            start_path, stack, path, scripted.url, scratch, cut_after
        )
        outcome = await claude.ask(url, "Take notes.", seconds=120 + 12 * seconds)
        shown = "".join(block["text"] for block in outcome.blocks("text"))
        content = model.call.arguments["content"]
        failed = {
            f"it ended with {outcome}": outcome.status or outcome.answer != DONE,
            "the text was not shown whole": model.text not in shown,
            "the file is wrong": not file.exists() or file.read_text() != content,
            "the link was not cut once": link and len(link.deaths) != bool(phase),
        }
    if problems := [problem for problem, found in failed.items() if found]:
        raise WrongResult(f"{path}, {phase or 'no cut'}: {'; '.join(problems)}")
    print(f"{path}, {phase or 'no cut'}: {provider.cost}", file=sys.stderr)
    return provider.cost


def cell(cut, uncut):
    lost = Cost(*(more - usual for more, usual in zip(cut, uncut, strict=True)))
    read, written = round(lost.input_tokens, -2), round(lost.output_tokens, -1)
    return f"{lost.seconds:z.1f} s, {read:z,.0f} in, {written:z,.0f} out"


async def table(seconds, version):
    costs = {}

    async def fill(path, phase):
        costs[path, phase] = await measure(path, phase, seconds, version)

    async with trio.open_nursery() as nursery:
        for phase, path in itertools.product((*PHASES, None), PATHS):
            nursery.start_soon(fill, path, phase)
            await trio.sleep(START_GAP)
    rows = []
    for phase in PHASES:
        cells = (cell(costs[path, phase], costs[path, None]) for path in PATHS)
        rows.append([phase.capitalize(), *cells])
    nothing = Cost(0, 0, 0, 0)
    uncut = (cell(costs[path, None], nothing) for path in PATHS)
    rows.append(["The whole reply, uncut", *uncut])
    return markdown_table(["Cut in", *PATHS], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--seconds",
        type=int,
        choices=range(2, 121),
        default=20,
        metavar="2..120",
        help="that each phase of the reply takes",
    )
    parser.add_argument("--client", choices=VERSIONS, default=VERSIONS[-1])
    arguments = parser.parse_args()
    try:
        Claude.installed(arguments.client)
        print(trio.run(table, arguments.seconds, arguments.client))
    except* (FileNotFoundError, WrongResult) as errors:
        sys.exit("\n".join(map(str, errors.exceptions)))


if __name__ == "__main__":
    main()
