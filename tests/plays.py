"""The scripts and settings that tests of every part use."""

from streamkeel.lab.faults import paced
from streamkeel.lab.frames import frames
from streamkeel.lab.upstream import Play, json_play

DIALECTS = ("gemini", "anthropic", "openai", "responses")
NO_RECOVERY = "[recovery]\nattempts = 0\n"


def says(*items, every=0, **options):
    """A whole reply in the request's dialect, with `every` seconds before a frame."""
    return lambda request: Play(paced(frames(request.dialect, items, **options), every))


def error(status, message="no", headers=None, **fields):
    return json_play(status, {"error": {"message": message, **fields}}, headers)
