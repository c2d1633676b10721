"""Reading keys from where the settings say that they are."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from streamkeel.config.table import SettingsError
from streamkeel.config.upstream import Upstream

GATEWAY_KEY_HEADER = b"x-streamkeel-key"
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
_ONE_KEY = re.compile(r"[!-~]+")
_COMMENT = re.compile(r"(^|\s)#.*")
# An upstream would only answer that these are wrong keys.
_SLIPS = {
    r"(export )?[A-Z0-9_]*(KEY|TOKEN)[A-Z0-9_]*=[^=].*": "without NAME= before it",
    r"""(["']).*\1,?""": "without quotes",
}
_SEVERAL_KEYS = re.compile(r"[^,;]{16,}[,;].*")


class UnsetVariable(SettingsError):
    """Setting the `variable` would mend it."""

    def __init__(self, message: str, variable: str) -> None:
        super().__init__(message)
        self.variable = variable


@dataclass(frozen=True)
class Key:
    """An upstream's key, and the name by which people are told of it."""

    label: str
    value: str = field(repr=False)


def secret_path(name: str, env: Mapping[str, str]) -> Path:
    """Under systemd, a relative name is a `LoadCredential` file."""
    return Path(env.get("CREDENTIALS_DIRECTORY", ""), os.path.expanduser(name))


def read_key(
    setting: str, variable: str | None, file: str | None, env: Mapping[str, str]
) -> str | None:
    """One of the gateway's own keys."""
    if variable is not None:
        where = _where_variable(setting, variable.strip())
        key = read_variable(variable.strip(), f"{setting}_env", env)
    elif file is not None:
        where = f"{setting}_file: {secret_path(file, env)}"
        key = _read(secret_path(file, env), where).strip()
    else:
        return None
    _check_form(key, where)
    return key


def read_pool(setting: str, upstream: Upstream, env: Mapping[str, str]) -> list[Key]:
    """An upstream's keys, in order. One that is given twice counts once."""
    keys = []
    if upstream.api_key:
        keys.append(_key("api_key", upstream.api_key.strip(), setting))
    if upstream.api_key_file:
        keys += _keys_in_file(setting, secret_path(upstream.api_key_file, env))
    for variable in upstream.key_variables:
        value = read_variable(variable, f"{setting}_env", env)
        keys.append(_key(variable, value, _where_variable(setting, variable)))
    by_value: dict[str, Key] = {}
    for key in keys:
        # Someone else's server may well take such a key.
        if upstream.is_the_vendors and _SEVERAL_KEYS.fullmatch(key.value):
            form = "with no comma or semicolon; a pool lists variables or lines"
            raise SettingsError(f"{setting}: {key.label} must hold one key, {form}")
        by_value.setdefault(key.value, key)
    return list(by_value.values())


def read_variable(name: str, setting: str, env: Mapping[str, str]) -> str:
    if value := env.get(name, "").strip():
        return value
    problem = f"{setting}: the environment variable {_shown(name)} is empty or not set"
    if _VARIABLE_NAME.fullmatch(name):
        raise UnsetVariable(problem, name)
    raise SettingsError(f"{problem}; give only its name, such as MY_API_KEY")


def _keys_in_file(setting: str, path: Path) -> list[Key]:
    where = f"{setting}_file: {path}"
    keys = []
    for number, line in enumerate(_read(path, where).split("\n"), 1):
        if value := _COMMENT.sub("", line.strip()).strip():
            keys.append(
                _key(f"{path.name}:{number}", value, f"{where}, line {number},")
            )
    if not keys:
        raise SettingsError(f"{where} is empty or not set")
    return keys


def _key(label: str, value: str, where: str) -> Key:
    for slip, form in _SLIPS.items():
        if re.fullmatch(slip, value):
            raise SettingsError(f"{where} must hold one key, {form}")
    _check_form(value, where)
    return Key(label, value)


def _check_form(key: str, where: str) -> None:
    if not key:
        raise SettingsError(f"{where} is empty or not set")
    if not _ONE_KEY.fullmatch(key):
        form = "printable ASCII, with no spaces or further lines"
        raise SettingsError(f"{where} must hold one key: {form}")


def _where_variable(setting: str, variable: str) -> str:
    return f"{setting}_env: the environment variable {_shown(variable)}"


def _shown(variable: str) -> str:
    """People paste the key itself here, so it is shown only if it looks like a name."""
    return variable if _VARIABLE_NAME.fullmatch(variable) else "that it names"


def _read(path: Path, where: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"{where}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{where} is not UTF-8 text") from None
