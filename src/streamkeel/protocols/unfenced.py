"""A JSON answer without the code fence that models put around it, even unasked."""

import re

from streamkeel.core.dialect import Decoder
from streamkeel.core.events import CutCall, Event, Place, Usage
from streamkeel.core.failure import Failure

# Each holds a line break beside a backtick, so no JSON text could hold one.
_OPENING = re.compile(r"\s*```(?:json)?[ \t\r]*\n", re.I)
_OTHER_OPENING = re.compile(r"\s*```\w")
_CLOSING = re.compile(r"\r?\n\s*```\s*")
_MAY_OPEN = re.compile(r"\s*(?:`{0,2}|```(?:j|js|jso|json)?[ \t\r]*)", re.I)
_MAY_CLOSE = re.compile(r"\r?\n\s*(?:`{0,2}|```\s*)\Z")
_LONGEST_FENCE = 32  # with its white space


class Unfenced:
    """A `Decoder` that holds back what may be a fence, at either end of another's text.

    An attempt that goes on after a cut has only the closing one.
    """

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._held = ""
        self._has_begun = False
        self._quotes_code = False  # as words before a call may, so its fences stay

    def feed(self, data: bytes) -> list[Event]:
        return self._sifted(self._decoder.feed(data))

    def close(self, *, clean: bool) -> list[Event]:
        return self._sifted(self._decoder.close(clean=clean))

    def usage(self) -> Usage:
        return self._decoder.usage()

    def cut_call(self) -> CutCall | None:
        return self._decoder.cut_call()

    def _sifted(self, events: list[Event]) -> list[Event]:
        sifted: list[Event] = []
        for event in events:
            if isinstance(event, Place | Failure) or event == "":
                sifted.append(event)
            elif isinstance(event, str):
                sifted += filter(None, [self._admit(event)])
            else:
                sifted += filter(None, [self._release()])
                sifted.append(event)
        return sifted

    def _admit(self, piece: str) -> str:
        text = self._held + piece
        if not self._has_begun:
            if len(text) <= _LONGEST_FENCE and _MAY_OPEN.fullmatch(text):
                self._held = text
                return ""
            self._has_begun = True
            if opening := _OPENING.match(text):
                text = text[opening.end() :]
            else:
                self._quotes_code = bool(_OTHER_OPENING.match(text))
        closing = _MAY_CLOSE.search(text, max(len(text) - _LONGEST_FENCE, 0))
        end = closing.start() if closing else len(text)
        text, self._held = text[:end], text[end:]
        self._quotes_code |= "\n```" in text
        return text

    def _release(self) -> str:
        held, self._held = self._held, ""
        if _CLOSING.fullmatch(held) and not self._quotes_code:
            return ""
        return held
