"""Tables that are ready to paste into the docs."""

from collections.abc import Iterable, Sequence


def markdown_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    body = list(rows)
    lines = [head, ["---"] * len(head), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
