"""One name for a tool, as the core and other protocols know no namespaces."""


def flat_name(namespace: str | None, name: str) -> str:
    """Only the request's own tools say which name it came from."""
    if not namespace:
        return name
    return f"{namespace.removesuffix('__')}__{name}"
