"""A Gemini reply as server-sent events, or as a JSON array that grows."""

from abc import abstractmethod

import msgspec

from streamkeel.core.events import Finished, Stop, Usage, Whole, WholeCall
from streamkeel.core.failure import Failure, HttpError, Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.gemini.error_body import FINAL, cut_error
from streamkeel.protocols.gemini.part_writer import PartWriter, with_parts

_DATA, _END = b"data: ", b"\r\n\r\n"
# Some clients end a line at each of these. The first two stand only between values.
_LINE_ENDS = {
    b"\n": b" ",
    b"\r": b" ",
    **{end.encode(): b"\\u%04x" % ord(end) for end in "\x85\u2028\u2029"},
}
_STOPPED_SHORT = {
    Stop.LIMIT: "the model reached its output limit",
    Stop.CONTEXT_FULL: "the model's context is full",
    Stop.REFUSAL: "the model refused, or the upstream's content filter stopped it",
}


class PartStream(PartWriter):
    """Makes a response of each part at once.

    The keepalive is white space, since one comment makes Gemini CLI lose all the rest.
    """

    keepalive = b"\r\n\r\n"

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        super().__init__(prompt, request_id)
        self._ready: list[bytes] = []
        self._owes_bytes = False  # for a step that makes no part, but must be heard

    @abstractmethod
    def _send(self, response: Json, *, last: bool = False) -> None: ...

    def take(self) -> bytes:
        data = b"".join(self._ready)
        if self._owes_bytes and not data:
            data = self.keepalive
        self._ready.clear()
        self._owes_bytes = False
        return data

    def start(self, extras: Json, usage: Usage) -> None:
        super().start(extras, usage)
        self._owes_bytes = True

    def text(self, text: str) -> None:
        super().text(text)
        self._owes_bytes |= not text

    def thinking(self, text: str) -> None:
        super().thinking(text)
        self._owes_bytes |= not text

    def fail(self, failure: Failure, usage: Usage) -> None:
        self._send(cut_error(failure.as_http()), last=True)

    def _add(self, part: Json) -> None:
        self._send(with_parts([part], {"index": 0}) | self._heading)

    def _end(self, last_part: Json, candidate: Json | None, response: Json) -> None:
        if candidate is not None:
            response = with_parts([last_part], candidate) | response
        self._send(response, last=True)


class SseWriter(PartStream):
    """For `alt=sse`."""

    def fail(self, failure: Failure, usage: Usage) -> None:
        self._end_in_error(failure.as_http(), failure.headline)

    def _end_in_error(self, error: HttpError, headline: str) -> None:
        """JavaScript SDKs skip an error frame, but fail on one that is no JSON."""
        self._send(cut_error(error))
        words = " ".join(f"{headline}; this reply is incomplete".split())
        self._ready += (_DATA, words.encode(), _END)

    def _send(self, response: Json, *, last: bool = False) -> None:
        line = msgspec.json.encode(response)
        for end, spelling in _LINE_ENDS.items():
            line = line.replace(end, spelling)
        self._ready += (_DATA, line, _END)


class UnattendedWriter(SseWriter):
    """For Gemini CLI in a script, where it exits 0 on any finish reason.

    So an answer that the upstream stopped short ends as a cut one does.
    """

    _called = False

    def whole(self, block: Whole) -> None:
        super().whole(block)
        self._called |= isinstance(block, WholeCall)

    def finish(self, finished: Finished, usage: Usage) -> None:
        if self._called or finished.stop not in _STOPPED_SHORT:
            super().finish(finished, usage)
            return
        headline = f"streamkeel: {_STOPPED_SHORT[finished.stop]}"
        self.text(f"\n\n[{headline}; this reply is incomplete]")
        self._end_in_error(HttpError(FINAL, headline), headline)


class ArrayWriter(PartStream):
    """For a stream without `alt=sse`."""

    _before = b"["

    def _send(self, response: Json, *, last: bool = False) -> None:
        self._ready += (self._before, msgspec.json.encode(response))
        self._before = b",\r\n"
        if last:
            self._ready.append(b"]")


def split_ending(ending: bytes) -> list[bytes]:
    """Gemini CLI reports an error in its own words only if one read holds it alone."""
    start = ending.rfind(_END + _DATA + b'{"error":')
    end = ending.rfind(_END + _DATA + b"streamkeel: ")
    if not 0 <= start < end:
        return [ending]
    start += len(_END + _DATA)
    return [ending[:start], ending[start:end], ending[end:]]
