"""Whether a reply that the upstream calls finished is one that the client can use."""

from streamkeel.core.delivery import Delivery
from streamkeel.core.dialect import Ask
from streamkeel.core.events import Stop
from streamkeel.core.failure import Cause, Failure
from streamkeel.core.prompt import Prompt, ToolResult, last_spoken
from streamkeel.core.schema import check_answer


def judge_ending(stop: Stop, ask: Ask, delivery: Delivery) -> Stop:
    """The stop reason to give. Raises a `Failure` if the reply will not do."""
    reply, text = delivery.reply, delivery.answer.text
    if stop is Stop.CALL and not reply.called:
        raise Failure(Cause.BAD_CALL)
    is_empty = not (reply.answered or text.strip())
    if is_empty and stop is Stop.CONTEXT_FULL:
        raise Failure(Cause.TOO_LONG, "prompt is too long")
    if is_empty and not _may_be_empty(stop, ask):
        raise Failure(Cause.EMPTY)
    if stop is not Stop.END:
        return stop
    if reply.called:
        return Stop.CALL
    if ask.prompt.schema is not None:
        check_answer(text, ask.prompt.schema)
    return stop


def _may_be_empty(stop: Stop, ask: Ask) -> bool:
    if stop is Stop.END and ask.target.dialect.may_end_empty_after_results:
        last = last_spoken(ask.messages)
        parts = last.parts if last else ()
        return any(isinstance(part, ToolResult) for part in parts)
    return explains_no_answer(stop, ask.prompt)


def explains_no_answer(stop: Stop, prompt: Prompt) -> bool:
    if stop is Stop.SEQUENCE:
        return bool(prompt.stop_sequences)  # or else the client sees an ordinary end
    return stop in (Stop.LIMIT, Stop.REFUSAL)
