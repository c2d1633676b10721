"""The settings file: its shape, its defaults, and errors that name what is wrong."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from streamkeel.config import paths
from streamkeel.core.level import Level

Seconds = Annotated[float, Meta(gt=0, le=10**7)]
Count = Annotated[int, Meta(gt=0)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}$")]
UpstreamKind = Literal[
    "gemini", "vertex", "anthropic", "openai", "openai-responses", "streamkeel"
]
T = TypeVar("T")
NO_HOME = Path("/nonexistent")
CONFIG_HELP = "the settings file (default: ~/.config/streamkeel/config.toml)"


class SettingsError(Exception):
    """The message says what is wrong, for the person who wrote the file."""


class Table(Struct, forbid_unknown_fields=True, frozen=True):
    """A table of the file. A key that it does not declare is an error."""


class Upstream(Table, frozen=True):
    """One provider's address, and where its credentials are."""

    kind: UpstreamKind
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    pass_client_credentials: bool = False
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    project: str | None = None
    location: Annotated[str, Meta(pattern="^[a-z0-9-]+$")] = "global"
    credentials_file: str | None = None
    http2: bool = True
    background: bool = False
    certificate_sha256: Sha256 | None = None
    allow_plain_http: bool = False


class Route(Table, frozen=True):
    """Where requests go for the models that `match`, in order of preference."""

    match: str
    targets: Annotated[tuple[str, ...], Meta(min_length=1)]


class Model(Table, frozen=True):
    """Facts about the upstream models that `match`, in place of the built-in ones."""

    match: str
    max_output: Count | None = None
    prefill: bool | None = None
    thinking_levels: tuple[Level, ...] | None = None
    thinking_budget: tuple[int, int] | None = None
    media_in_results: bool | None = None
    search_with_tools: bool | None = None
    signed_calls: bool | None = None
    sampling: bool | None = None
    needs_reasoning: bool | None = None
    continues: bool | None = None
    thinking_switch: bool | None = None
    cache_mark: bool | None = None
    cache_key: bool | None = None
    think_tags: bool | None = None
    streams_calls: bool | None = None


class Recovery(Table, frozen=True):
    """How often a failed reply is asked for again, and how a cut one ends."""

    attempts: Annotated[int, Meta(ge=0, le=100)] = 3
    stop_reason: Literal["max_tokens", "end_turn"] = "max_tokens"
    lower_effort: bool = True


class Timeouts(Table, frozen=True):
    """The clocks of a request, and of the drain at shutdown, in seconds."""

    keepalive: Seconds = 3
    idle: Seconds = 300
    total: Seconds = 3600
    drain: Annotated[float, Meta(ge=0, le=10**7)] = 30


class LimitSettings(Table, frozen=True):
    """What all open requests together may take."""

    open_requests: Count = 10_000
    buffered_mb: Count = 1024


class LogSettings(Table, frozen=True):
    """The form of the gateway's log lines."""

    format: Literal["text", "json"] = "text"


class RecordingSettings(Table, frozen=True):
    """Which exchanges are saved for replay, and where."""

    directory: str
    keep: Literal["failed", "all"] = "failed"
    max_mb: Count = 256


class RelaySettings(Table, frozen=True):
    """This gateway as the far end of a relay pair."""

    grace: Seconds = 120
    listen: str | None = None  # with TLS
    certificate_file: str | None = None
    private_key_file: str | None = None
    key_file: str | None = None  # for near ends; it opens nothing but the relay


class LedgerSettings(Table, frozen=True):
    """The record of what each upstream request cost."""

    enabled: bool = True
    max_mb: Count = 256


class Agy(Table, frozen=True):
    """The real agy, and the limits within which its results are corrected."""

    binary: str | None = None
    conversations: tuple[str, ...] | None = None
    binary_sha256: tuple[Sha256, ...] | None = None
    log_file: str | None = None


class Settings(Table, frozen=True):
    """The whole file."""

    listen: str = "127.0.0.1:8787"
    client_key_env: str | None = None
    client_key_file: str | None = None
    upstreams: dict[str, Upstream] = {}
    routes: tuple[Route, ...] = ()
    models: tuple[Model, ...] = ()
    recovery: Recovery = Recovery()
    timeouts: Timeouts = Timeouts()
    limits: LimitSettings = LimitSettings()
    log: LogSettings = LogSettings()
    recording: RecordingSettings | None = None
    relay: RelaySettings = RelaySettings()
    ledger: LedgerSettings = LedgerSettings()
    agy: Agy = Agy()


def home(env: Mapping[str, str]) -> Path:
    """For a user who has none, such as a service's, a folder that does not exist."""
    try:
        return Path(env.get("HOME") or Path.home())
    except RuntimeError:
        return NO_HOME


def default_path() -> Path:
    folder = paths.config_folder()
    if folder is None:
        folder = NO_HOME / ".config" / "streamkeel"
    return folder / "config.toml"


