"""The ratios as an SVG bar chart, with a background so that it reads on any page."""

import math
from html import escape

from .targets import Ratio

WIDTH, TOP, ROW, BOTTOM = 860, 96, 24, 44
BARS_LEFT, BARS_WIDTH, VALUES_RIGHT = 400, 380, 836
INK, FAINT, GRID, PAPER = "#1f2328", "#59636e", "#d8dee4", "#ffffff"
MET, MISSED = (
    "#4c9be8",
    "#f0a04b",
)  # blue and orange stay apart for colour-blind readers


def svg(ratios: list[Ratio]) -> str:
    """Of those that have a limit."""
    ratios = [ratio for ratio in ratios if ratio.target.must]
    largest = max(1, *(max(ratio.value, ratio.target.must) for ratio in ratios))
    step = 0.25 * 2 ** max(
        0, math.ceil(math.log2(largest / 2))
    )  # eight grid lines at most
    steps = math.ceil(largest / step)
    floor = TOP + ROW * len(ratios)
    height = floor + BOTTOM

    def x(value: float) -> float:
        return round(BARS_LEFT + BARS_WIDTH * value / (step * steps), 1)

    parts = [
        f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8" '
        f'fill="{PAPER}" stroke="{GRID}"/>',
        _text(
            24,
            36,
            "What streamkeel costs, as a share of the other's cost (shorter is better)",
            size=17,
        ),
        _bar(24, 64, 14, MET) + _text(44, 68, "within its limit", FAINT),
        _bar(164, 64, 14, MISSED) + _text(184, 68, "over its limit", FAINT),
        _must_mark(300, 64) + _text(312, 68, "limit", FAINT),
        _goal_mark(374, 64) + _text(386, 68, "goal", FAINT),
    ]
    for value in (step * number for number in range(steps + 1)):
        colour = FAINT if value == 1 else GRID
        parts.append(f'<path d="M{x(value)} {TOP - 4}V{floor}" stroke="{colour}"/>')
        parts.append(
            _text(x(value), floor + 20, f"{value:g} ×", FAINT, anchor="middle")
        )
    for number, ratio in enumerate(ratios):
        target, y = ratio.target, TOP + ROW * number + ROW // 2
        colour = MET if ratio.meets(target.must) else MISSED
        parts += [
            _text(24, y + 4, f"{target.subject}: {target.load.label.split(',')[0]}"),
            _text(BARS_LEFT - 10, y + 4, target.against, FAINT, size=11, anchor="end"),
            _bar(BARS_LEFT, y, x(ratio.value) - BARS_LEFT, colour),
            _must_mark(x(target.must), y),
            _goal_mark(x(target.goal), y),
            _text(
                VALUES_RIGHT,
                y + 4,
                f"{ratio.value:.{3 if ratio.value < 0.1 else 2}f} ×",
                anchor="end",
            ),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" '
        'font-family="system-ui, sans-serif" role="img">\n'
        "<title>The cost of streamkeel beside its peers</title>\n"
        + "\n".join(filter(None, parts))
        + "\n</svg>\n"
    )


def _text(
    x: float,
    y: float,
    words: str,
    colour: str = INK,
    size: int = 13,
    anchor: str = "start",
) -> str:
    style = f'fill="{colour}" font-size="{size}" text-anchor="{anchor}"'
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    size = f'width="{width:.1f}" height="14"'
    return f'<rect x="{x}" y="{y - 7}" {size} rx="2" fill="{colour}"/>'


def _must_mark(x: float, y: float) -> str:
    return f'<path d="M{x} {y - 11}v22" stroke="{INK}" stroke-width="2"/>'


def _goal_mark(x: float, y: float) -> str:
    style = f'fill="{PAPER}" stroke="{INK}" stroke-width="1.5"'
    return f'<circle cx="{x}" cy="{y}" r="3.5" {style}/>'
