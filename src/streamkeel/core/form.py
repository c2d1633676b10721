"""The form in which one request is put to one target."""

from msgspec import structs

from streamkeel.core.dialect import Ask, Decoder, Outbound
from streamkeel.core.effort import asked_level, steps_below
from streamkeel.core.failure import Failure
from streamkeel.core.policy import Action
from streamkeel.core.prompt import Prompt, Role, Text, said_by
from streamkeel.core.rejections import Mend, Rejections
from streamkeel.core.target import Target


class Form:
    """It starts as the client's own, and each rejection makes it plainer.

    What a target rejects by name is changed first. For any other rejection there is one
    plain form. A change of options that proves to help is left for later requests.
    """

    def __init__(
        self, prompt: Prompt, request_id: str, target: Target, rejections: Rejections
    ) -> None:
        self.ask = Ask(prompt, target, [], prompt.max_tokens, request_id)
        self.is_answering = False  # the latest attempt has brought content
        self.was_accepted = False  # some attempt has
        self.plain_was_tried = False
        self._first = self.ask
        self._rejections = rejections
        self._recalled: Mend | None = None
        self._corrected_at: float | None = None

    @property
    def is_adapted(self) -> bool:
        return self.ask.target.dialect.is_adapted(self.ask)

    @property
    def is_expressible(self) -> bool:
        """Whether the dialect has words for all that the request holds."""
        return _encoded(self.ask) is not None

    def begin(self, ask: Ask, now: float) -> tuple[Outbound, Decoder]:
        """`ask` is ours, with one attempt's messages and limit."""
        self.ask = ask
        self.is_answering = False
        outbound, decoder = ask.target.dialect.begin(ask)
        if self._corrected_at is None and self._recalled is None:
            self._recalled = self._rejections.recall(ask, outbound, now)
        if self._recalled:
            outbound = self._recalled.applied_to(outbound)
        _hand_over_source(ask.prompt, outbound)
        return outbound, decoder

    def answered(self) -> None:
        self.is_answering = self.was_accepted = True

    def correct(self, action: Action, failure: Failure, now: float) -> bool:
        """Apply a correction, unless it was tried already or would change nothing."""
        corrected = self._corrected(action, failure)
        before, after = _encoded(self.ask), _encoded(corrected)
        if after is None or _are_the_same(before, after):
            return False
        if action is Action.SIMPLIFY:
            if corrected.target.dialect.is_beyond_mending(failure, after):
                return False
        self.ask = corrected
        self._recalled = None
        self._corrected_at = now
        return True

    def lower_effort(self) -> bool:
        """By the least step that changes the request, if there is one."""
        level = self.ask.effort or asked_level(self.ask.prompt) or "high"
        before = _encoded(structs.replace(self.ask, effort=level))
        for step in steps_below(level):
            lowered = structs.replace(self.ask, effort=step)
            after = _encoded(lowered)
            if after and not _are_the_same(before, after):
                self.ask = lowered
                return True
        return False

    def restore_effort(self) -> None:
        self.ask = structs.replace(self.ask, effort=None)

    def succeeded(self) -> None:
        if self._corrected_at is None:
            return
        max_tokens, effort = self.ask.max_tokens, self.ask.effort
        first = structs.replace(self._first, max_tokens=max_tokens, effort=effort)
        rejected, accepted = _encoded(first), _encoded(self.ask)
        if rejected and accepted:
            self._rejections.learn(self.ask, rejected, accepted, self._corrected_at)

    def _corrected(self, action: Action, failure: Failure) -> Ask:
        if action is Action.DROP_THINKING:
            return structs.replace(self.ask, old_thinking=False)
        if action is Action.DROP_OPTIONS:
            complaints = f"{self.ask.complaints}\n{failure.detail}"
            return structs.replace(self.ask, complaints=complaints)
        self.plain_was_tried = True
        return structs.replace(self.ask, plain=True)


def _hand_over_source(prompt: Prompt, outbound: Outbound) -> None:
    """A request that needs no change goes on in the client's own bytes.

    To encode it again takes a tenth of a large request's work. The comparison is quick,
    as what is unchanged is the very same object.
    """
    source, prompt.source = prompt.source, b""
    if source and outbound.body == prompt.extras:
        outbound.source = source


def _encoded(ask: Ask) -> Outbound | None:
    """With the client's own history, and nothing of a resume."""
    dialect, messages = ask.target.dialect, ask.history()
    is_prefilled = bool(messages) and messages[-1].role is Role.MODEL
    if is_prefilled and not dialect.may_take_prefill(ask):
        messages.append(said_by(Role.USER, Text("Go on.")))
    try:
        return dialect.encode(structs.replace(ask, messages=messages, checkpoint=None))
    except Failure:
        return None


def _are_the_same(one: Outbound | None, other: Outbound) -> bool:
    return one is not None and (one.body, one.headers) == (other.body, other.headers)
