"""Filling in what an upstream's table leaves out, from its kind's usual variables."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from streamkeel.config.address import base_of
from streamkeel.config.keys import UnsetVariable
from streamkeel.config.presets import PRESETS, Preset
from streamkeel.config.settings import Route
from streamkeel.config.table import SettingsError
from streamkeel.config.upstream import PLACE, Upstream, is_plain_url

_PLACE_IN_VARIABLE = re.compile(
    rf"({PLACE})|https://({PLACE})\.(?:openai|cognitiveservices|services\.ai)"
    r"\.azure\.com(?:/.*)?"
)
_OLLAMA_PORT = 11434


def filled_in(name: str, upstream: Upstream, env: Mapping[str, str]) -> Upstream:
    where, preset = f"upstreams.{name}", PRESETS[upstream.kind]
    if upstream.base_url:
        upstream = replace(upstream, base_url=base_of(upstream.kind, upstream.base_url))
    if variable := usual_key_variable(upstream, env):
        _check_whose_key(where, preset, variable, env)
        upstream = replace(upstream, api_key_env=variable)
    elif _takes_usual_key(upstream) and _cannot_go_without_key(upstream):
        raise _no_key(where, preset)
    if preset.place and not (upstream.base_url or getattr(upstream, preset.place)):
        place = _place(where, preset, _place_variables(upstream), env)
        upstream = replace(upstream, **{preset.place: place})
    return upstream


def first_set(variables: Iterable[str], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)


def usual_key_variable(upstream: Upstream, env: Mapping[str, str]) -> str | None:
    """The one that holds its key, if its table names none."""
    if not _takes_usual_key(upstream):
        return None
    return first_set(PRESETS[upstream.kind].key_variables, env)


def usual_upstream(kind: str, env: Mapping[str, str]) -> Upstream:
    """With no table for it: where the provider's own tools would go from this shell."""
    preset = PRESETS[kind]
    variable = first_set(preset.url_variables, env)
    if variable is None:
        return Upstream(kind)
    url = env[variable].strip()
    if kind == "ollama":
        url = _ollama_url(url)
    if not is_plain_url(url):
        raise SettingsError(f"{variable} is not http(s)://HOST[:PORT][/PATH]")
    return Upstream(kind, url, api_key_env=first_set(preset.key_variables, env))


def usual_routes(name: str, kind: str) -> tuple[Route, ...]:
    """For an upstream that takes every request."""
    preset = PRESETS[kind]
    own = Route(preset.own_models, (name,))
    if preset.usual_model is None:
        return (own,)
    return own, Route("*", (f"{name}/{preset.usual_model}",))


def _takes_usual_key(upstream: Upstream) -> bool:
    preset = PRESETS[upstream.kind]
    if upstream.key_sources or upstream.pass_client_credentials:
        return False
    return bool(preset.key_variables) and upstream.is_the_vendors


def _cannot_go_without_key(upstream: Upstream) -> bool:
    """A proxy may add the key itself, and a header may hold it."""
    preset = PRESETS[upstream.kind]
    if not upstream.base_url:
        return preset.needs_key
    is_its_host = urlsplit(upstream.base_url).netloc == urlsplit(preset.url).netloc
    return preset.needs_key and is_its_host and not upstream.headers


def _check_whose_key(
    where: str, preset: Preset, variable: str, env: Mapping[str, str]
) -> None:
    """A key that was meant for another address must not go to the vendor's."""
    if elsewhere := first_set(preset.url_variables, env):
        raise SettingsError(
            f"{where}: {elsewhere} is set, so {variable} may be another server's key; "
            f'to use it, add api_key_env = "{variable}", and base_url for that server'
        )


def _no_key(where: str, preset: Preset) -> UnsetVariable:
    usual = " or ".join(preset.key_variables)
    problem = f"it has no key; set api_key_env or api_key_file, or the variable {usual}"
    return UnsetVariable(f"{where}: {problem}", preset.key_variables[0])


def _place_variables(upstream: Upstream) -> tuple[str, ...]:
    """One tool's key must not go to the resource that another tool uses."""
    preset = PRESETS[upstream.kind]
    if preset.keys_have_places and upstream.api_key_env in preset.key_variables:
        position = preset.key_variables.index(upstream.api_key_env)
        return (preset.place_variables[position],)
    return preset.place_variables


def _place(
    where: str, preset: Preset, variables: tuple[str, ...], env: Mapping[str, str]
) -> str:
    variable = first_set(variables, env)
    if variable is None:
        usual = " or ".join(variables)
        problem = f"it has no {preset.place}; set that, or the variable {usual}"
        raise UnsetVariable(f"{where}: {problem}", variables[0])
    found = _PLACE_IN_VARIABLE.fullmatch(env[variable].strip())
    if found is None:
        advice = f"set {preset.place} or base_url"
        raise SettingsError(f"{where}: {variable} names no {preset.place}; {advice}")
    return found[1] or found[2]


def _ollama_url(host: str) -> str:
    """Ollama's variable also tells its server where to listen, so it is often bare."""
    if "://" in host:
        url = host.replace("//0.0.0.0", "//127.0.0.1").rstrip("/")
        return url.removesuffix("/v1") + "/v1"
    host = re.sub(r"^(0\.0\.0\.0|\[::\]|(?=:\d+$))", "127.0.0.1", host).rstrip("/")
    if not re.search(r":\d+$", host):
        host += f":{_OLLAMA_PORT}"
    return f"http://{host}/v1"
