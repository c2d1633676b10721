"""What is left of an upstream's keys, after one of them turned a request away."""

from msgspec import Struct

from streamkeel.core.failure import Cause, Failure


class Outlook(Struct, frozen=True, omit_defaults=True):
    """Another key is worth a try, or else this is how the whole pool stands.

    Recordings store these, so each field needs a default.
    """

    has_other: bool = False
    cause: str = ""  # a label, in place of the last key's own cause
    wait: float | None = None  # until a key is back, if that is known
    words: str = ""  # for the person

    def applied_to(self, failure: Failure) -> Failure:
        """The pool's failure, given its last key's."""
        cause = Cause[self.cause.upper()] if self.cause else failure.cause
        whole = Failure(cause, delay=self.wait)
        whole.advice = self.words
        if cause is failure.cause:
            whole.detail, whole.fields = failure.detail.rstrip("."), failure.fields
        return whole
