"""What is known about each upstream model. `[[models]]` in the settings overrides it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, structs

from streamkeel.settings import Level, Model


class Facts(Struct, frozen=True):
    max_output: int | None = None
    prefill: bool = False  # continues an assistant turn that ends the request
    thinking_levels: tuple[Level, ...] | None = ()  # None: it may think, but we cannot steer that
    thinking_budget: tuple[int, int] | None = None
    media_in_results: bool = True  # takes images inside a function response
    search_with_tools: bool = True  # takes functions beside search, or beside a JSON schema
    signed_calls: bool = False  # rejects a replayed call that has no thought signature
    sampling: bool = True  # takes temperature, top_p and top_k
    needs_reasoning: bool = False  # rejects a replayed call that has no reasoning_content
    continues: bool = False  # goes on past max_output in a further request


_THREE: tuple[Level, ...] = ("low", "medium", "high")
_but = structs.replace

_GEMINI_3 = Facts(65_536, thinking_levels=("minimal", *_THREE), signed_calls=True, prefill=True)
_GEMINI_3_7 = _but(_GEMINI_3, thinking_levels=_THREE, prefill=False, sampling=False)
_GEMINI_NEWEST = _but(_GEMINI_3_7, thinking_levels=(*_THREE, "xhigh"), continues=True)
_GEMINI_2 = Facts(65_536, prefill=True, media_in_results=False, search_with_tools=False)
_GPT_NEWEST = Facts(128_000, thinking_levels=(*_THREE, "xhigh"), sampling=False)

# The first match wins. Each family ends with its newest member, which stands for any unknown one.
_TABLE = {
    "gemini-2.5-pro*": _but(_GEMINI_2, thinking_budget=(128, 32_768)),
    "gemini-2.5-*": _but(_GEMINI_2, thinking_budget=(0, 24_576)),
    "gemini-[12].*": _but(_GEMINI_2, max_output=8_192),
    "gemini-3-pro*": _but(_GEMINI_3, thinking_levels=("low", "high")),
    "gemini-3.1-pro*": _but(_GEMINI_3, thinking_levels=_THREE),
    "gemini-3.5-flash-lite* gemini-3.6-flash*": _but(_GEMINI_3, prefill=False, sampling=False),
    "gemini-3-flash* gemini-3.1-flash* gemini-3.5-flash*": _GEMINI_3,
    "gemini-3.[78]-* gemini-*-latest": _GEMINI_3_7,
    "gemini-4-argon* gemini-4-carbon*": _but(_GEMINI_NEWEST, thinking_levels=_THREE),
    "gemini-*": _GEMINI_NEWEST,
    "claude-*-4[-.]5*": Facts(64_000, prefill=True, thinking_levels=_THREE),
    "claude-*": Facts(128_000, thinking_levels=_THREE),
    "gpt-oss*": Facts(thinking_levels=_THREE),
    "gpt-4.1*": Facts(32_768),
    "gpt-4o* chatgpt-4o*": Facts(16_384),
    "gpt-*-chat*": Facts(16_384, sampling=False),
    "gpt-[34]*": Facts(4_096),
    "o[134] o[134]-*": _but(_GPT_NEWEST, max_output=100_000, thinking_levels=_THREE),
    "gpt-5 gpt-5-*": _but(_GPT_NEWEST, thinking_levels=("minimal", *_THREE)),
    "gpt-5.1*": _but(_GPT_NEWEST, thinking_levels=("none", *_THREE)),
    "gpt-5.*": _but(_GPT_NEWEST, thinking_levels=("none", *_THREE, "xhigh")),
    "gpt-*": _GPT_NEWEST,
    "deepseek-chat": Facts(8_192, needs_reasoning=True),
    "deepseek-r1* deepseek-v[23]* deepseek-coder*": Facts(thinking_levels=None),  # served by others
    "deepseek-*": Facts(65_536, thinking_levels=("low", "high", "max"), needs_reasoning=True),
}
_UNKNOWN = Facts(thinking_levels=None)


def facts_for(model: str, overrides: Sequence[Model] = (), *, on_gemini: bool = False) -> Facts:
    name = model.rpartition("/")[2].lower()  # routers put the vendor in front: "openai/gpt-5"
    known = (facts for globs, facts in _TABLE.items() if any(fnmatchcase(name, g) for g in globs.split()))
    # Gemma has Gemini's protocol on Google's servers, and nothing else of it.
    on_google = _but(_GEMINI_2, max_output=8_192) if name.startswith("gemma") else _GEMINI_NEWEST
    facts = next(known, on_google if on_gemini else _UNKNOWN)
    for override in reversed(overrides):
        if fnmatchcase(model, override.match):
            given: dict[str, Any] = {k: v for k, v in structs.asdict(override).items() if v is not None}
            del given["match"]
            facts = _but(facts, **given, continues=facts.continues and override.max_output is None)
    return facts
