"""Which targets a request goes to, by name."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache

from streamkeel.config.choice import split_target
from streamkeel.config.settings import Route
from streamkeel.core.prompt import Prompt

# Claude Code's model picker hides any id that lacks one of these.
_SHOWN_BY_PICKER = re.compile("claude|anthropic")
Named = tuple[str, str]  # an upstream, and its name for a model


class Routes:
    """The first route that fits a request wins.

    But a route for everything says least, wherever it stands. It gives way to one for
    the request's role or size, and then to a target that the request names.
    """

    def __init__(self, routes: Sequence[Route]) -> None:
        self._routes = routes
        self._by_name = [route for route in routes if not route.is_conditional]
        self.has_conditions = len(self._by_name) < len(routes)
        self.offered = self._offered()  # the ids that /v1/models lists

    def for_model(self, model: str) -> list[Named]:
        """In failover order, and by the name alone; none if no route matches."""
        if route := self.offered.get(model):
            return _resolved(route, route.match)
        route = self._first_route(model)
        if route is None or route.is_for_everything:
            if self._is_routed_to(*split_target(model)):
                return [split_target(model)]
        if route is None:
            return []
        return _resolved(route, model)

    def by_condition(self, prompt: Prompt) -> list[Named]:
        """None, unless the first route that fits is for a role or a size."""
        # Each takes a pass over the prompt, so it is made only if a route asks.
        role = cache(lambda: prompt.client.purpose_of(prompt))
        tokens = cache(prompt.estimate_tokens)
        model = prompt.model
        if offered := self.offered.get(model):
            model = offered.match
        for route in self._routes:
            if route.is_for_everything or not fnmatchcase(model, route.match.strip()):
                continue
            if not route.is_conditional:
                break
            if _is_met(route, role, tokens):
                return _resolved(route, self._without_upstream(model))
        return []

    def _without_upstream(self, model: str) -> str:
        upstream, name = split_target(model)
        return name if self._is_routed_to(upstream, name) else model

    def _first_route(self, model: str) -> Route | None:
        matching = (r for r in self._by_name if fnmatchcase(model, r.match.strip()))
        return next(matching, None)

    def _is_routed_to(self, upstream: str, model: str) -> bool:
        """Naming a target must not reach a model that no route does."""
        if not model:
            return False
        listed = (split_target(t) for route in self._routes for t in route.targets)
        if (upstream, model) in listed:
            return True
        route = self._first_route(model)
        return route is not None and (upstream, "") in map(split_target, route.targets)

    def _offered(self) -> dict[str, Route]:
        offered: dict[str, Route] = {}
        for route in self._by_name:
            if not is_one_name(route.match):
                continue
            if not _SHOWN_BY_PICKER.search(route.match):
                offered.setdefault(f"anthropic/{route.match}", route)
            elif route is self._first_route(route.match):
                offered[route.match] = route
        for target in (target for route in self._routes for target in route.targets):
            if split_target(target)[1]:
                name = target.strip()
                offered.setdefault(f"anthropic/{name}", Route(name, (target,)))
        return offered


def is_one_name(glob: str) -> bool:
    return not re.search(r"[*?\[]", glob)


def _is_met(
    route: Route, role: Callable[[], str | None], tokens: Callable[[], int]
) -> bool:
    if route.role and route.role != role():
        return False
    return not route.min_tokens or tokens() >= route.min_tokens


def _resolved(route: Route, asked: str) -> list[Named]:
    named = map(split_target, route.targets)
    return [(upstream, own or asked) for upstream, own in named]
