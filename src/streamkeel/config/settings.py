"""The settings file: its shape, its defaults, and errors that name what is wrong."""

import os
import re
import sys
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from streamkeel.config import paths
from streamkeel.config.table import SettingsError as SettingsError
from streamkeel.config.table import Sha256, Table, convert
from streamkeel.config.upstream import Upstream as Upstream
from streamkeel.config.upstream import check_upstream
from streamkeel.core.client import Purpose
from streamkeel.core.level import Level
from streamkeel.platforms import files, folders

Seconds = Annotated[float, Meta(gt=0, le=10**7)]
Count = Annotated[int, Meta(gt=0)]
NO_HOME = Path("/nonexistent")
_ESCAPE_IN_PATH = re.compile(
    r'[^#]*(file|directory)\s*=\s*"(?=[A-Za-z]:\\|[~.]\\|\\\\)'
    r'([^"\\]|\\\\)*+\\(?!u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})'
)
_OTHERS_FILE = re.compile(r'"Providers"\s*:|^model_list:', re.MULTILINE)
CONFIG_HELP = f"the settings file (default: {folders.USUAL_CONFIG / 'config.toml'})"


class Route(Table, frozen=True):
    """Where requests go for the models that `match`, in order of preference."""

    match: str
    targets: Annotated[tuple[str, ...], Meta(min_length=1)]
    role: Purpose | None = None
    min_tokens: Count | None = None

    @property
    def is_conditional(self) -> bool:
        """Whether it looks at more than the model's name."""
        return bool(self.role or self.min_tokens)

    @property
    def is_for_everything(self) -> bool:
        return self.match.strip() == "*" and not self.is_conditional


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
    responses_api: bool | None = None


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
    upstreams: dict[str, Upstream] = field(default_factory=dict)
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
    return folders.home_folder(env) or NO_HOME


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
        settings = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    if any(upstream.api_key for upstream in settings.upstreams.values()):
        _make_private(path)
    return settings


def _make_private(path: Path) -> None:
    with suppress(OSError):  # it may be another user's, or on a read-only disk
        if files.make_private(path):
            said = f"{path} holds a key, so it is now readable only by its owner"
            print(f"streamkeel: {said}", file=sys.stderr)


def parse(text: str) -> Settings:
    _check_for_windows_slips(text)
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}"
        if _OTHERS_FILE.search(text):
            problem += "; docs/keys-and-routes.md has our words for other gateways'"
        raise SettingsError(problem) from None
    # msgspec's errors leave out a dict's keys, so each upstream is checked by name.
    if isinstance(upstreams := tables.get("upstreams"), dict):
        for name, table in upstreams.items():
            check_upstream(name, convert(table, Upstream, f"upstreams.{name}: "))
    settings = convert(tables, Settings)
    split_address(settings.listen)
    if settings.client_key_env and settings.client_key_file:
        raise SettingsError("set client_key_env or client_key_file, not both")
    _check_relay(settings)
    return settings


def _check_for_windows_slips(text: str) -> None:
    """TOML's own errors would not name the cause, and it finds a tab in "D:\\team"."""
    for number, line in enumerate(text.split("\n"), 1):
        if "\0" in line:
            raise SettingsError(
                f"line {number} is UTF-16, as PowerShell's >> adds it; "
                "paste the text with an editor instead"
            )
        if _ESCAPE_IN_PATH.match(line):
            raise SettingsError(
                f"line {number}: between double quotes, a backslash is an escape; "
                "put the path in single quotes"
            )


def _check_relay(settings: Settings) -> None:
    relay = settings.relay
    for_tls = (relay.listen, relay.certificate_file, relay.private_key_file)
    if any(for_tls) and not all(for_tls):
        raise SettingsError(
            "relay: set all of listen, certificate_file and private_key_file, or none"
        )
    if not relay.listen:
        return
    split_address(relay.listen, "relay.listen")
    if not (relay.key_file or settings.client_key_env or settings.client_key_file):
        raise SettingsError("relay: listen needs key_file, or a client key")


def split_address(address: str, setting: str = "listen") -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if host and _is_port(port):
        return host.strip("[]"), int(port)
    problem = f"{address!r} is not HOST:PORT, such as 127.0.0.1:8787"
    raise SettingsError(f"{setting}: {problem}")


def _is_port(text: str) -> bool:
    if not text.isdecimal():
        return False
    return int(text) < 65536
