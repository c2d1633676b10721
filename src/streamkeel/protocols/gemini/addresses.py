"""The paths at which clients of the Gemini API and of Vertex AI ask for a model."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

_MODELS = re.compile(
    r"""
    (?:/v1(?:alpha|beta|beta1)?)?
    (?:/projects/[^/]+/locations/[^/]+)?
    (?:/publishers/(?P<publisher>[^/]+))?
    /models(?:/(?P<rest>.*))?
    """,
    re.VERBOSE,
)
_METHOD = re.compile(r"(?P<model>.+):(?P<method>[a-z]+[A-Z][A-Za-z]+)")
_MAKERS = (None, "google", "anthropic")
AS_EVENTS = "?alt=sse"


class ModelPath(NamedTuple):
    model: str  # empty for the list
    method: str  # empty for a description
    on_vertex: bool


def model_path(path: str) -> ModelPath | None:
    match = _MODELS.fullmatch(path)
    if match is None:
        return None
    model, method = unquote(match["rest"] or ""), ""
    if called := _METHOD.fullmatch(model):
        model, method = called["model"], called["method"]
    publisher = match["publisher"]
    if model and publisher not in _MAKERS:  # Google's SDKs split "upstream/model" so
        model = f"{unquote(publisher)}/{model}"
    return ModelPath(model, method, publisher is not None)


def harmless_query(query: str) -> str:
    """The one parameter that matters to us. Another may be a key."""
    for name, value in parse_qsl(query.removeprefix("?")):
        if name in ("alt", "$alt") and value == "sse":
            return AS_EVENTS
    return ""
