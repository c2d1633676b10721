"""A turn that Claude pauses between two searches, and goes on with when shown it."""

import msgspec

from streamkeel.core.events import Detail, Event, Opening, Signed, Thinking, Whole
from streamkeel.core.failure import Json
from streamkeel.protocols.anthropic.collector import gathered
from streamkeel.protocols.anthropic.pieces import whole_blocks


class Transcript:
    """The reply's blocks as Claude wrote them, those before earlier pauses too."""

    def __init__(self, checkpoint: str | None) -> None:
        self.blocks: list[Json] = msgspec.json.decode(checkpoint or "[]")
        self._open: Json = {}
        self._texts: list[str] = []

    def note(self, event: Event) -> None:
        if isinstance(event, str):
            self._texts.append(event)
        elif isinstance(event, Thinking):
            self._texts.append(event.text)
        elif isinstance(event, Opening):
            self._close()
            self._open = dict(event.extras)
        elif isinstance(event, Signed):
            self._open["signature"] = event.signature
        elif isinstance(event, Detail) and event.cites:
            earlier = self._open.get("citations") or []
            citation = event.extras["delta"].get("citation")
            self._open["citations"] = [*earlier, citation]
        elif isinstance(event, Whole):
            self._close()
            self.blocks += [gathered(*block) for block in whole_blocks(event)]

    def checkpoint(self) -> str:
        self._close()
        return msgspec.json.encode(self.blocks).decode()

    def _close(self) -> None:
        block, text = self._open, "".join(self._texts)
        self._open, self._texts = {}, []
        if block.get("type") == "thinking":
            self.blocks.append({**block, "thinking": text})
        elif text.strip():
            self.blocks.append({**block, "type": "text", "text": text})
