"""The `usage` of a chat completions reply, in each provider's spelling."""

from msgspec import structs

from streamkeel.core.events import Usage
from streamkeel.protocols.decoding import count_in, object_in
from streamkeel.protocols.prices import dollars_in


def updated_usage(usage: Usage, counts: object) -> Usage:
    """What `counts` leaves out stays as it was."""
    prompt = count_in(counts, "prompt_tokens")
    # xAI counts reasoning only in the total.
    beyond_prompt = count_in(counts, "total_tokens") - prompt
    output = max(count_in(counts, "completion_tokens"), beyond_prompt)
    if prompt:
        usage = _with_input(usage, prompt, counts)
    if prompt or output:
        reasoning = min(_reasoning(counts), output)
        usage = structs.replace(usage, output=output, reasoning=reasoning)
    dollars = dollars_in(counts)
    if dollars is None:
        return usage
    return structs.replace(usage, dollars=dollars)


def _with_input(usage: Usage, prompt: int, counts: object) -> Usage:
    details = object_in(counts, "prompt_tokens_details")
    cached = (
        count_in(details, "cached_tokens")
        or count_in(counts, "prompt_cache_hit_tokens")  # DeepSeek's
        or count_in(counts, "cached_tokens")  # Kimi's
    )
    written = count_in(details, "cache_write_tokens")
    rest = max(prompt - cached - written, 0)
    return structs.replace(usage, input=rest, cache_read=cached, cache_write=written)


def _reasoning(counts: object) -> int:
    details = object_in(counts, "completion_tokens_details")
    return count_in(details, "reasoning_tokens") or count_in(counts, "reasoning_tokens")
