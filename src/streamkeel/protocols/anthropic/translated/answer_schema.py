"""An answer's JSON Schema, in the part of that language which Claude can enforce.

Any other rule goes in a description. The answer is checked against the client's own
schema either way.
"""

from streamkeel.core.failure import Json
from streamkeel.protocols.translation.conversation import as_json

_KEPT = {"type", "enum", "const", "required", "$ref", "title", "description"}
_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_BRANCHES = {"anyOf": "anyOf", "oneOf": "anyOf", "allOf": "allOf"}
_SHAPING = {"type", "enum", "const", "$ref", *_BRANCHES}
_WITHOUT_MEANING = ("$schema", "$id", "additionalProperties", "nullable")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "uuid")


class _TooOpen(Exception):
    """It allows values or keys that it does not list, which Claude could not write."""


def enforceable(schema: Json) -> Json | None:
    """None if it has to be asked for in words."""
    try:
        return _closed(schema)
    except _TooOpen:
        return None


def _closed(schema: object) -> Json:
    if not isinstance(schema, dict) or not _SHAPING & schema.keys():
        raise _TooOpen
    node: Json = {}
    in_words: Json = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            node[key] = {name: _closed(inner) for name, inner in value.items()}
        elif key in _BRANCHES and isinstance(value, list):
            node[_BRANCHES[key]] = list(map(_closed, value))
        elif key == "items":
            node[key] = _closed(value)
        elif key in _KEPT or (key == "format" and value in _FORMATS):
            node[key] = value
        elif key not in _WITHOUT_MEANING:
            in_words[key] = value
    if in_words:
        description = node.get("description") or ""
        node["description"] = f"{description}\n{as_json(in_words)}".lstrip()
    if _may_be_object(schema):
        _shut(schema, node)
    if schema.get("nullable") is True:
        return {"anyOf": [node, {"type": "null"}]}
    return node


def _may_be_object(schema: Json) -> bool:
    kind = schema.get("type")
    return "object" in (kind if isinstance(kind, list) else [kind])


def _shut(schema: Json, node: Json) -> None:
    others = schema.get("additionalProperties")
    lists_nothing = not schema.get("properties") and others is not False
    if others or lists_nothing or "patternProperties" in schema:
        raise _TooOpen
    node["additionalProperties"] = False
