"""A response as server-sent events."""

from msgspec.json import encode

from streamkeel.core.events import Channel, Usage, Whole
from streamkeel.core.failure import Json
from streamkeel.core.prompt import Prompt
from streamkeel.protocols.responses.collector import ResponseCollector
from streamkeel.protocols.responses.output_items import summary_part, text_part

# The field that a call's input is in, and the name of that field's events.
_INPUTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# What the upstream says in these is laid over the events that we make ourselves.
_OUR_OWN = ("response.output_item.done", "response.content_part.added")


class ResponseStream(ResponseCollector):
    """A `Writer` that also makes the events of each step at once."""

    # Codex takes comments for silence. This has no number, as it may stand anywhere.
    keepalive = b'event: keepalive\ndata: {"type":"keepalive"}\n\n'

    def __init__(self, request_id: str, prompt: Prompt) -> None:
        super().__init__(request_id, prompt)
        self._events = 0
        self._place: Json = {}  # of the part that is open, as its events give it

    def start(self, extras: Json, usage: Usage) -> None:
        super().start(extras, usage)
        self._event("response.created", {"response": self._response})
        self._event("response.in_progress", {"response": self._response})

    def open(self, channel: Channel, extras: Json) -> None:
        super().open(channel, extras)
        self._begin(self._opening)
        if channel is Channel.TEXT:
            self._begin_text()

    def text(self, text: str) -> None:
        super().text(text)
        self._within("response.output_text.delta", delta=text, logprobs=[])

    def thinking(self, text: str) -> None:
        if not self._texts:  # an item that only holds a signature has no part
            self._place["summary_index"] = 0
            self._within("response.reasoning_summary_part.added", part=summary_part(""))
        super().thinking(text)
        self._within("response.reasoning_summary_text.delta", delta=text)

    def detail(self, extras: Json) -> None:
        super().detail(extras)
        if extras.get("type") in _OUR_OWN:
            return
        place = self._place
        if "annotation" in extras:
            place = {**place, "annotation_index": len(self._annotations) - 1}
        self._pass_on({**extras, **place})

    def whole(self, block: Whole) -> None:
        item = self._item_of(block)
        if item["type"] in _INPUTS:
            self._spell_call(item)
        elif item["type"] == "message":
            self._spell_message(item)
        else:
            self._begin(item)
        self._add(item)

    def aside(self, extras: Json) -> None:
        if "output_index" in extras:  # of the item that is open, or that is being held
            extras = {**extras, "output_index": len(self._output)}
        self._pass_on(extras)

    def _begin(self, item: Json) -> None:
        index = {"output_index": len(self._output)}
        self._place = {"item_id": item["id"], **index}
        self._event("response.output_item.added", {**index, "item": item})

    def _spell_call(self, call: Json) -> None:
        field, events = _INPUTS[call["type"]]
        given = call.get(field, "")
        self._begin({**call, field: "", "status": "in_progress"})
        self._within(f"{events}.delta", delta=given)
        self._within(f"{events}.done", name=call.get("name"), **{field: given})

    def _spell_message(self, message: Json) -> None:
        [part] = message["content"]
        self._begin({**message, "content": [], "status": "in_progress"})
        self._begin_text()
        self._within("response.output_text.delta", delta=part["text"], logprobs=[])

    def _begin_text(self) -> None:
        self._place["content_index"] = 0
        self._within("response.content_part.added", part=text_part("", []))

    def _add(self, item: Json) -> None:
        if "content_index" in self._place:
            [part] = item["content"]
            self._within("response.output_text.done", text=part["text"], logprobs=[])
            self._within("response.content_part.done", part=part)
        elif "summary_index" in self._place:
            text = "".join(self._texts)
            self._within("response.reasoning_summary_text.done", text=text)
            self._within(
                "response.reasoning_summary_part.done", part=summary_part(text)
            )
        index = {"output_index": len(self._output)}
        self._event("response.output_item.done", {**index, "item": item})
        super()._add(item)

    def _end(self, response: Json) -> None:
        event = {"response": response}
        if response["error"]:  # OpenAI's SDKs raise only on one at the top
            event["error"] = response["error"]
        self._event(f"response.{response['status']}", event)

    def _pass_on(self, event: Json) -> None:
        name = event.get("type")
        if isinstance(name, str) and name.isprintable():  # it must fit on one line
            self._event(name, event)

    def _within(self, event_name: str, /, **fields: object) -> None:
        self._event(event_name, {**self._place, **fields})

    def _event(self, name: str, fields: Json) -> None:
        data = encode({"type": name, **fields, "sequence_number": self._events})
        self._events += 1
        self._ready.append(b"event: %b\ndata: %b\n\n" % (name.encode(), data))
