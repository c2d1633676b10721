"""The environment in which a command finds a private gateway, and no way around it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from streamkeel.platforms.shells import variable_name

_SHORTEST_SECRET = 12  # a stand-in such as "none" may be any variable's value


class UpstreamKeys(NamedTuple):
    """What the gateway holds, and the command must not."""

    variables: Collection[str]
    values: Collection[str]
    passes_credentials: bool  # some upstream takes the client's own


class Doorway(NamedTuple):
    """Where the private gateway listens, and the key that it wants."""

    url: str
    key: str
    models: tuple[str, ...] = ()  # the names that its routes offer


class Launch(NamedTuple):
    """A command line, and its whole environment."""

    command: list[str]
    env: dict[str, str]


def without_keys(env: Mapping[str, str], keys: UpstreamKeys) -> dict[str, str]:
    secrets = {value for value in keys.values if len(value) >= _SHORTEST_SECRET}
    variables = set(map(variable_name, keys.variables))
    return {
        name: value
        for name, value in env.items()
        if name not in variables and value.strip() not in secrets
    }


def without_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Programs differ in which spelling they read."""
    exempt = dict(env)
    for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
        hosts = (env.get(name) or env.get(other, "")).strip()
        if hosts != "*":
            hosts = f"{hosts},127.0.0.1".lstrip(",")
        exempt[name] = hosts
    return exempt
