"""What is known of each upstream model. `[[models]]` in the settings overrides it."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from streamkeel.config.settings import Model
from streamkeel.core.level import Level
from streamkeel.core.target import Facts
from streamkeel.protocols.gemini.dialect import Gemini
from streamkeel.protocols.responses.dialect import Responses
from streamkeel.providers.base import Provider

T = TypeVar("T")
_THREE: tuple[Level, ...] = ("low", "medium", "high")

_GEMINI_3 = Facts(
    65_536, thinking_levels=("minimal", *_THREE), signed_calls=True, prefill=True
)
_GEMINI_3_7 = replace(_GEMINI_3, thinking_levels=_THREE, prefill=False, sampling=False)
_GEMINI_NEWEST = replace(
    _GEMINI_3_7, thinking_levels=(*_THREE, "xhigh"), continues=True
)
_GEMINI_2 = Facts(65_536, prefill=True, media_in_results=False, search_with_tools=False)
_GEMMA_4 = replace(_GEMINI_2, max_output=32_768, thinking_levels=("minimal", "high"))
_CLAUDE_NEWEST = Facts(128_000, thinking_levels=(*_THREE, "xhigh", "max"))
_DEEPSEEK = Facts(65_536, thinking_levels=("low", "high", "max"), needs_reasoning=True)
_GPT_NEWEST = Facts(128_000, thinking_levels=(*_THREE, "xhigh"), sampling=False)

# The first match wins. A family's newest member comes last, for any unknown one.
_TABLE = {
    "gemini-2.5-pro*": replace(_GEMINI_2, thinking_budget=(128, 32_768)),
    "gemini-2.5-*": replace(_GEMINI_2, thinking_budget=(0, 24_576)),
    "gemini-[12].*": replace(_GEMINI_2, max_output=8_192),
    "gemini-3-pro*": replace(_GEMINI_3, thinking_levels=("low", "high")),
    "gemini-3.1-pro*": replace(_GEMINI_3, thinking_levels=_THREE),
    "gemini-3.5-flash-lite* gemini-3.6-flash*": replace(
        _GEMINI_3, prefill=False, sampling=False
    ),
    "gemini-3-flash* gemini-3.1-flash* gemini-3.5-flash*": _GEMINI_3,
    "gemini-3.[78]-* gemini-*-latest": _GEMINI_3_7,
    "gemini-4-argon* gemini-4-carbon*": replace(_GEMINI_NEWEST, thinking_levels=_THREE),
    "gemini-*": _GEMINI_NEWEST,
    "claude-*-4[-.]5*": Facts(64_000, prefill=True, thinking_levels=_THREE),
    "claude-*-4[-.]6*": replace(_CLAUDE_NEWEST, thinking_levels=(*_THREE, "max")),
    "claude-*": _CLAUDE_NEWEST,
    "gpt-oss*": Facts(thinking_levels=_THREE),
    "gpt-4.1*": Facts(32_768),
    "gpt-4o* chatgpt-4o*": Facts(16_384),
    "gpt-*-chat*": Facts(16_384, sampling=False),
    "gpt-[34]*": Facts(4_096),
    "o[134] o[134]-*": replace(_GPT_NEWEST, max_output=100_000, thinking_levels=_THREE),
    "gpt-5 gpt-5-*": replace(_GPT_NEWEST, thinking_levels=("minimal", *_THREE)),
    "gpt-5.1*": replace(_GPT_NEWEST, thinking_levels=("none", *_THREE)),
    "gpt-5.*": replace(_GPT_NEWEST, thinking_levels=("none", *_THREE, "xhigh")),
    "gpt-*": _GPT_NEWEST,
    "deepseek-chat": Facts(8_192, needs_reasoning=True),
    # These are served by others.
    "deepseek-r1* deepseek-v[23]* deepseek-coder*": Facts(thinking_levels=None),
    "deepseek-reasoner": _DEEPSEEK,
    "deepseek-*": replace(_DEEPSEEK, thinking_switch=True),
}
# Gemma has Gemini's protocol on Google's servers, and little else of it.
_ONLY_IN_GEMINIS_DIALECT = {
    "gemma-[123]*": replace(_GEMINI_2, max_output=8_192),
    "gemma*": _GEMMA_4,
    "*": _GEMINI_NEWEST,
}
# Everywhere but on Vertex, Gemini 3 answers to these names.
_SERVED_BY_GEMINI_3 = "gemini-2.5-pro* gemini-2.5-flash gemini-2.5-flash-preview*"
# On Vertex, every later Gemini can send a call's arguments in pieces.
_BEFORE_GEMINI_3 = "gemini-[12].*"
# These report reasoning in a field of their own, or not at all.
_WITHOUT_THINK_TAGS = "gpt-[0-9]* chatgpt-* o[134] o[134]-* claude-* gemini-*"
# On chat completions these take no tools while they reason, or are not served at all.
_NEEDS_RESPONSES = (
    "gpt-5.[4-9]* gpt-[6-9]*"
    " gpt-*-codex* codex-* gpt-*-pro* o[134]-pro* o[134]-deep-* o4-mini-deep-*"
)
_NEVER_RESPONSES = "gpt-*-chat* gpt-*audio* gpt-*realtime* gpt-*-search*"
_WITH_BOTH_APIS = (
    "api.openai.com/* *.api.openai.com/* *.azure.com/openai/v1"
    " bedrock-runtime.*/openai/v1 bedrock-mantle.*/openai/v1"
)
# The efforts that differ when a model is asked through Responses.
_LEVELS_IN_RESPONSES: dict[str, tuple[Level, ...]] = {
    "gpt-5-pro*": ("high",),
    "gpt-5.*-pro*": ("medium", "high", "xhigh"),
    "gpt-5.1-codex-max* gpt-5.[2-9]-codex*": (*_THREE, "xhigh"),
    "gpt-5-codex* gpt-5.1-codex*": _THREE,
    "gpt-5.[6-9]* gpt-6-sol* gpt-6-luna*": ("none", *_THREE, "xhigh", "max"),
    "gpt-[6-9]*": (*_THREE, "xhigh", "max"),
}
_UNKNOWN = Facts(thinking_levels=None)
# Bedrock's region and vendor: "global.anthropic.claude-opus-5-5".
_DOTTED_PREFIX = re.compile(r"\A(?:[a-z-]++\.)++")


def facts_on(provider: Provider, model: str, overrides: Sequence[Model]) -> Facts:
    look_up = partial(
        facts_for,
        model,
        overrides,
        on_gemini=isinstance(provider.dialect(model), Gemini),
        on_vertex=provider.serves_old_models,
        on_cloud=bool(provider.preset.claude_url),
        base_url=provider.base_url,
    )
    dialect = provider.dialect_given(model, look_up())
    return look_up(on_responses=isinstance(dialect, Responses))


def facts_for(
    model: str,
    overrides: Sequence[Model] = (),
    *,
    on_gemini: bool = False,
    on_vertex: bool = False,
    on_responses: bool = False,
    on_cloud: bool = False,
    base_url: str = "",
) -> Facts:
    """`on_gemini` is for any upstream that is reached in Gemini's dialect.

    `on_cloud` is for Azure and Bedrock, also at a private address.
    """
    # Routers put the vendor in front: "openai/gpt-5".
    vendor, _, name = model.lower().rpartition("/")
    name = _DOTTED_PREFIX.sub("", name)
    facts = _look_up(name, _TABLE)
    if facts is None and on_gemini:
        facts = _look_up(name, _ONLY_IN_GEMINIS_DIALECT)
    if facts is None:
        facts = _UNKNOWN
    if _matches(name, _SERVED_BY_GEMINI_3) and not on_vertex:
        facts = _as_gemini_3(facts)
    if on_vertex and _is_gemini_3_or_later(name):
        facts = replace(facts, streams_calls=True)
    if _matches(name, _WITHOUT_THINK_TAGS):
        facts = replace(facts, think_tags=False)
    if on_responses and facts.thinking_levels:
        levels = _look_up(name, _LEVELS_IN_RESPONSES)
        facts = replace(facts, thinking_levels=levels or facts.thinking_levels)
    facts = _on_its_host(facts, vendor, name, urlsplit(base_url).hostname)
    has_both_apis = on_cloud or _has_both_apis(base_url)
    if has_both_apis and not _matches(name, _NEVER_RESPONSES):
        facts = replace(facts, responses_api=_matches(name, _NEEDS_RESPONSES))
    for override in reversed(overrides):
        if fnmatchcase(model, override.match):
            facts = _overridden(facts, override)
    return facts


def _matches(name: str, globs: str) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs.split())


def _is_gemini_3_or_later(name: str) -> bool:
    return name.startswith("gemini-") and not _matches(name, _BEFORE_GEMINI_3)


def _look_up(name: str, table: dict[str, T]) -> T | None:
    matching = (entry for globs, entry in table.items() if _matches(name, globs))
    return next(matching, None)


def _as_gemini_3(facts: Facts) -> Facts:
    """Only what both generations take."""
    assert facts.thinking_budget
    _, most = facts.thinking_budget
    return replace(
        facts,
        thinking_budget=(128, most),
        prefill=False,
        sampling=False,
        signed_calls=True,
    )


def _has_both_apis(base_url: str) -> bool:
    url = urlsplit(base_url)
    return _matches(f"{url.hostname}{url.path}", _WITH_BOTH_APIS)


def _on_its_host(facts: Facts, vendor: str, name: str, host: str | None) -> Facts:
    """A field beyond the standard ones goes only where it is known to be taken."""
    on_openrouter = host == "openrouter.ai"
    on_openai = f".{host}".endswith(".api.openai.com")  # it has regional hosts too
    through_router = on_openrouter or vendor == "anthropic"
    return replace(
        facts,
        thinking_switch=facts.thinking_switch and not vendor,
        cache_mark=through_router and name.startswith("claude"),
        cache_key=on_openrouter or on_openai,
    )


def _overridden(facts: Facts, override: Model) -> Facts:
    given = {key: value for key, value in asdict(override).items() if value is not None}
    del given["match"]
    if "max_output" in given:  # a limit that the person sets is meant as a ceiling
        given.setdefault("continues", False)
    return replace(facts, **given)
