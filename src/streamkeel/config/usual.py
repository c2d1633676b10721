"""Filling in what an upstream's table leaves out, from its kind's usual variables."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streamkeel.config.keys import UnsetVariable
from streamkeel.config.presets import PRESETS, Preset
from streamkeel.config.table import SettingsError
from streamkeel.config.upstream import PLACE, Upstream, is_plain_url

_PLACE_IN_VARIABLE = re.compile(
    rf"({PLACE})|https://({PLACE})\.(?:openai|cognitiveservices|services\.ai)"
    r"\.azure\.com(?:/.*)?"
)
_OLLAMA_PORT = 11434


def filled_in(name: str, upstream: Upstream, env: Mapping[str, str]) -> Upstream:
    where, preset = f"upstreams.{name}", PRESETS[upstream.kind]
    if _takes_usual_key(upstream, preset):
        if variable := first_set(preset.key_variables, env):
            upstream = replace(upstream, api_key_env=variable)
        elif preset.needs_key and not upstream.base_url:
            raise _no_key(where, preset)
    if preset.place and not (upstream.base_url or getattr(upstream, preset.place)):
        upstream = replace(upstream, **{preset.place: _place(where, preset, env)})
    return upstream


def first_set(variables: Iterable[str], env: Mapping[str, str]) -> str | None:
    return next((name for name in variables if env.get(name, "").strip()), None)


def usual_upstream(kind: str, env: Mapping[str, str]) -> Upstream:
    """With no table for it: where the provider's own tools would go from this shell.

    A key that was meant for another address must not go to the vendor's.
    """
    preset = PRESETS[kind]
    url = env.get(preset.url_variable, "").strip()
    if not url:
        return Upstream(kind)
    if kind == "ollama":
        url = _ollama_url(url)
    if not is_plain_url(url):
        raise SettingsError(
            f"{preset.url_variable} is not http(s)://HOST[:PORT][/PATH]"
        )
    return Upstream(kind, url, api_key_env=first_set(preset.key_variables, env))


def _takes_usual_key(upstream: Upstream, preset: Preset) -> bool:
    if upstream.key_sources or upstream.pass_client_credentials:
        return False
    if not preset.key_variables:
        return False
    # A protocol's kind at another address is someone else's server.
    return bool(preset.url) or not upstream.base_url


def _no_key(where: str, preset: Preset) -> UnsetVariable:
    usual = " or ".join(preset.key_variables)
    problem = f"it has no key; set api_key_env or api_key_file, or the variable {usual}"
    return UnsetVariable(f"{where}: {problem}", preset.key_variables[0])


def _place(where: str, preset: Preset, env: Mapping[str, str]) -> str:
    variable = first_set(preset.place_variables, env)
    if variable is None:
        usual = " or ".join(preset.place_variables)
        problem = f"it has no {preset.place}; set that, or the variable {usual}"
        raise UnsetVariable(f"{where}: {problem}", preset.place_variables[0])
    found = _PLACE_IN_VARIABLE.fullmatch(env[variable].strip())
    if found is None:
        advice = f"set {preset.place} or base_url"
        raise SettingsError(f"{where}: {variable} names no {preset.place}; {advice}")
    return found[1] or found[2]


def _ollama_url(host: str) -> str:
    """Ollama's variable also tells its server where to listen, so it is often bare."""
    if "://" in host:
        return host.replace("//0.0.0.0", "//127.0.0.1").rstrip("/") + "/v1"
    host = re.sub(r"^(0\.0\.0\.0|\[::\]|(?=:\d+$))", "127.0.0.1", host).rstrip("/")
    if not re.search(r":\d+$", host):
        host += f":{_OLLAMA_PORT}"
    return f"http://{host}/v1"
