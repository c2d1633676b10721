"""Settings made ready for use: keys read, and routes resolved to targets."""

from collections.abc import Mapping
from functools import lru_cache

from streamkeel.config.choice import split_target
from streamkeel.config.keys import Key, read_key, read_pool
from streamkeel.config.settings import (
    Recovery,
    Route,
    Settings,
    SettingsError,
    Upstream,
    default_path,
)
from streamkeel.config.usual import filled_in, usual_routes
from streamkeel.core.events import Stop
from streamkeel.core.prompt import Prompt
from streamkeel.core.target import Target
from streamkeel.providers import PROVIDERS
from streamkeel.providers.base import Provider
from streamkeel.providers.key_ring import PoolRing
from streamkeel.routing.models import facts_on
from streamkeel.routing.routes import Routes


class NoUpstream(SettingsError):
    """Neither a file nor the command line says where requests go."""


class Config:
    """Never changed once built: a reload makes a new one, and requests keep the old."""

    def __init__(
        self, settings: Settings, env: Mapping[str, str], only_key: Key | None = None
    ) -> None:
        """A pool that holds `only_key` is cut down to it, so that it can be tried."""
        self.settings = settings
        self.client_key = read_key(
            "client_key", settings.client_key_env, settings.client_key_file, env
        )
        self.relay_key = read_key("relay.key", None, settings.relay.key_file, env)
        upstreams = settings.upstreams or _default_upstreams(env)
        self.providers = {
            name: _provider(name, upstream, env, only_key)
            for name, upstream in upstreams.items()
        }
        self.routes = _with_defaults(settings.routes, self.providers)
        self._check_routes()
        self._routes = Routes(self.routes)
        self.offered = self._routes.offered
        self.target = lru_cache(maxsize=256)(self._target)
        self.targets = lru_cache(maxsize=256)(self._targets)

    @property
    def passes_credentials(self) -> bool:
        return any(provider.passes_credentials for provider in self.providers.values())

    def targets_for(self, prompt: Prompt) -> tuple[Target, ...]:
        """As `targets` for its model, unless its role or its size has a route."""
        if self._routes.has_conditions:
            if named := self._routes.by_condition(prompt):
                return tuple(self.target(*each) for each in named)
        return self.targets(prompt.model)

    def succeed(self, earlier: "Config") -> None:
        """After a reload: go on from what `earlier` has learnt of the keys."""
        for name, provider in self.providers.items():
            old = earlier.providers.get(name)
            if old and old.base_url == provider.base_url:
                provider.pool.memory = old.pool.memory

    def _target(self, upstream: str, model: str) -> Target:
        provider = self.providers[upstream].serving(model)
        facts = facts_on(provider, model, self.settings.models)
        dialect, origin = provider.dialect_given(model, facts), provider.origin(model)
        target = Target(provider, model, facts, dialect, origin)
        if not provider.pool.keys:
            return target
        return PoolRing(provider, target).first

    def _targets(self, model: str) -> tuple[Target, ...]:
        """In failover order; none if no route matches."""
        return tuple(self.target(*named) for named in self._routes.for_model(model))

    def _check_routes(self) -> None:
        for index, route in enumerate(self.routes):
            for name, model in map(split_target, route.targets):
                if name not in self.providers:
                    problem = _no_such_upstream(name, self.providers)
                    raise SettingsError(f"routes[{index}]: {problem}")
                if model and self.providers[name].is_relay:
                    raise SettingsError(
                        f"{name}/{model}: a relay passes the client's model on, and "
                        f"the far end's routes choose; write only {name}"
                    )


def cut_stop(recovery: Recovery) -> Stop:
    """How a reply that nothing mended is to end."""
    return Stop.END if recovery.stop_reason == "end_turn" else Stop.LIMIT


def _no_such_upstream(name: str, providers: Mapping[str, Provider]) -> str:
    problem = f"no upstream is named {name!r} (known: {', '.join(providers)})"
    if "," in name:
        return f"{problem}; write a target as upstream/model"
    if name in PROVIDERS:
        return f'{problem}; add [upstreams.{name}] with kind = "{name}"'
    return problem


def _provider(
    name: str, upstream: Upstream, env: Mapping[str, str], only_key: Key | None
) -> Provider:
    upstream = filled_in(name, upstream, env)
    keys = read_pool(f"upstreams.{name}.api_key", upstream, env)
    if only_key and only_key in keys:
        keys = [only_key]
    provider = PROVIDERS[upstream.kind](name, upstream, keys, env)
    provider.check()
    return provider


def _default_upstreams(env: Mapping[str, str]) -> dict[str, Upstream]:
    if not env.get("GEMINI_API_KEY"):
        raise NoUpstream(
            "no upstream: name one with --model, set GEMINI_API_KEY, or add "
            f"[upstreams.NAME] to the settings file ({default_path()}, unless --config "
            "names another)"
        )
    return {"google": Upstream("gemini", api_key_env="GEMINI_API_KEY")}


def _with_defaults(
    routes: tuple[Route, ...], providers: Mapping[str, Provider]
) -> tuple[Route, ...]:
    """A single upstream needs no route for ordinary requests."""
    if not all(route.is_conditional for route in routes):
        return routes
    if len(providers) > 1:
        raise SettingsError(
            "with more than one upstream, add [[routes]] to say which model goes "
            "where; at least one must have no role and no min_tokens"
        )
    [(name, provider)] = providers.items()
    return *routes, *usual_routes(name, provider.settings.kind)
