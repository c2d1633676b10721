"""What is known about each upstream model. `[[models]]` in the settings overrides it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, structs

from streamkeel.settings import Level, Model


class Facts(Struct, frozen=True):
    max_output: int | None = None
    prefill: bool = False  # continues an assistant turn that ends the request
    thinking_levels: tuple[Level, ...] = ()
    thinking_budget: tuple[int, int] | None = None
    media_in_results: bool = True  # takes images inside a function response
    search_with_tools: bool = True
    signed_calls: bool = False  # rejects a replayed call that has no thought signature
    sampling: bool = True  # takes temperature, top_p and top_k
    needs_reasoning: bool = False  # rejects a replayed call that has no reasoning_content


_THREE: tuple[Level, ...] = ("low", "medium", "high")
_but = structs.replace

_GEMINI_NEWEST = Facts(65_536, thinking_levels=(*_THREE, "xhigh"), signed_calls=True, sampling=False)
_GEMINI_3 = _but(_GEMINI_NEWEST, thinking_levels=("minimal", *_THREE), prefill=True, sampling=True)
_GEMINI_2 = Facts(65_536, prefill=True, media_in_results=False, search_with_tools=False)
_GPT_NEWEST = Facts(128_000, thinking_levels=(*_THREE, "xhigh"), sampling=False)

# The first match wins. Each family ends with its newest member, which stands for any unknown one.
_TABLE = {
    "gemini-2.5-pro*": _but(_GEMINI_2, thinking_budget=(128, 32_768)),
    "gemini-2.5-*": _but(_GEMINI_2, thinking_budget=(0, 24_576)),
    "gemini-[12].* gemma-*": _but(_GEMINI_2, max_output=8_192),
    "gemini-3-pro*": _but(_GEMINI_3, thinking_levels=("low", "high")),
    "gemini-3.1-pro*": _but(_GEMINI_3, thinking_levels=_THREE),
    "gemini-3.5-flash-lite* gemini-3.6-flash*": _but(_GEMINI_3, prefill=False, sampling=False),
    "gemini-3-flash* gemini-3.1-flash* gemini-3.5-flash*": _GEMINI_3,
    "gemini-3.[78]-* gemini-4-argon* gemini-4-carbon* gemini-*-latest": _but(
        _GEMINI_NEWEST, thinking_levels=_THREE
    ),
    "gemini-*": _GEMINI_NEWEST,
    "claude-*-4[-.]5*": Facts(64_000, prefill=True, thinking_levels=_THREE),
    "claude-*": Facts(128_000, thinking_levels=_THREE),
    "gpt-oss*": Facts(thinking_levels=_THREE),
    "gpt-4.1*": Facts(32_768),
    "gpt-4o* gpt-*-chat*": Facts(16_384),
    "gpt-[34]*": Facts(4_096),
    "o[134] o[134]-*": _but(_GPT_NEWEST, max_output=100_000, thinking_levels=_THREE),
    "gpt-5 gpt-5-*": _but(_GPT_NEWEST, thinking_levels=("minimal", *_THREE)),
    "gpt-5.1*": _but(_GPT_NEWEST, thinking_levels=("none", *_THREE)),
    "gpt-5.*": _but(_GPT_NEWEST, thinking_levels=("none", *_THREE, "xhigh")),
    "gpt-*": _GPT_NEWEST,
    "deepseek-chat": Facts(8_192, needs_reasoning=True),
    "deepseek-*": Facts(65_536, needs_reasoning=True),
}


def facts_for(model: str, overrides: Sequence[Model] = (), *, on_gemini: bool = False) -> Facts:
    name = model.rpartition("/")[2].lower()  # routers put the vendor in front: "openai/gpt-5"
    known = (facts for globs, facts in _TABLE.items() if any(fnmatchcase(name, g) for g in globs.split()))
    facts = next(known, _GEMINI_NEWEST if on_gemini else Facts())
    for override in reversed(overrides):
        if fnmatchcase(model, override.match):
            given: dict[str, Any] = {k: v for k, v in structs.asdict(override).items() if v is not None}
            del given["match"]
            facts = _but(facts, **given)
    return facts
