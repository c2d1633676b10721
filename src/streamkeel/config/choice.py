"""`--model PROVIDER[/MODEL]`: settings that send every request to one provider."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamkeel.config.presets import PRESETS
from streamkeel.config.settings import Route, Settings, SettingsError, Upstream
from streamkeel.config.usual import usual_routes, usual_upstream

MODEL_HELP = (
    "send every request to this provider, such as openrouter/qwen/qwen3-coder; "
    f"PROVIDER is an upstream of the settings file, or one of {', '.join(PRESETS)}"
)
# As LiteLLM, OpenRouter and OpenCode spell them.
_OTHER_NAMES = {
    "google": "gemini",
    "vertex_ai": "vertex",
    "azure_ai": "azure",
    "amazon-bedrock": "bedrock",
    "ollama_chat": "ollama",
    "lm_studio": "lmstudio",
    "moonshotai": "moonshot",
    "mistralai": "mistral",
    "x-ai": "xai",
    "z-ai": "zai",
}


def split_target(target: str) -> tuple[str, str]:
    upstream, _, model = target.partition("/")
    return upstream.strip(), model.strip()


def kind_named(provider: str) -> str | None:
    kind = _OTHER_NAMES.get(provider.lower(), provider.lower())
    return kind if kind in PRESETS else None


def with_model(given: Settings, choice: str | None, env: Mapping[str, str]) -> Settings:
    """The file's other upstreams are left out, so no prompt can reach them."""
    if choice is None:
        return given
    provider, model = split_target(choice)
    name, upstream = _upstream(provider, given.upstreams, env)
    routes = _routes_to(name, upstream.kind, given.routes)
    if model:
        routes = (Route("*", (f"{name}/{model}",)),)
    return replace(given, upstreams={name: upstream}, routes=routes)


def _upstream(
    provider: str, upstreams: Mapping[str, Upstream], env: Mapping[str, str]
) -> tuple[str, Upstream]:
    if provider in upstreams:
        return provider, upstreams[provider]
    kind = kind_named(provider)
    if kind is None:
        raise SettingsError(f"--model: {_unknown(provider, [*upstreams, *PRESETS])}")
    same = [
        name
        for name, upstream in upstreams.items()
        if upstream.kind == kind and upstream.is_the_vendors
    ]
    if len(same) > 1:
        raise SettingsError(
            f"--model: name one of {', '.join(same)} in place of {kind}"
        )
    if same:
        return same[0], upstreams[same[0]]
    return kind, usual_upstream(kind, env)


def _routes_to(name: str, kind: str, routes: tuple[Route, ...]) -> tuple[Route, ...]:
    """Its part of the routes, and a way for what they sent elsewhere."""
    kept = []
    for route in routes:
        if targets := tuple(t for t in route.targets if split_target(t)[0] == name):
            kept.append(replace(route, targets=targets))
    if any(route.is_for_everything for route in kept):
        return tuple(kept)
    # A narrow route's model may be a small one, so it is the last resort.
    if PRESETS[kind].usual_model or not kept:
        return *kept, *usual_routes(name, kind)
    by_name = [route for route in kept if not route.is_conditional]
    return *kept, Route("*", (by_name or kept)[-1].targets)


def _unknown(provider: str, names: list[str]) -> str:
    from difflib import get_close_matches

    problem = f"no provider is named {provider!r}"
    if "," in provider:
        return f"{problem}; write PROVIDER/MODEL, with a slash"
    if similar := get_close_matches(provider, names, n=1, cutoff=0.75):
        return f"{problem}; did you mean {similar[0]}?"
    known = ", ".join(dict.fromkeys(names))
    return f"{problem}; write PROVIDER/MODEL, with one of {known}"
