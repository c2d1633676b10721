"""Settings made ready for use: keys read, and routes resolved to targets."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from streamkeel.config.keys import read_key
from streamkeel.config.settings import (
    Recovery,
    Route,
    Settings,
    SettingsError,
    Upstream,
    default_path,
)
from streamkeel.core.events import Stop
from streamkeel.core.target import Target
from streamkeel.providers import PROVIDERS
from streamkeel.providers.base import Provider
from streamkeel.routing.models import facts_on

# Claude Code's model picker hides any id that lacks one of these.
_SHOWN_BY_PICKER = re.compile("claude|anthropic")


class Config:
    """Never changed once built: a reload makes a new one, and requests keep the old."""

    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        self.settings = settings
        self.client_key = read_key(
            "client_key", settings.client_key_env, settings.client_key_file, env
        )
        upstreams = settings.upstreams or _default_upstreams(env)
        self.providers = {
            name: _provider(name, upstream, env) for name, upstream in upstreams.items()
        }
        self.routes = settings.routes or _default_routes(self.providers)
        self._check_routes()
        self.offered = self._offered()
        self.targets = lru_cache(maxsize=256)(self._targets)

    @property
    def passes_credentials(self) -> bool:
        return any(provider.passes_credentials for provider in self.providers.values())

    def target(self, upstream: str, model: str) -> Target:
        provider = self.providers[upstream]
        facts = facts_on(provider, model, self.settings.models)
        dialect, origin = provider.dialect(model), provider.origin(model)
        return Target(provider, model, facts, dialect, origin)

    def _check_routes(self) -> None:
        for index, route in enumerate(self.routes):
            for name, _ in map(split_target, route.targets):
                if name not in self.providers:
                    known = ", ".join(self.providers)
                    problem = f"no upstream is named {name!r} (known: {known})"
                    raise SettingsError(f"routes[{index}]: {problem}")

    def _targets(self, model: str) -> tuple[Target, ...]:
        """In failover order; none if no route matches."""
        if route := self.offered.get(model):
            return self._resolved(route, route.match)
        route = self._first_route(model)
        # A target's own name says more than a route for everything does.
        if route is None or route.match.strip() == "*":
            upstream, name = split_target(model)
            if self._is_routed_to(upstream, name):
                return (self.target(upstream, name),)
        if route is None:
            return ()
        return self._resolved(route, model)

    def _first_route(self, model: str) -> Route | None:
        matching = (r for r in self.routes if fnmatchcase(model, r.match.strip()))
        return next(matching, None)

    def _resolved(self, route: Route, asked: str) -> tuple[Target, ...]:
        named = map(split_target, route.targets)
        return tuple(self.target(upstream, own or asked) for upstream, own in named)

    def _is_routed_to(self, upstream: str, model: str) -> bool:
        """Naming a target must not reach a model that no route does."""
        if not model:
            return False
        listed = (split_target(t) for route in self.routes for t in route.targets)
        if (upstream, model) in listed:
            return True
        route = self._first_route(model)
        return route is not None and (upstream, "") in map(split_target, route.targets)

    def _offered(self) -> dict[str, Route]:
        """The ids that /v1/models lists."""
        offered: dict[str, Route] = {}
        for route in self.routes:
            if not is_one_name(route.match):
                continue
            if not _SHOWN_BY_PICKER.search(route.match):
                offered.setdefault(f"anthropic/{route.match}", route)
            elif route is self._first_route(route.match):
                offered[route.match] = route
        for target in (target for route in self.routes for target in route.targets):
            if split_target(target)[1]:
                name = target.strip()
                offered.setdefault(f"anthropic/{name}", Route(name, (target,)))
        return offered


def cut_stop(recovery: Recovery) -> Stop:
    """How a reply that nothing mended is to end."""
    return Stop.END if recovery.stop_reason == "end_turn" else Stop.LIMIT


def is_one_name(glob: str) -> bool:
    return not re.search(r"[*?\[]", glob)


def split_target(target: str) -> tuple[str, str]:
    upstream, _, model = target.partition("/")
    return upstream.strip(), model.strip()


def _provider(name: str, upstream: Upstream, env: Mapping[str, str]) -> Provider:
    setting = f"upstreams.{name}.api_key"
    key = read_key(setting, upstream.api_key_env, upstream.api_key_file, env)
    provider = PROVIDERS[upstream.kind](name, upstream, key, env)
    provider.check()
    return provider


def _default_upstreams(env: Mapping[str, str]) -> dict[str, Upstream]:
    if not env.get("GEMINI_API_KEY"):
        raise SettingsError(
            "no upstream: set GEMINI_API_KEY, or add [upstreams.NAME] to the settings "
            f"file ({default_path()}, unless --config names another)"
        )
    return {"google": Upstream("gemini", api_key_env="GEMINI_API_KEY")}


def _default_routes(providers: Mapping[str, Provider]) -> tuple[Route, ...]:
    if len(providers) > 1:
        raise SettingsError(
            "with more than one upstream, add [[routes]] to say which model goes where"
        )
    [(name, provider)] = providers.items()
    own = Route(provider.own_models, (name,))
    if provider.usual_model is None:
        return (own,)
    return own, Route("*", (f"{name}/{provider.usual_model}",))
