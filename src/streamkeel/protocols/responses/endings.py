"""How a response says that it is whole, or why it is not."""

import math

from streamkeel.clients.codex import LONGEST_WAIT
from streamkeel.core.client import Client
from streamkeel.core.events import Finished, Stop, Usage
from streamkeel.core.failure import Cause, Failure, Json
from streamkeel.protocols.openai.error_body import error_object, incomplete

_TOO_LONG = "context_length_exceeded"  # Codex then compacts before its next turn
_FINAL = "invalid_prompt"  # the one code on which Codex stops and shows our words
_REFUSED = "streamkeel: the model or its content filter refused to go on"
_REASONS = {
    Stop.LIMIT: "max_output_tokens",
    Stop.CONTEXT_FULL: "max_output_tokens",
    Stop.REFUSAL: "content_filter",
}


def of_finish(finished: Finished, client: Client) -> Json:
    """The response's `status`, and the field that explains it."""
    stop = finished.stop
    if stop in (Stop.END, Stop.CALL, Stop.SEQUENCE):
        return _ending("completed")
    if client.hears_errors_in_stream and stop is Stop.REFUSAL:
        return _failed(_FINAL, _REFUSED)  # on `content_filter` it asks five times more
    if client.hears_errors_in_stream and stop is Stop.CONTEXT_FULL:
        return _failed(_TOO_LONG, f"streamkeel: {Cause.TOO_LONG.phrase}")
    ours = {"reason": _REASONS.get(stop, "max_output_tokens")}
    details = finished.extras.get("incomplete_details") or ours
    return {**_ending("incomplete"), "incomplete_details": details}


def of_failure(failure: Failure, client: Client, *, answered: bool) -> Json:
    """With `answered`, the client has part of an answer."""
    if not client.hears_errors_in_stream:
        error = error_object(incomplete(failure))
        return _failed(error["code"] or "server_error", error["message"])
    message = str(failure.as_http())
    if failure.cause is Cause.TOO_LONG:
        return _failed(_TOO_LONG, message)
    if answered:
        return _failed(_FINAL, f"{message}; this reply is incomplete")
    if failure.delay and failure.delay <= LONGEST_WAIT and not failure.lasting:
        # The upstream asked for this wait. Codex reads it from these very words.
        wait = f"try again in {math.ceil(failure.delay)}s"
        return _failed("rate_limit_exceeded", f"{failure.headline}; {wait}")
    return _failed(_FINAL, message)


def counts(usage: Usage) -> Json:
    given = usage.extras
    cached = {
        "cached_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
    }
    thought = {"reasoning_tokens": usage.reasoning}
    return {
        **given,
        "input_tokens": usage.prompt,
        "input_tokens_details": _over(given.get("input_tokens_details"), cached),
        "output_tokens": usage.output,
        "output_tokens_details": _over(given.get("output_tokens_details"), thought),
        "total_tokens": usage.prompt + usage.output,
    }


def _over(theirs: object, ours: Json) -> Json:
    return {**theirs, **ours} if isinstance(theirs, dict) else ours


def _ending(status: str) -> Json:
    return {"status": status, "error": None, "incomplete_details": None}


def _failed(code: str, message: str) -> Json:
    return {**_ending("failed"), "error": {"code": code, "message": message}}
