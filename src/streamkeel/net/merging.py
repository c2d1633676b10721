"""Laying an upstream's own headers and body fields over a request."""

from streamkeel.core.failure import Headers, Json

_LISTS = (b"anthropic-beta", b"openai-beta")  # a client needs its own items too


def merged_headers(requests: Headers, upstreams: Headers) -> Headers:
    own = dict(upstreams)
    kept = []
    for name, value in requests:
        if name not in own:
            kept.append((name, value))
        elif name in _LISTS:
            own[name] = value + b"," + own[name]
    return [*kept, *own.items()]


def merged_body(body: Json, over: Json | None) -> Json:
    """Tables are merged, however deep, and all else is replaced. Neither is changed."""
    if not over:
        return body
    merged = dict(body)
    for name, value in over.items():
        under = body.get(name)
        if isinstance(value, dict) and isinstance(under, dict):
            value = merged_body(under, value)
        merged[name] = value
    return merged
