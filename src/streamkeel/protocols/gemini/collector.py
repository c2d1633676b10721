"""A Gemini reply as one document, for `generateContent`."""

import msgspec

from streamkeel.core.events import Usage
from streamkeel.core.failure import Failure, Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.gemini.part_writer import PartWriter, with_parts

_TEXT_FIELDS = {"text", "thought"}


class PartCollector(PartWriter):
    """Gathers the parts, and gives nothing until the reply is whole."""

    keepalive = b""

    def __init__(self, prompt: Prompt, request_id: str) -> None:
        super().__init__(prompt, request_id)
        self._runs: list[list[Json]] = []  # each becomes one part
        self._document = b""

    def take(self) -> bytes:
        document, self._document = self._document, b""
        return document

    def fail(self, failure: Failure, usage: Usage) -> None:
        """The client gets an HTTP error instead."""

    def _add(self, part: Json) -> None:
        if self._runs and _continues(self._runs[-1][0], part):
            self._runs[-1].append(part)
        else:
            self._runs.append([part])

    def _end(self, last_part: Json, candidate: Json | None, response: Json) -> None:
        parts = [_joined(run) for run in self._runs]
        if not parts or "thoughtSignature" in last_part:
            parts.append(last_part)
        if candidate is not None:
            response = with_parts(parts, candidate) | response
        self._document = msgspec.json.encode(response)


def _continues(first: Json, part: Json) -> bool:
    if "text" not in first or "text" not in part or part.keys() - _TEXT_FIELDS:
        return False
    return first.get("thought") == part.get("thought")


def _joined(run: list[Json]) -> Json:
    if len(run) == 1:
        return run[0]
    return run[0] | {"text": "".join(part["text"] for part in run)}
