"""An `[upstreams.NAME]` table, and what its keys must hold together."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from streamkeel.config.presets import PRESETS
from streamkeel.config.table import SettingsError, Sha256, Table

if TYPE_CHECKING:
    UpstreamKind = str
else:
    UpstreamKind = Literal[tuple(PRESETS)]
PLACE = "[A-Za-z0-9-]+"  # one part of a host's name
_Place = Annotated[str, Meta(pattern=f"^{PLACE}$")]

_OPENAIS_KINDS = ("openai", *(kind for kind, preset in PRESETS.items() if preset.url))
_KINDS_THAT_TAKE = {
    "api_key": ("streamkeel",),
    "pass_client_credentials": ("anthropic", "streamkeel"),
    "auth": ("anthropic",),
    "max_tokens_field": _OPENAIS_KINDS,
    "background": ("openai-responses", *_OPENAIS_KINDS),
    "project": ("vertex",),
    "credentials_file": ("vertex",),
    "resource": ("azure",),
    "region": ("bedrock",),
    "certificate_sha256": ("streamkeel",),
    "allow_plain_http": ("streamkeel",),
}
# As providers give it in their guides for Claude Code.
_FOR_CLAUDE_CODE = re.compile(r"[^/]/anthropic(/v1/messages)?/*\s*$")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_OUR_HEADERS = re.compile(
    r"host|via|connection|keep-alive|te|transfer-encoding|upgrade|expect"
    r"|accept-encoding|content-(length|type|encoding)|proxy-authorization"
)
# With another value in any of these, the reply would not be to the client's request.
_OUR_FIELDS = ("model", "stream", "messages", "contents", "input", "tools")


class Upstream(Table, frozen=True):
    """One provider's address, where its credentials are, and what each request gets."""

    kind: UpstreamKind
    base_url: str | None = None
    api_key_env: str | Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    api_key_file: str | None = None
    api_key: str | None = None
    pass_client_credentials: bool = False
    auth: Literal["x-api-key", "bearer"] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: dict[str, Any] = field(default_factory=dict)
    proxy: str | None = None
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    project: str | None = None
    location: Annotated[str, Meta(pattern="^[a-z0-9-]+$")] = "global"
    credentials_file: str | None = None
    resource: _Place | None = None
    region: _Place | None = None
    http2: bool = True
    background: bool = False
    certificate_sha256: Sha256 | None = None
    allow_plain_http: bool = False

    @property
    def key_variables(self) -> list[str]:
        names = self.api_key_env or ()
        if isinstance(names, str):
            names = (names,)
        return [name.strip() for name in names]

    @property
    def is_the_vendors(self) -> bool:
        """A protocol's kind at another address is someone else's server."""
        return bool(PRESETS[self.kind].url) or not self.base_url

    @property
    def key_sources(self) -> int:
        """How many of the settings that give a key are set."""
        return sum(map(bool, (self.api_key_env, self.api_key_file, self.api_key)))


def check_upstream(name: str, upstream: Upstream) -> None:
    try:
        if "/" in name:
            raise SettingsError(
                "a name cannot hold '/', which parts upstream from model in a target"
            )
        _check_kind(upstream)
        _check_key_source(upstream)
        _check_additions(upstream)
        if upstream.base_url is not None:
            _check_base_url(upstream.base_url)
    except SettingsError as error:
        raise SettingsError(f"upstreams.{name}: {error}") from None


def _check_kind(upstream: Upstream) -> None:
    if upstream.api_key and upstream.kind != "streamkeel":
        raise SettingsError(
            "api_key would keep a key in this file; "
            "name a variable in api_key_env, or a file in api_key_file"
        )
    for key, kinds in _KINDS_THAT_TAKE.items():
        if getattr(upstream, key) and upstream.kind not in kinds:
            listed = " or ".join(f'"{kind}"' for kind in kinds)
            raise SettingsError(f"{key} is only for kind = {listed}")
    preset = PRESETS[upstream.kind]
    if preset.place and upstream.location != "global":
        raise SettingsError(f'location is only for kind = "vertex"; use {preset.place}')
    is_only_openais = bool(preset.url) and not preset.claude_url
    if is_only_openais and _FOR_CLAUDE_CODE.search(upstream.base_url or ""):
        raise SettingsError(
            "base_url is an address for Anthropic's dialect; leave it out, "
            'or set kind = "anthropic" and api_key_env'
        )


def _check_key_source(upstream: Upstream) -> None:
    if upstream.kind == "streamkeel":  # its key opens the relay, whoever then pays
        if upstream.key_sources > 1:
            raise SettingsError("set only one of api_key, api_key_env and api_key_file")
    elif upstream.key_sources + upstream.pass_client_credentials > 1:
        raise SettingsError(
            "set only one of api_key_env, api_key_file and pass_client_credentials"
        )
    if upstream.key_sources and upstream.kind == "vertex":
        raise SettingsError(
            "vertex takes Google credentials (credentials_file), not an API key"
        )


def _check_additions(upstream: Upstream) -> None:
    for name in map(str.strip, upstream.headers):
        if not _HEADER_NAME.fullmatch(name):  # it is not shown, as it may hold a value
            raise SettingsError('headers: write each as x-name = "value"')
        if _OUR_HEADERS.fullmatch(name.lower()):
            raise SettingsError(f"headers: {name} is set by the gateway")
    if upstream.body and upstream.kind == "streamkeel":
        raise SettingsError("body: set it on the far end, for the upstream there")
    for name in _OUR_FIELDS:
        if name in upstream.body:
            raise SettingsError(f"body: {name} comes from the client and the route")


def _check_base_url(url: str) -> None:
    if "${" in url.partition("?")[0]:
        raise SettingsError("base_url: only its query can hold a ${NAME}")
    if not is_plain_url(url):
        raise SettingsError(
            "base_url must be http(s)://HOST[:PORT][/PATH][?QUERY], with no user"
        )


def is_plain_url(text: str) -> bool:
    text = text.strip()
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
    return not (url.username or url.password or url.fragment)
