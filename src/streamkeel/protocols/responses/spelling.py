"""A text that a stream gives in pieces, and then states whole."""

from streamkeel.core.failure import Cause, Failure
from streamkeel.protocols.surrogates import restored


def rest_of(said: str, whole: str) -> str:
    """What `whole` adds to the text that was passed on.

    If it is another text, then what was passed on is wrong, and a resume would build on
    it. So the failure is the one that leads to a restart.
    """
    if whole.startswith(said):
        return whole[len(said) :]
    said, whole = restored(said).strip(), restored(whole).lstrip()
    if whole.startswith(said):
        return whole[len(said) :].rstrip()
    raise Failure(Cause.DIVERGED, "its text differs from the pieces that it had sent")


class Spelling:
    """Each method returns the text that is new, and may be passed on.

    Once a piece may have been lost, doubled or moved, the text is in doubt. Further
    pieces are then ignored, and the next whole statement brings the rest.
    """

    def __init__(self) -> None:
        self.in_doubt = False
        self._parts: list[str] = []  # that were stated whole
        self._pieces: list[str] = []  # of the part after those

    @property
    def text(self) -> str:
        return "".join([*self._parts, *self._pieces])

    @property
    def has_pieces(self) -> bool:
        return bool(self._pieces)

    def add(self, piece: str) -> str:
        if self.in_doubt or not piece:
            return ""
        self._pieces.append(piece)
        return piece

    def end_part(self, index: int, whole: str) -> str:
        if index != len(self._parts):
            return ""  # the statement of all the parts will settle it
        said = "".join(self._pieces)
        rest = ""
        if whole:
            rest = rest_of(said, whole)
            self.in_doubt = False
        self._parts.append(said + rest)
        self._pieces.clear()
        return rest

    def end(self, whole: str) -> str:
        """An empty statement is none: some servers do not repeat what they sent."""
        if not whole:
            return ""
        rest = rest_of(self.text, whole)
        self._pieces.append(rest)
        self.in_doubt = False
        return rest
