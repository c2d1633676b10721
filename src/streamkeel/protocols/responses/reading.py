"""What a Responses reply says of itself: its counts, its searches and its ending."""

import msgspec

from streamkeel.core.events import Stop, Usage
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.decoding import count_in, object_in, unknown_finish
from streamkeel.protocols.errors.judge import classify
from streamkeel.protocols.gemini.search import Findings
from streamkeel.protocols.gemini.shapes import Grounding, GroundingChunk, Web
from streamkeel.protocols.prices import dollars_in
from streamkeel.protocols.responses.outputs import MessageOutput, OutputItem
from streamkeel.protocols.responses.shapes import (
    MessageItem,
    ResponseState,
    SearchAction,
    SearchItem,
    SearchSource,
)

_INCOMPLETE = {
    None: Stop.LIMIT,
    "max_output_tokens": Stop.LIMIT,
    "max_tokens": Stop.LIMIT,
    "content_filter": Stop.REFUSAL,
}


def usage_in(counts: Json) -> Usage:
    details = object_in(counts, "input_tokens_details")
    cached = count_in(details, "cached_tokens")
    written = count_in(details, "cache_write_tokens")
    prompt = count_in(counts, "input_tokens")
    output = count_in(counts, "output_tokens")
    reasoning = count_in(object_in(counts, "output_tokens_details"), "reasoning_tokens")
    if prompt:  # some count reasoning only in the total
        output = max(output, count_in(counts, "total_tokens") - prompt)
    return Usage(
        max(prompt - cached - written, 0),
        cached,
        written,
        output,
        extras=counts,
        reasoning=min(reasoning, output),
        dollars=dollars_in(counts),
    )


def stop_of(state: ResponseState, event_status: str) -> Stop:
    """By the worst of what the event and the response say. Raises if it failed."""
    if state.error:
        raise classify(None, msgspec.json.encode({"error": state.error}))
    statuses = (event_status, state.status or event_status)
    for status in statuses:
        if status not in ("completed", "incomplete"):
            raise Failure(Cause.UPSTREAM_ERROR, unknown_finish(status))
    reason = None
    if state.incomplete_details:
        reason = state.incomplete_details.reason or None
    if reason is None and "incomplete" not in statuses:
        return Stop.END
    return _INCOMPLETE.get(reason, Stop.OTHER)


def ending_of(response: Json, stop: Stop) -> Json:
    """The response without its items. One that stops early always says why."""
    ending = {name: value for name, value in response.items() if name != "output"}
    if stop is Stop.LIMIT:
        details = object_in(response, "incomplete_details")
        reason = details.get("reason") or "max_output_tokens"
        ending["incomplete_details"] = {**details, "reason": reason}
    return ending


def findings_in(outputs: list[OutputItem]) -> Findings:
    """The pages that the answer cites come first, and they alone have titles."""
    queries: list[str] = []
    cited: list[SearchSource] = []
    found: list[SearchSource] = []
    for output in outputs:
        if isinstance(output, MessageOutput):
            cited += _citations(output.item)
        elif output.kind == "web_search_call":
            action = msgspec.convert(output.item, SearchItem).action or SearchAction()
            queries += action.queries or [action.query or ""]
            found += [*(action.sources or ()), SearchSource(action.url)]
    pages: dict[str, Web] = {}
    for source in cited + found:
        if source.url:
            pages.setdefault(source.url, Web(source.url, source.title or source.url))
    findings = Findings()
    chunks = list(map(GroundingChunk, pages.values()))
    findings.add(Grounding(list(filter(None, queries)), chunks))
    return findings


def _citations(message: Json) -> list[SearchSource]:
    notes = [
        note
        for part in msgspec.convert(message, MessageItem).parts
        for note in part.annotations or ()
        if note.get("type") == "url_citation"
    ]
    return msgspec.convert(notes, list[SearchSource])
