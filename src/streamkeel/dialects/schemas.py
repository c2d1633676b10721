"""A tool's JSON Schema, restated where Gemini or OpenAI would reject the whole request for it.

Nothing is lost: a rule that cannot stay a keyword is put in the description, for the model to read.
"""

import re
from typing import Any
from urllib.parse import unquote

from streamkeel.failure import Json

_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_SCHEMAS = {
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
}
# JavaScript's syntax, which OpenAI's validator cannot compile: \p{L}, \u{1F600}, (?<name>...), [^].
_JAVASCRIPT_ONLY = re.compile(r"\\[pPu]\{|\(\?<[^=!]|\[\^\]")


def parameters(schema: Json | None) -> Json:
    root = {"type": "object", "properties": {}, **(schema or {})}
    return dict(_restated(root, root))


def _restated(schema: Any, root: Json) -> Any:
    if type(schema) is list:
        return [_restated(item, root) for item in schema]
    if type(schema) is not dict:
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _SCHEMAS:
            node[key] = _restated(value, root)
        elif key in _NAMED_SCHEMAS and type(value) is dict:
            node[key] = {name: _restated(inner, root) for name, inner in value.items()}
        elif key == "$schema" or (key == "required" and value is None):
            del node[key]
        elif key == "const" and type(value) is str and "enum" not in schema:
            node["enum"] = [node.pop(key)]  # Gemini knows no `const`
    if "pattern" in node and _JAVASCRIPT_ONLY.search(str(node["pattern"])):
        _describe(node, f"Must match the pattern {node.pop('pattern')}")
    if "$ref" in node and _dangles(str(node["$ref"]), root):
        _describe(node, f"Of the type {node.pop('$ref')}")
    kind = node.get("type")
    if kind == "array" or (type(kind) is list and "array" in kind):
        _give_items(node)
    return node


def _describe(node: Json, rule: str) -> None:
    node["description"] = f"{node.get('description') or ''}\n{rule}".lstrip()


def _dangles(reference: str, root: Json) -> bool:
    if not reference.startswith("#/"):
        return False
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        inner = {str(index): item for index, item in enumerate(target)} if type(target) is list else target
        name = step.replace("~1", "/").replace("~0", "~")
        if type(inner) is not dict or name not in inner:
            return True
        target = inner[name]
    return False


def _give_items(array: Json) -> None:
    """An array must have `items`, and that must be an object."""
    if type(array.get("items")) is list:  # the older way to write a tuple
        array["prefixItems"], array["items"] = array["items"], array.pop("additionalItems", True)
    if array.get("items") is False and type(tuple_items := array.get("prefixItems", [])) is list:
        array.setdefault("maxItems", len(tuple_items))
    if type(array.get("items")) is not dict:
        array["items"] = {}
