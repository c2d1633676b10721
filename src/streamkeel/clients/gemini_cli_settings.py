"""Gemini CLI's settings files."""

import os
import re
from pathlib import Path

import msgspec

from streamkeel.config.settings import SettingsError
from streamkeel.core.failure import Json

LOGIN = ("security", "auth", "selectedType")
FOLDER, SETTINGS = ".gemini", "settings.json"
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_ABSENT = object()


class SettingsFile:
    """JSON with comments. One that is absent, or that we may not read, is empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            text = ""
        text = _STRING_OR_COMMENT.sub(lambda match: match[1] or " ", text)
        try:
            self.values = msgspec.json.decode(text.strip() or "{}", type=Json)
        except (msgspec.DecodeError, RecursionError) as error:
            raise SettingsError(f"{path} is not a JSON object: {error}") from None

    def get(self, *names: str) -> object:
        value: object = self.values
        for name in names:
            value = _as_object(value).get(name)
        return value

    def save(self, values: Json) -> None:
        """In one step, since another run may be reading it."""
        draft = self.path.with_name(f"{self.path.name}.{os.getpid()}.tmp")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(values)))
        draft.replace(self.path)
        self.values = values


def with_setting(values: Json, names: tuple[str, ...], value: object) -> Json:
    name, inner = names[0], names[1:]
    if inner:
        value = with_setting(_as_object(values.get(name)), inner, value)
    return values | {name: value}


def merged(common: Json, own: Json, copy: Json) -> Json:
    """With what each side has changed since both were `common`. `own` wins a clash."""
    result: Json = {}
    for name in own | copy:
        before = common.get(name, _ABSENT)
        value, copied = own.get(name, _ABSENT), copy.get(name, _ABSENT)
        if value == before:
            value = copied
        elif isinstance(value, dict) and isinstance(copied, dict):
            value = merged(_as_object(before), value, copied)
        if value is not _ABSENT:
            result[name] = value
    return result


def _as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
