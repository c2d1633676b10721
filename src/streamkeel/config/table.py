"""A table of the settings file, and the errors that its slips get."""

import re
from typing import Annotated, TypeVar, get_args, get_type_hints

import msgspec
from msgspec import Meta, Struct

T = TypeVar("T")
Sha256 = Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
_TOP_LEVEL = ("listen", "client_key_env", "client_key_file")
# As LiteLLM and claude-code-router call them.
_OUR_WORDS = {
    "api_base": "base_url",
    "api_base_url": "base_url",
    "extra_headers": "headers",
    "extra_body": "body",
    "api_keys": "api_key_env",
    "aws_region_name": "region",
    "providers": "upstreams",
    "router": "routes",
}


class SettingsError(Exception):
    """The message says what is wrong, for the person who wrote the file."""


class Table(Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the file. A key that it does not declare is an error."""


def convert(table: object, shape: type[T], where: str = "") -> T:
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        text = str(error).replace("Object contains unknown field", "unknown key")
        text = text.replace("Object missing required field", "missing key")
        text = text.replace("`$.", "`")
        raise SettingsError(where + text + _hint(text, where)) from None


def _hint(problem: str, where: str) -> str:
    """What to write instead, for the slips that msgspec only names."""
    if where.startswith("upstreams") and re.match(r"unknown key `models?`", problem):
        return '; name a model in [[routes]], as targets = ["UPSTREAM/MODEL"]'
    if unknown := re.match(r"unknown key `(.*?)`", problem):
        return _hint_for_unknown_key(unknown[1])
    if choice := re.match(r"Invalid enum value .*?(\w+)(\[\d+\])?`$", problem):
        choices = _choices(_types_by_key()[choice[1]])
        return f"; use one of {', '.join(choices)}"
    single_brackets = r"Expected `array`, got `object` - at `(routes|models)`"
    if table := re.fullmatch(single_brackets, problem):
        return f"; write [[{table[1]}]]"
    if re.match(r"Expected `str` matching .* at `resource`", problem):
        return "; give only the resource's name, or put its address in base_url"
    if re.match(r"Expected `str`.* at `headers", problem):
        return '; write each value in quotes, and a variable as "${NAME}"'
    return ""


def _hint_for_unknown_key(key: str) -> str:
    from difflib import get_close_matches

    if key in _TOP_LEVEL:
        return "; it goes above the first table"
    if ours := _OUR_WORDS.get(key.lower()):
        return f"; did you mean `{ours}`?"
    known = _types_by_key()
    if key in known:
        return "; it belongs in another table"
    if similar := get_close_matches(key, known, n=1):
        return f"; did you mean `{similar[0]}`?"
    return ""


def _types_by_key() -> dict[str, object]:
    types: dict[str, object] = {}
    for table in Table.__subclasses__():
        types.update(get_type_hints(table))
    return types


def _choices(annotation: object) -> list[str]:
    """The words of each Literal in `annotation`, however deep it lies."""
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in get_args(annotation) for word in _choices(part)]
