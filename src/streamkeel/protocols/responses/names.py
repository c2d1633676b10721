"""One name for a tool, as the core and other protocols know no namespaces."""

_USUAL_NAMESPACE = "functions"  # where a tool is that names none


def flat_name(namespace: str | None, name: str) -> str:
    """Only the request's own tools say which name it came from."""
    if not namespace or namespace == _USUAL_NAMESPACE:
        return name
    return f"{namespace.removesuffix('__')}__{name}"
