"""A Responses client's own request, fitted to the model that a route chose for it."""

import math

from streamkeel.core.dialect import Ask, Outbound
from streamkeel.core.effort import LEVELS
from streamkeel.core.failure import Json
from streamkeel.protocols import headers as crossing
from streamkeel.protocols.decoding import object_in
from streamkeel.protocols.errors.complaints import Complaint
from streamkeel.protocols.responses import native
from streamkeel.protocols.responses.encode import PATH
from streamkeel.protocols.translation import tuning

# With it, Codex asks for deltas with no numbers, which we need to mend a stream.
_FEWER_FIELDS = b"x-codex-exclude-stream-fields"
_SAMPLING = ("temperature", "top_p")
_TUNING = (*_SAMPLING, "reasoning", "max_output_tokens", "parallel_tool_calls")


def is_renamed(ask: Ask) -> bool:
    """A client that reached the model it asked for hears a complaint, and adapts."""
    return ask.target.model != ask.prompt.model


def request(ask: Ask) -> Outbound:
    body = native.body_of(ask)
    if ask.effort or is_renamed(ask):
        _fit_effort(ask, body)
    if is_renamed(ask):
        _leave_out_what_is_refused(ask, body)
    headers = [pair for pair in ask.prompt.headers if pair[0] != _FEWER_FIELDS]
    if not ask.target.provider.passes_credentials:
        headers = crossing.without_credentials(headers)
    return Outbound(PATH, body, headers, unlimited=_is_over_the_limit(ask, body))


def _is_over_the_limit(ask: Ask, body: Json) -> bool:
    if not ask.prompt.extras.get("max_output_tokens"):
        return False  # the client set none
    return bool(body.get("max_output_tokens", math.inf) > ask.max_tokens)


def _fit_effort(ask: Ask, body: Json) -> None:
    levels, reasoning = ask.target.facts.thinking_levels, object_in(body, "reasoning")
    if levels == ():
        body.pop("reasoning", None)
    elif levels and reasoning.get("effort") in LEVELS:
        effort = tuning.nearest_level(reasoning["effort"], levels)
        body["reasoning"] = {**reasoning, "effort": effort}


def _leave_out_what_is_refused(ask: Ask, body: Json) -> None:
    refused: list[str] = []
    if not ask.target.facts.sampling:
        refused += _SAMPLING
    if Complaint.TUNING.found_in(ask.complaints):
        refused += _TUNING
    if Complaint.INCLUDE.found_in(ask.complaints):
        refused.append("include")
    for name in refused:
        body.pop(name, None)
    if Complaint.SUMMARY.found_in(ask.complaints):
        _leave_out(body, "reasoning", "summary")
    if Complaint.VERBOSITY.found_in(ask.complaints):
        _leave_out(body, "text", "verbosity")


def _leave_out(body: Json, holder: str, name: str) -> None:
    """The holder is the client's own, which other attempts need as it is."""
    if given := object_in(body, holder):
        body[holder] = {key: value for key, value in given.items() if key != name}
