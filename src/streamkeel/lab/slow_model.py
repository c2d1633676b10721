"""A model whose work takes time, behind a link that does not last that long."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import msgspec

from streamkeel.core import notes
from streamkeel.core.call_draft import CALL_AGAIN
from streamkeel.core.failure import Json
from streamkeel.core.resume import GO_ON, SMALLER_STEPS
from streamkeel.lab import frames, gemini_frames, responses_frames
from streamkeel.lab.call_writer import continued_arguments
from streamkeel.lab.faults import paced
from streamkeel.lab.frames import Call, Think
from streamkeel.lab.model import rest_of, turns, words_of
from streamkeel.lab.upstream import Play, PlayStep, Received, Script

THOUGHTS = [f"Step {number} of my plan holds. " for number in range(1, 61)]
DONE = "Done."  # what it says once its call has run
_SHARE_OF_THINKING = {"medium": 1 / 3, "low": 1 / 10}  # by effort
_EFFORT = re.compile(rb'"(?:effort|reasoning_effort|thinkingLevel)": ?"(\w+)"')
_PIECES_OF_A_CALL = 60


@dataclass(frozen=True)
class Link:
    """Carries each response for `life` seconds, and is then reset or goes silent."""

    script: Script
    life: float
    ending: Literal["reset", "stall"] = "reset"

    def __call__(self, request: Received) -> Play:
        play = self.script(request)
        left = self.life
        for at, step in enumerate(play.steps):
            if isinstance(step, bytes):
                continue
            if step > left:
                return replace(play, steps=[*play.steps[:at], left], ending=self.ending)
            left -= step
        return play


@dataclass(frozen=True)
class _Work:
    """What is left to write for one request, and the seconds that each part takes."""

    thoughts: Sequence[str] = ()
    thinking_seconds: float = 0
    text: str = ""
    text_seconds: float = 0
    calls: Sequence[Call] = ()
    call_seconds: float = 0


@dataclass(frozen=True)
class SlowModel:
    """It thinks, writes its text and makes its call, each at a steady pace.

    Like a real model, it knows of earlier attempts only what the request tells it.
    """

    thinking_seconds: float = 0  # at a high effort
    text: str = ""
    text_seconds: float = 0
    call: Call | None = None
    call_seconds: float = 0
    reads_notes: bool = True
    heeds_effort: bool = True
    repeats_overlap: bool = True
    on_a_cut_call: Literal["continues", "restarts", "sends the tail"] = "continues"
    smaller_call: Call | None = None  # what it makes if advised to take smaller steps

    def __call__(self, request: Received) -> Play:
        work = self._work(request)
        match request.dialect:
            case "anthropic":
                return Play(list(_anthropic(work, request.body["model"])))
            case "openai":
                return Play(list(_openai(work)))
            case "responses":
                return Play(list(_responses(work)))
            case "gemini":
                in_pieces = b'"streamFunctionCallArguments"' in request.data
                return Play(list(_gemini(work, in_pieces=in_pieces)))

    def _work(self, request: Received) -> _Work:
        if self.call and f'"{self.call.id}"'.encode() in request.data:
            return _Work(text=DONE)
        told = "\n\n".join(text for role, text in turns(request) if role == "user")
        thoughts = self._thoughts(told)
        thinking = self.thinking_seconds * len(thoughts) / len(THOUGHTS)
        if self.heeds_effort:
            thinking *= _SHARE_OF_THINKING.get(effort_of(request), 1)
        text = self._text(request, told)
        writing = self.text_seconds * len(text) / max(len(self.text), 1)
        work = _Work(thoughts, thinking, text, writing)
        if self.call is None:
            return work
        call = self._call(self.call, told)
        share = len(_spelled(call)) / len(_spelled(self.call))
        return replace(work, calls=[call], call_seconds=self.call_seconds * share)

    def _thoughts(self, told: str) -> list[str]:
        if not self.thinking_seconds:
            return []
        if not self.reads_notes:
            return THOUGHTS
        _, _, noted = told.partition(notes.INTRODUCTION)
        return [thought for thought in THOUGHTS if thought.strip() not in noted]

    def _text(self, request: Received, told: str) -> str:
        if CALL_AGAIN in told:
            return ""
        if self.repeats_overlap or GO_ON not in told:
            return rest_of(self.text, request)
        *_, last_word = told.split()
        _, _, rest = self.text.partition(last_word)  # so no word may stand twice
        return rest

    def _call(self, call: Call, told: str) -> Call:
        if self.smaller_call and SMALLER_STEPS in told:
            return self.smaller_call
        if CALL_AGAIN not in told or self.on_a_cut_call == "restarts":
            return call
        arguments = continued_arguments(told, call.arguments)
        if self.on_a_cut_call == "sends the tail":
            *_, last = arguments
            arguments[last] = arguments[last][-100:]
        return replace(call, arguments=arguments)


def effort_of(request: Received) -> str:
    """In any dialect. Empty if the request leaves it to the model."""
    named: list[bytes] = _EFFORT.findall(request.data)
    return named[-1].decode().lower() if named else ""


def _spelled(call: Call) -> str:
    return msgspec.json.encode(call.arguments).decode()


def _piece_length(call: Call) -> int:
    return len(_spelled(call)) // _PIECES_OF_A_CALL + 1


def _pieces(call: Call) -> list[str]:
    whole, length = _spelled(call), _piece_length(call)
    return [whole[start : start + length] for start in range(0, len(whole), length)]


def _over(seconds: float, written: Iterable[bytes]) -> list[PlayStep]:
    every = list(written)
    return paced(every, seconds / max(len(every), 1))


def _anthropic(work: _Work, model: str) -> Iterator[PlayStep]:
    thoughts = [Think(thought) for thought in work.thoughts]
    start, *thinking, _, _ = frames.frames("anthropic", thoughts)
    yield start.replace(b'"scripted"', msgspec.json.encode(model))
    yield from _over(work.thinking_seconds, thinking)
    index = 1 if thinking else 0
    if work.text:
        text = frames.anthropic_text(index, words_of(work.text))
        yield from _over(work.text_seconds, text)
        index += 1
    for call in work.calls:
        written = frames.anthropic_call(index, call, _pieces(call))
        yield from _over(work.call_seconds, written)
    reason = "tool_use" if work.calls else "end_turn"
    yield from frames.anthropic_ending(reason, {"output_tokens": 1})


def _openai(work: _Work) -> Iterator[PlayStep]:
    chunk = frames.openai_chunk
    thinking = (chunk({"reasoning_content": thought}) for thought in work.thoughts)
    yield from _over(work.thinking_seconds, thinking)
    text = (chunk({"content": word}) for word in words_of(work.text))
    yield from _over(work.text_seconds, text)
    for call in work.calls:
        function = {"name": call.name, "arguments": ""}
        head = {"index": 0, "id": call.id, "type": "function", "function": function}
        yield chunk({"tool_calls": [head]})
        deltas = ({"index": 0, "function": {"arguments": p}} for p in _pieces(call))
        written = (chunk({"tool_calls": [delta]}) for delta in deltas)
        yield from _over(work.call_seconds, written)
    yield chunk({}, "tool_calls" if work.calls else "stop")
    yield frames.OPENAI_DONE


def _responses(work: _Work) -> Iterator[PlayStep]:
    items: list[tuple[float, list[Json]]] = []  # each one's seconds and events
    if work.thoughts:
        thinking = responses_frames.reasoning(work.thoughts, "c2lnbmF0dXJl")
        items.append((work.thinking_seconds, list(thinking)))
    if work.text:
        text = responses_frames.message(words_of(work.text))
        items.append((work.text_seconds, list(text)))
    for call in work.calls:
        written = responses_frames.function_call(call.name, _pieces(call), call.id)
        items.append((work.call_seconds, list(written)))
    usage = responses_frames.counts(frames.PROMPT_TOKENS, 1)
    reply = responses_frames.reply((events for _, events in items), usage)
    stream = iter(responses_frames.numbered(reply))
    yield next(stream)
    for seconds, events in items:
        yield from _over(seconds, islice(stream, len(events)))
    yield from stream


def _gemini(work: _Work, *, in_pieces: bool) -> Iterator[PlayStep]:
    *thinking, _ = frames.frames("gemini", [Think(text) for text in work.thoughts])
    yield from _over(work.thinking_seconds, thinking)
    *text, _ = frames.frames("gemini", words_of(work.text))
    yield from _over(work.text_seconds, text)
    for call in work.calls:
        *written, _ = frames.frames("gemini", [call])
        if in_pieces:
            written = gemini_frames.streamed_call(call, _piece_length(call) // 2 + 1)
        yield from _over(work.call_seconds, written)
    yield gemini_frames.finish_chunk()
