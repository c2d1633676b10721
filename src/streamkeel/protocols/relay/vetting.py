"""What a near end checks of a far end's reply, so that no log makes an illegal one."""

import msgspec

from streamkeel.core.events import (
    Event,
    Finished,
    Restarted,
    Sealed,
    Searched,
    Stop,
    Usage,
    WholeCall,
)
from streamkeel.core.prompt import Prompt, ToolCall
from streamkeel.core.verdict import explains_no_answer
from streamkeel.protocols.relay.envelope import frontend_named

_MOST_TOKENS = 2**63


class Unsound(Exception):
    """No far end in good order says this."""


class Vetting:
    """Follows one reply. Each `check` raises `Unsound`, or msgspec's errors."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._rules = frontend_named(prompt.protocol).reply_rules()
        self._call_ids: set[str] = set()
        self._has_called = False
        self._has_answered = False

    def note_text(self, text: str) -> None:
        self._has_answered = self._has_answered or bool(text.strip())

    def check(self, event: Event) -> None:
        if not self._rules.fits(event):
            raise Unsound
        match event:
            case WholeCall():
                self._check_call(event)
                self._has_answered = self._has_called = True
            case Searched() | Sealed(is_thinking=False):
                self._has_answered = True
            case Restarted():
                self._has_answered = False
            case Finished(stop) if not self._may_end_with(stop):
                raise Unsound

    def _check_call(self, call: WholeCall) -> None:
        msgspec.json.decode(call.arguments, type=dict[str, msgspec.Raw])
        call_id = self._rules.call_id(call)
        lacks_id = self._rules.needs_call_id and not call_id
        if lacks_id or not call.name or call_id in self._call_ids:
            raise Unsound
        if call_id:
            self._call_ids.add(call_id)

    def _may_end_with(self, stop: Stop) -> bool:
        if stop is Stop.CALL:
            return self._has_called
        if stop is Stop.END and self._has_called:
            return False
        if stop is Stop.END:
            return self._has_answered or self._follows_a_call()
        return self._has_answered or explains_no_answer(stop, self._prompt)

    def _follows_a_call(self) -> bool:
        """Some upstreams may then have nothing to add."""
        parts = (part for message in self._prompt.messages for part in message.parts)
        return any(isinstance(part, ToolCall) for part in parts)


def check_counts(usage: Usage) -> None:
    read = (usage.input, usage.cache_read, usage.cache_write)
    written = (usage.output, usage.reasoning, usage.searches)
    if min(*read, *written) < 0 or max(*read, *written) > _MOST_TOKENS:
        raise Unsound
