"""What each attempt of a request is: where it goes, in what form, and from where."""

from msgspec import structs

from streamkeel.core.answer import Answer
from streamkeel.core.approaches import Approaches
from streamkeel.core.dialect import Ask
from streamkeel.core.events import Place
from streamkeel.core.failure import Cause, Failure, Kind
from streamkeel.core.form import Form
from streamkeel.core.policy import POLICY, Action, Progress
from streamkeel.core.prompt import Prompt
from streamkeel.core.resume import Way
from streamkeel.core.salvage import Salvage
from streamkeel.core.schedule import TRIES_BEFORE_FAILOVER, Schedule
from streamkeel.core.setback import Phase, Setback
from streamkeel.core.struggle import Patience, Struggle

_FAULTS_OF_FORM = (Cause.BAD_REQUEST, Cause.SIGNATURE)
_CUTS_BEFORE_LOWERING = 2
# A correction that would change nothing leaves the failure to this row of the policy.
_IF_NO_HELP = {
    Action.DROP_THINKING: Kind.REQUEST,
    Action.DROP_OPTIONS: Kind.REQUEST,
    Action.SIMPLIFY: Kind.TARGET,
}


class Planner:
    """Looks each failure up in the policy, and does what the table says.

    An action changes at most three things: the target, through `Schedule`; the `Form`
    in which that target is asked; and the approach, by which the model goes on.

    Verified work renews both the attempts and the `Patience`. What may only look like
    work, such as new thinking, renews the attempts alone, so nothing loops.
    """

    def __init__(
        self,
        prompt: Prompt,
        request_id: str,
        schedule: Schedule,
        answer: Answer,
        earlier: Struggle,
        *,
        may_lower_effort: bool,
    ) -> None:
        self.schedule = schedule
        self.salvage = Salvage(prompt, answer)
        self.approaches = Approaches(prompt, answer, self.salvage)
        self.patience = Patience(earlier)
        self._prompt = prompt
        self._request_id = request_id
        self._answer = answer
        self._may_lower_effort = may_lower_effort
        self._forms: dict[str, Form] = {}  # by target
        self._cuts_in_thinking = 0  # in a row
        self._effort_is_new = False  # no request has been taken since it was lowered

    @property
    def form(self) -> Form:
        target = self.schedule.target
        if target.name not in self._forms:
            rejections = self.schedule.standing.rejections
            form = Form(self._prompt, self._request_id, target, rejections)
            self._forms[target.name] = form
        form = self._forms[target.name]
        if form.ask.target is not target:  # it has another key, and takes the same form
            form.ask = structs.replace(form.ask, target=target)
        return form

    def next_ask(self) -> Ask:
        return self.approaches.next_ask(self.form.ask)

    def take_stock(self, setback: Setback, *, grew: bool, moved_on: bool) -> None:
        """Keep a failed attempt's work, and count it as progress or as waste.

        It `grew` if it took the text further, and `moved_on` if it left a checkpoint.
        """
        answer, salvage = self._answer, self.salvage
        if setback.wasted_work:
            self._effort_is_new = False
        failed_joins = salvage.failed_joins
        call_grew = salvage.take_call(setback)
        has_new_notes = salvage.notes.take(setback) and setback.is_cut
        if grew or call_grew or moved_on:
            self.approaches.progressed()
        if salvage.failed_joins > failed_joins:
            self.approaches.advise_smaller_steps()
        self.approaches.note(setback)

        if call_grew or moved_on or (grew and not answer.strayed):
            self._cuts_in_thinking = 0
            self.patience.progressed(setback, salvage.reached, joined=answer.resumed)
            self.schedule.progressed()
            return
        self.patience.failed(setback)
        is_lowered = self._lower_effort_after(setback)
        needed_by_others = self.schedule.untried * TRIES_BEFORE_FAILOVER
        if grew or has_new_notes or is_lowered:
            if self.patience.left > needed_by_others:
                self.schedule.progressed()

    def act(
        self, setback: Setback, progress: Progress, now: float, patience: float
    ) -> float | None:
        """The wait before the next attempt, or None if the reply must end here."""
        failure, outlook = setback.failure, setback.failure.outlook
        if outlook and not outlook.has_other:
            failure = outlook.applied_to(failure)
        if progress is not Progress.CALL and self._give_up_help(failure):
            self.schedule.note(failure, secondary=True)
            return 0
        # A resume that fails says less than the fault which called for it.
        resume_rejected = self._answer.resumed and failure.cause.kind is Kind.REQUEST
        secondary = resume_rejected or failure.kind is Kind.DIVERGED
        self.schedule.note(failure, secondary=secondary)

        action = POLICY[self._row(failure.kind, failure), progress]
        for correction, next_kind in _IF_NO_HELP.items():
            if action is correction:
                if self.form.correct(action, failure, now):
                    self.approaches.from_start = False
                    return 0
                action = POLICY[self._row(next_kind, failure), progress]

        if action is Action.END:
            return None
        if action is Action.RESTART:
            if not self._may_restart(failure):
                return None
        elif action is Action.CALL_AGAIN or self._may_hide_a_call(setback):
            self.approaches.call_was_cut()
            if failure.cause is Cause.STALL:  # a target gets only one more try
                self.approaches.advise_smaller_steps()
        self.approaches.from_start = action is Action.RETRY
        if outlook and outlook.has_other:
            if progress is Progress.NOTHING or self.schedule.allows_recovery:
                return 0
        leave = action is Action.FAIL_OVER
        return self.schedule.next(failure, now, patience, leave=leave)

    def _lower_effort_after(self, setback: Setback) -> bool:
        if not setback.is_cut_in_thinking or setback.place is Place.IN_CALL:
            self._cuts_in_thinking = 0
            return False
        self._cuts_in_thinking += 1
        if not self._may_lower_effort or self._cuts_in_thinking < _CUTS_BEFORE_LOWERING:
            return False
        if self.approaches.has_checkpoint(self.form.ask):
            return False  # it is good only for the very same request
        self._effort_is_new = self.form.lower_effort()
        return self._effort_is_new

    def _give_up_help(self, failure: Failure) -> bool:
        """What we added to a request is the first suspect when it is rejected."""
        names_an_option = failure.kind is Kind.OPTION
        if names_an_option:
            self.salvage.bookmark = None
        if self._effort_is_new and self._restore_effort(failure):
            return True
        if names_an_option or not self.salvage.give_up_for(failure):
            return self._restore_effort(failure)
        if self._answer.way is Way.CALL and not self.salvage.call:
            self.approaches.advise_smaller_steps()
        return True

    def _restore_effort(self, failure: Failure) -> bool:
        if not self.form.ask.effort or failure.cause is not Cause.BAD_REQUEST:
            return False
        self.form.restore_effort()
        self._may_lower_effort = False
        return True

    def _may_hide_a_call(self, setback: Setback) -> bool:
        if not (self.schedule.target.dialect.hides_calls and self._prompt.tools):
            return False
        return setback.is_cut and setback.phase is Phase.WAITING

    def _row(self, kind: Kind, failure: Failure) -> Kind:
        """A rejection may be the fault of a form that we chose."""
        form = self.form
        if failure.cause is Cause.UNSUPPORTED:
            # If no target can take the history as it is, old parts may give way.
            last_hope = not (self.schedule.untried or form.plain_was_tried)
            if last_hope and not form.is_expressible:
                return Kind.FORM
        if kind is not Kind.REQUEST or failure.cause not in _FAULTS_OF_FORM:
            return kind
        if form.is_answering:
            return kind  # the model had begun, so the form was taken
        if self._answer.resumed and form.was_accepted:
            return kind  # it took this history before, so the resume is at fault
        return Kind.FORM if form.is_adapted else kind

    def _may_restart(self, failure: Failure) -> bool:
        if failure.kind is Kind.DIVERGED:
            self.approaches.diverged()
            return True
        self.approaches.give_up_resuming()
        was_rejected = failure.cause.kind in (Kind.REQUEST, Kind.SIGNATURE)
        # Unless it was a resume, the same request would be rejected again.
        return self._answer.resumed or not was_rejected
