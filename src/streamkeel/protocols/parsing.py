"""What every client protocol's parser needs to make a `Prompt` of a request."""

import re
from typing import TypeVar

import msgspec

from streamkeel.core import marks
from streamkeel.core.failure import HttpError

T = TypeVar("T")

# The output limit of a client that states none. Encoders lower it to the model's own.
NO_LIMIT = 128_000
_AFTER_SEAM = re.compile(f"(?<={re.escape(marks.SEAM)}\n\n)(?!\\Z)")


def checked(value: object, shape: type[T], where: str) -> T:
    """A value that does not fit `shape` gets a 400 that names the field."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise misfit(error, where) from None


def misfit(error: msgspec.ValidationError, where: str) -> HttpError:
    return HttpError(400, f"{where}: {error}".removeprefix(": ").replace("`$.", "`"))


def split_at_seams(text: str) -> list[str]:
    """Clients join a reply's texts, but repair looks for a seam at the end of one."""
    if marks.SEAM not in text:
        return [text]
    return _AFTER_SEAM.split(text)
