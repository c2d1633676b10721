"""What each generation of Claude takes in a request."""

import re

from msgspec import Struct

from streamkeel.core.dialect import Ask
from streamkeel.protocols.anthropic.encode import is_claude
from streamkeel.protocols.errors.complaints import Complaint

# "claude-opus-4-5-20251101", "claude-3-7-sonnet", "claude-sonnet-4.6"
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_NEWEST = (99, 0)
_OF_SCHEMA = re.compile(r"output_config\.format|output.format|structured output", re.I)
_OF_SAMPLING = re.compile(r"\b(temperature|top_[pk])\b")


class Manners(Struct, kw_only=True):
    """The defaults are those of a server that only copies the protocol."""

    thinks: bool = True
    adaptive: bool = False  # else its thinking needs a budget
    thinks_unasked: bool = False
    stops_thinking: bool = True  # if it is told to
    binds_thinking: bool = False  # to the very history that led to it
    effort: bool = False
    sampling: bool = True
    forced_calls: bool = True
    schemas: bool = False


def manners_of(ask: Ask) -> Manners:
    """By the model's name, and then by what it has rejected."""
    manners = Manners()
    if is_claude(ask):
        manners = _of_claude(ask.target.model.lower())
    _heed(ask.complaints, manners)
    return manners


def _of_claude(name: str) -> Manners:
    version = _NEWEST
    if match := _VERSION.search(name):
        version = int(match[1]), int(match[2] or 0)
    is_opus_4_5 = version == (4, 5) and "opus" in name
    is_lenient = version <= (5, 0) or (version == (5, 5) and "haiku" in name)
    always_thinks = "fable" in name or "mythos" in name
    return Manners(
        thinks=version >= (3, 7),
        adaptive=version >= (4, 6),
        thinks_unasked=version >= (5, 0),
        stops_thinking=is_lenient and not always_thinks,
        binds_thinking=version >= (5, 1),
        effort=version >= (4, 6) or is_opus_4_5,
        sampling=version <= (4, 6),
        forced_calls=is_lenient,
        schemas=version >= (4, 5),
    )


def _heed(complaints: str, manners: Manners) -> None:
    if Complaint.THINKING_BUDGET.found_in(complaints):
        manners.adaptive = True
    elif Complaint.ADAPTIVE_THINKING.found_in(complaints):
        manners.adaptive = manners.thinks_unasked = False
    if Complaint.TOOL_CHOICE.found_in(complaints):
        manners.forced_calls = False
    if Complaint.EFFORT.found_in(complaints):
        manners.effort = False
    if _OF_SCHEMA.search(complaints) or Complaint.JSON_SCHEMA.found_in(complaints):
        manners.schemas = False
    if _OF_SAMPLING.search(complaints):
        manners.sampling = False
    if "binding" in complaints:  # the field, or its beta
        manners.binds_thinking = False