def file_in_use(given: Path | None) -> Path | None:
    """`given`, or else the default file if there is one."""
    if given is not None:
        return given
    default = default_path()
    if os.path.exists(default):  # Path.exists raises if the home is another user's
        return default
    return None


def load(path: Path | None) -> Settings:
    """Read `path`, or else the default file if there is one."""
    path = file_in_use(path)
    if path is None:
        return Settings()
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None


def parse(text: str) -> Settings:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"not valid TOML: {error}") from None
    # msgspec's errors leave out a dict's keys, so each upstream is checked by name.
    if isinstance(upstreams := tables.get("upstreams"), dict):
        for name, table in upstreams.items():
            _check_upstream(name, _convert(table, Upstream, f"upstreams.{name}: "))
    settings = _convert(tables, Settings)
    split_address(settings.listen)
    if settings.client_key_env and settings.client_key_file:
        raise SettingsError("set client_key_env or client_key_file, not both")
    return settings


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if host and _is_port(port):
        return host.strip("[]"), int(port)
    raise SettingsError(f"listen: {address!r} is not HOST:PORT, such as 127.0.0.1:8787")


def _is_port(text: str) -> bool:
    if not text.isdecimal():
        return False
    return int(text) < 65536


def _convert(table: object, shape: type[T], where: str = "") -> T:
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        text = str(error).replace("Object contains unknown field", "unknown key")
        text = text.replace("Object missing required field", "missing key")
        text = text.replace("`$.", "`")
        raise SettingsError(where + text + _hint(text)) from None


def _hint(problem: str) -> str:
    """What to write instead, for the slips that msgspec only names."""
    if unknown := re.match(r"unknown key `(.*?)`", problem):
        return _hint_for_unknown_key(unknown[1])
    if choice := re.match(r"Invalid enum value .*?(\w+)(\[\d+\])?`$", problem):
        choices = _choices(_types_by_key()[choice[1]])
        return f"; use one of {', '.join(choices)}"
    single_brackets = r"Expected `array`, got `object` - at `(routes|models)`"
    if table := re.fullmatch(single_brackets, problem):
        return f"; write [[{table[1]}]]"
    return ""


def _hint_for_unknown_key(key: str) -> str:
    from difflib import get_close_matches

    if key in ("listen", "client_key_env", "client_key_file"):
        return "; it goes above the first table"
    known = _types_by_key()
    if key in known:
        return "; it belongs in another table"
    if similar := get_close_matches(key, known, n=1):
        return f"; did you mean `{similar[0]}`?"
    return ""


def _types_by_key() -> dict[str, object]:
    types: dict[str, object] = {}
    for table in Table.__subclasses__():
        types.update(table.__annotations__)
    return types


def _choices(annotation: object) -> list[str]:
    """The words of each Literal in `annotation`, however deep it lies."""
    if isinstance(annotation, str):
        return [annotation]
    return [word for part in get_args(annotation) for word in _choices(part)]


_KEYS_OF_ONE_KIND = {
    "pass_client_credentials": "anthropic",
    "max_tokens_field": "openai",
    "project": "vertex",
    "credentials_file": "vertex",
    "certificate_sha256": "streamkeel",
    "allow_plain_http": "streamkeel",
}


def _check_upstream(name: str, upstream: Upstream) -> None:
    where = f"upstreams.{name}"
    if "/" in name:
        raise SettingsError(
            f"{where}: a name cannot hold '/', "
            "which parts upstream from model in a target"
        )
    for key, kind in _KEYS_OF_ONE_KIND.items():
        if getattr(upstream, key) and upstream.kind != kind:
            raise SettingsError(f'{where}: {key} is only for kind = "{kind}"')
    _check_key_source(where, upstream)
    if upstream.base_url is None:
        return
    if not _is_plain_url(upstream.base_url.strip()):
        raise SettingsError(
            f"{where}: base_url must be http(s)://HOST[:PORT][/PATH], "
            "with no user or query"
        )


def _check_key_source(where: str, upstream: Upstream) -> None:
    sources = (
        upstream.api_key_env,
        upstream.api_key_file,
        upstream.pass_client_credentials,
    )
    given = [source for source in sources if source]
    if len(given) > 1:
        raise SettingsError(
            f"{where}: set only one of "
            "api_key_env, api_key_file and pass_client_credentials"
        )
    if given and upstream.kind == "vertex":
        raise SettingsError(
            f"{where}: vertex takes Google credentials (credentials_file), "
            "not an API key"
        )


def _is_plain_url(text: str) -> bool:
    if " " in text or not text.isprintable():
        return False
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        return False
    if url.scheme not in ("http", "https"):
        return False
    if not url.hostname:
        return False
    if port == 0:
        return False
    return not any((url.username, url.query, url.fragment))
