"""A response as one document. A stream ends with that too, so both gather it."""

import msgspec

from streamkeel.core import marks
from streamkeel.core.events import (
    Channel,
    Finished,
    Searched,
    Usage,
    Whole,
    WholeCall,
)
from streamkeel.core.failure import Failure, Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.responses import endings, output_items

# A response repeats these of its request. Clients require the first three.
_ECHOED: Json = {
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "top_p": None,
}
_UNCHANGING = ("id", "object", "model", "created_at", "background")


class ResponseCollector:
    """A `Writer` that makes an item of each block, and gives nothing until the end."""

    keepalive = b""

    def __init__(self, request_id: str, prompt: Prompt) -> None:
        self._request_id = request_id
        self._prompt = prompt
        self._response: Json = {}
        self._output: list[Json] = []  # the finished items
        self._ids: set[str] = set()
        self._opening: Json = {}  # the open item, as it began
        self._theirs: Json = {}  # and as the upstream finished it
        self._texts: list[str] = []
        self._annotations: list[Json] = []
        self._answered = False
        self._tools = {tool.name: tool for tool in prompt.tools}
        self._ready: list[bytes] = []

    def take(self) -> bytes:
        data = b"".join(self._ready)
        self._ready.clear()
        return data

    def start(self, extras: Json, usage: Usage) -> None:
        self._response = {
            "id": f"resp_{self._request_id}",
            "created_at": self._prompt.received,
            "store": False,
            **self._echoes(),
            **extras,
            "background": False,  # whatever the upstream was asked for
            "object": "response",
            "model": self._prompt.model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
        }

    def open(self, channel: Channel, extras: Json) -> None:
        self._opening = self._with_id(output_items.empty_item(channel, extras))
        self._theirs, self._texts, self._annotations = {}, [], []

    def text(self, text: str) -> None:
        self._texts.append(text)

    def thinking(self, text: str) -> None:
        self._texts.append(text)

    def detail(self, extras: Json) -> None:
        match extras:
            case {"type": "response.output_item.done", "item": dict(item)}:
                self._theirs = item
            case {"annotation": dict(annotation)}:
                self._annotations.append(annotation)

    def close(self, signature: str | None) -> None:
        opening, theirs, text = self._opening, self._theirs, "".join(self._texts)
        if signature is None:
            part = output_items.text_part(text, self._annotations)
            item = output_items.whole_message(opening, theirs, part)
            self._answered |= bool(marks.without_notice(text))
        else:
            item = output_items.whole_reasoning(opening, theirs, text, signature)
        self._add(item)

    def whole(self, block: Whole) -> None:
        self._add(self._item_of(block))

    def aside(self, extras: Json) -> None:
        """A document has no place for it."""

    def finish(self, finished: Finished, usage: Usage) -> None:
        ending = endings.of_finish(finished, self._prompt.client)
        self._end(self._final({**finished.extras, **ending}, usage))

    def fail(self, failure: Failure, usage: Usage) -> None:
        client = self._prompt.client
        ending = endings.of_failure(failure, client, answered=self._answered)
        self._end(self._final(ending, usage))

    def _add(self, item: Json) -> None:
        self._output.append(item)

    def _end(self, response: Json) -> None:
        self._ready.append(msgspec.json.encode(response))

    def _echoes(self) -> Json:
        given = self._prompt.extras
        stated = {name: given[name] for name in _ECHOED if given.get(name) is not None}
        return {**_ECHOED, **stated}

    def _item_of(self, block: Whole) -> Json:
        if isinstance(block, WholeCall):
            item = output_items.call_item(block, self._tools.get(block.name))
        elif isinstance(block, Searched):
            return self._with_id(output_items.search_item(block))
        else:
            item = block.extras["item"]
            item = {**item, "type": str(item.get("type"))}
        reasoning_id = block.extras.get("reasoning_id")
        if reasoning_id and reasoning_id not in self._ids:  # a resume left it out
            item["id"] = None  # or the upstream would ask for that reasoning
        return self._with_id(item)

    def _with_id(self, item: Json) -> Json:
        """The upstream's own will do, unless an earlier attempt has used it."""
        item_id = item.get("id")
        if not isinstance(item_id, str) or item_id in self._ids:
            index = len(self._output)
            item_id = output_items.our_id(item["type"], self._request_id, index)
        self._ids.add(item_id)
        return {**item, "id": item_id}

    def _final(self, ending: Json, usage: Usage) -> Json:
        """It keeps the id that it began under, unless it is stored under another."""
        began = self._response
        same = {name: began[name] for name in _UNCHANGING}
        if ending.get("store") is True and ending.get("id"):
            same["id"] = ending["id"]  # `previous_response_id` must find all of it
        gathered = {"output": self._output, "usage": endings.counts(usage)}
        return {**began, **ending, **same, **gathered}
