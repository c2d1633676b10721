"""One request's script: what the model says, how it breaks, and what must arrive."""

import random
import re
from dataclasses import replace
from typing import Literal, Self

import msgspec

from streamkeel.core import marks
from streamkeel.lab.callers.base import Gist, Question
from streamkeel.lab.callers.known import CALLERS
from streamkeel.lab.client import Seen, request_bytes
from streamkeel.lab.faults import Fault
from streamkeel.lab.rig import MODELS

DIALECTS = tuple(MODELS)
# From the gateway to the provider, each with its share of the requests.
WAYS = {"tls": 1, "http2": 2, "relay": 1, "plain": 6}
MOST_ATTEMPTS = 20  # far more than recovery makes of any case
_IN_PROMPT = re.compile(rb"case:([0-9a-f]+)")
_MARK = re.compile(r"\[streamkeel: [^\]\n]+\]")
_NOTICE = re.compile(r"\[streamkeel: [^\]\n]+; this reply is incomplete\]\s*\Z")


def violations(protocol: str, seen: Seen) -> list[str]:
    """All but those of timing, which on a real clock has limits of its own."""
    if not seen.status:
        return ["the connection ended with no HTTP response"]
    untimed = replace(seen, head_time=0, chunks=[(0, seen.body)], end_time=0)
    return CALLERS[protocol].violations(untimed)


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    number: int
    words: int
    protocol: str = "anthropic"  # the client's
    dialect: str = "gemini"
    way: str = "plain"
    seed: int = 0
    gap: float = 0  # seconds before each event
    padding: int = 0  # characters added to each word
    stream: bool = True
    thinks: bool = False
    calls: bool = False
    faults: tuple[Fault, ...] = ()  # one for each attempt
    stall: float | None = None  # seconds until a stalled connection is reset
    # What the model does when it is asked to go on.
    manner: Literal["obeys", "restarts", "rewords"] = "obeys"
    then_status: int | None = None  # of every attempt after the faults

    @classmethod
    def drawn(cls, number: int, seed: int, *, hit: bool, **fields) -> Self:
        chance = random.Random(f"{seed} {number}")
        drawn = {
            "protocol": chance.choice(list(CALLERS)),
            "dialect": chance.choice(DIALECTS),
            "way": chance.choices(list(WAYS), list(WAYS.values()))[0],
            "thinks": chance.random() < 0.3,
            "calls": chance.random() < 0.3,
        }
        if hit:
            # Each stall may cost `timeouts.idle`, so only the first attempt has one.
            second = chance.choice([each for each in Fault if each is not Fault.STALL])
            drawn["faults"] = (chance.choice(list(Fault)),)
            if chance.random() < 0.3:
                drawn["faults"] += (second,)
            drawn["manner"] = chance.choice(["obeys", "restarts", "rewords"])
            if chance.random() < 0.1:
                drawn["then_status"] = chance.choice([429, 500, 529])
        return cls(number, seed=seed, **drawn | fields)

    @classmethod
    def find(cls, request: bytes) -> Self | None:
        found = _IN_PROMPT.search(request)
        if not found:
            return None
        return msgspec.json.decode(bytes.fromhex(found[1].decode()), type=cls)

    def request(self, path: str = "") -> bytes:
        question = Question(
            text=f"case:{msgspec.json.encode(self).hex()}",
            model=f"{self.way}-{self.dialect}",
            stream=self.stream,
            tools={"save": {"type": "object"}},
        )
        posted = CALLERS[self.protocol].ask(question)
        return request_bytes(posted.body, posted.headers, path=path or posted.path)

    def answer(self, attempt: int) -> str:
        """Each word names its stream and its place, so that any mix-up shows."""
        wording = attempt if self.manner == "rewords" else 0
        return " ".join(
            f"s{self.number}v{wording}w{n}é{'.' * self.padding}"
            for n in range(self.words)
        )

    @property
    def thought(self) -> str:
        return f"(thought {self.number})"

    @property
    def arguments(self) -> dict:
        return {"stream": self.number}

    @property
    def mendable(self) -> bool:
        """The one seam that a request may have can be spent on the first fault."""
        return self.then_status is None and (
            self.manner != "rewords" or len(self.faults) < 2
        )

    def judge(self, seen: Seen, *, must_be_whole: bool) -> tuple[str, list[str]]:
        """The outcome in a few words, and the problems."""
        if found := violations(self.protocol, seen):
            return "wrong", found
        gist = CALLERS[self.protocol].gist(seen)
        outcome = self._outcome(gist, seen.status)
        if not self._is_own(gist):
            return "wrong", ["it holds what this stream's model did not write"]
        if outcome == "cut" and gist.ending != "cut":
            return "wrong", ["part of the answer is missing, with no notice"]
        if must_be_whole and not outcome.startswith("whole"):
            return "wrong", [f"a reply that could be whole is not: {outcome}"]
        return outcome, []

    def _outcome(self, gist: Gist, status: int) -> str:
        if status != 200:
            return f"HTTP {status}"
        # A notice after the reply's one call takes nothing from it.
        if gist.ending == "cut" and not gist.calls:
            return "cut"
        if len(gist.calls) != self.calls:
            return "cut"
        *abandoned, text = _NOTICE.sub("", gist.text).split(marks.SEAM)
        if marks.DOUBT in text:
            return "marked as unverified"
        if text.strip() not in self._wordings():
            return "cut"
        return "whole after a seam" if abandoned else "whole"

    def _wordings(self) -> list[str]:
        if self.manner == "rewords":
            return [self.answer(attempt) for attempt in range(MOST_ATTEMPTS)]
        return [self.answer(0)]

    def _is_own(self, gist: Gist) -> bool:
        if _MARK.sub("", gist.thinking).replace(self.thought, "").strip():
            return False
        if any(call != ("save", self.arguments) for call in gist.calls):
            return False
        wordings = self._wordings()
        return all(
            any(stretch.strip() in wording for wording in wordings)
            for stretch in _MARK.split(gist.text)
        )
