"""Claude's reply, with all of its meaning in typed events."""

from collections.abc import Iterator

import msgspec
from msgspec import structs

from streamkeel.core import marks
from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.events import (
    Channel,
    CutCall,
    Event,
    Finished,
    Opening,
    Sealed,
    Searched,
    Signed,
    Source,
    Stop,
    Usage,
    WholeCall,
)
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.anthropic.collector import gathered
from streamkeel.protocols.anthropic.decode import AnthropicDecoder
from streamkeel.protocols.anthropic.translated.paused import Transcript
from streamkeel.protocols.anthropic.translated.thinking import redacted_signature
from streamkeel.protocols.decoding import object_in, unknown_finish

_CLAUDES_IDS = "toolu_"  # unique in any conversation, as other servers' may not be


class TranslatedDecoder:
    """Restates what `AnthropicDecoder` leaves in `extras`, as those will not cross."""

    def __init__(self, ask: Ask, outbound: Outbound) -> None:
        self._ask = ask
        self._outbound = outbound
        self._decoder = AnthropicDecoder(ask, outbound)
        self._calls = 0
        self._queries: dict[str, str] = {}  # by the id of their search
        self._transcript: Transcript | None = None  # only a search can pause a turn
        if any("type" in tool for tool in outbound.body.get("tools", ())):
            self._transcript = Transcript(ask.checkpoint)
            for block in self._transcript.blocks:
                self._note_query(block)

    def feed(self, data: bytes) -> list[Event]:
        return self._restated(self._decoder.feed(data))

    def close(self, *, clean: bool) -> list[Event]:
        return self._restated(self._decoder.close(clean=clean))

    def usage(self) -> Usage:
        return self._decoder.usage()

    def cut_call(self) -> CutCall | None:
        if call := self._decoder.cut_call():
            return CutCall(self._clients_name(call.name), call.arguments)
        return None

    def _restated(self, events: list[Event]) -> list[Event]:
        restated: list[Event] = []
        for event in events:
            if self._transcript:
                self._transcript.note(event)
            if isinstance(event, Signed):
                restated.append(self._tagged(event))
            elif isinstance(event, WholeCall):
                restated += self._call(event)
            elif isinstance(event, Sealed):
                restated += self._unsealed(event)
            elif isinstance(event, Finished):
                restated.append(self._ending(event))
            else:
                restated.append(event)
        return restated

    def _tagged(self, signed: Signed) -> Signed:
        origin = self._ask.target.origin
        if signed.signature in (marks.OURS, marks.sign(origin, "")):
            return signed
        return Signed(marks.sign(origin, signed.signature))

    def _clients_name(self, name: str) -> str:
        return self._outbound.tool_names.get(name, name)

    def _call(self, call: WholeCall) -> Iterator[WholeCall]:
        if self._calls and self._outbound.expected.one_call:
            return  # a server that copies the protocol may ignore that wish
        self._calls += 1
        call_id = call.id
        if not call_id.startswith(_CLAUDES_IDS):
            call_id = marks.call_id(self._ask.request_id, self._calls, None)
        yield WholeCall(call_id, self._clients_name(call.name), call.arguments)

    def _unsealed(self, sealed: Sealed) -> Iterator[Event]:
        block = gathered(sealed.extras["opening"], sealed.extras["deltas"])
        self._note_query(block)
        if block["type"] == "redacted_thinking":
            data = str(block.get("data", ""))
            yield Opening(Channel.THINKING)
            yield Signed(redacted_signature(self._ask.target.origin, data))
        elif block["type"] == "web_search_tool_result":
            theirs = str(block.get("tool_use_id"))
            number = list(self._queries).index(theirs) if theirs in self._queries else 0
            ours = f"{marks.SEARCH_ID_PREFIX}{self._ask.request_id}_{number}"
            yield Searched(ours, self._queries.get(theirs, ""), _sources(block))

    def _note_query(self, block: Json) -> None:
        if block["type"] == "server_tool_use":
            given = msgspec.json.decode(msgspec.json.encode(block))  # its input is raw
            query = object_in(given, "input").get("query", "")
            self._queries[block["id"]] = str(query)

    def _ending(self, finished: Finished) -> Finished | Failure:
        is_owed_a_call = self._outbound.expected.some_call and not self._calls
        if finished.stop is Stop.END and is_owed_a_call:
            problem = "it made no call, though tool_choice demands one"
            return Failure(Cause.BAD_CALL, problem)
        if finished.stop is not Stop.OTHER:
            return finished
        reason = finished.extras["delta"]["stop_reason"]
        if reason == "pause_turn" and self._transcript:
            return structs.replace(finished, checkpoint=self._transcript.checkpoint())
        if reason == "schema_enforcement_failed":
            return Failure(Cause.BAD_JSON)
        return Failure(Cause.UPSTREAM_ERROR, unknown_finish(reason))


def _sources(result: Json) -> list[Source]:
    """None if the search failed, when its content is an error."""
    found = result.get("content")
    if not isinstance(found, list):
        return []
    pages = (page for page in found if isinstance(page, dict) and "url" in page)
    return [Source(str(page["url"]), str(page.get("title") or "")) for page in pages]
