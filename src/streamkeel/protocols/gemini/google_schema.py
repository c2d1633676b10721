"""Google's dialect of schemas, as JSON Schema.

Gemini CLI writes that dialect's types even where JSON Schema is due, so both kinds of
schema come through here. What is JSON Schema already stays as it is.
"""

import re
from contextlib import suppress

import msgspec

from streamkeel.core.failure import Json

_KEYWORDS = {
    "any_of": "anyOf",
    "additional_properties": "additionalProperties",
    "defs": "$defs",
    "ref": "$ref",
    **{
        f"{end}_{thing}": f"{end}{thing.title()}"
        for end in ("min", "max")
        for thing in ("items", "length", "properties")
    },
}
_COUNTS = {name for name in _KEYWORDS.values() if name.startswith(("min", "max"))}
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_INNER = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_HINTS = ("propertyOrdering", "property_ordering")
_DIGITS = re.compile(r"[0-9]{1,18}")


def json_schema(schema: Json) -> Json:
    standard: Json = {}
    for given, value in schema.items():
        if given not in _HINTS:
            keyword = _KEYWORDS.get(given, given)
            standard[keyword] = _value(keyword, value)
    if standard.get("type") == "type_unspecified":
        del standard["type"]
    if standard.get("format") == "enum":
        del standard["format"]
    if isinstance(choices := standard.get("enum"), list):
        if standard.get("type") in ("integer", "number", "boolean"):
            standard["enum"] = [_unquoted(choice) for choice in choices]
    if standard.pop("nullable", None) is True:
        _allow_null(standard)
    return standard


def _value(keyword: str, value: object) -> object:
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: _inner(inner) for name, inner in value.items()}
    if keyword in _INNER:
        return _inner(value)
    if not isinstance(value, str):
        return value
    if keyword == "type":
        return value.lower()
    if keyword == "$ref" and value.startswith("#/defs/"):
        return "#/$defs/" + value.removeprefix("#/defs/")
    if keyword in _COUNTS and _DIGITS.fullmatch(value):
        return int(value)
    return value


def _inner(value: object) -> object:
    if isinstance(value, dict):
        return json_schema(value)
    if isinstance(value, list):
        return [_inner(item) for item in value]
    return value


def _unquoted(choice: object) -> object:
    """Google's `enum` holds only strings, whatever the type."""
    if isinstance(choice, str):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(choice, type=bool | int | float)
    return choice


def _allow_null(schema: Json) -> None:
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind, "null"]
    if isinstance(choices := schema.get("enum"), list) and None not in choices:
        schema["enum"] = [*choices, None]
    if isinstance(branches := schema.get("anyOf"), list):
        schema["anyOf"] = [*branches, {"type": "null"}]
