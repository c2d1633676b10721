"""The results as Markdown tables, and as JSON."""

import os
import platform

from tools.markdown import markdown_table

from . import install
from .gateways import BASELINE, GATEWAYS, US
from .rounds import Case, Results
from .scenarios import SCENARIOS, SIZES
from .targets import TARGETS, Ratio, ratios


def markdown(results: Results) -> str:
    if BASELINE in GATEWAYS:
        sections = {"Beside the baseline: medians": _beside_baseline(results)}
    else:
        sections = {
            "Ratios: CPU time, or memory": _targets(results),
            "Each gateway: median (lowest to highest)": _beside_peers(results),
            "streamkeel alone": _alone(results),
            "Ten times the usual size": _sizes(results),
        }
    sections |= {
        "Failures": markdown_table(
            ["Scenario", "Route", "Gateway", "Why"],
            (
                [*case, " ".join(why.split()).replace("|", "/")]
                for case, why in results.failures.items()
            ),
        ),
    }
    return "\n\n".join(
        f"### {title}\n\n{table}" for title, table in sections.items() if table
    )


def as_json(results: Results) -> dict:
    return {
        "machine": {
            "cores": os.cpu_count(),
            "cpu": platform.machine(),
            "python": platform.python_version(),
        },
        "peers": {
            "claude-code-router": install.ROUTER_VERSION,
            "litellm": install.LITELLM_VERSION,
        },
        "cases": [
            case._asdict() | {"rounds": rounds}
            for case, rounds in results.rounds.items()
        ],
        "ratios": [
            ratio.target._asdict() | {"ratio": ratio.value} for ratio in ratios(results)
        ],
        "failures": [
            case._asdict() | {"why": why} for case, why in results.failures.items()
        ],
    }


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _beside_baseline(results: Results) -> str:
    rows = []
    for ours, rounds in results.rounds.items():
        theirs = ours._replace(gateway=BASELINE)
        if ours.gateway != US or theirs not in results.rounds:
            continue
        for name in rounds[0]:
            cells = [_cell(results, theirs, name), _cell(results, ours, name)]
            ratio = _ratio(results.median(ours, name), results.median(theirs, name))
            rows.append([ours.scenario, ours.route, name, *cells, ratio])
    return markdown_table(["Scenario", "Route", "Figure", BASELINE, US, "Ratio"], rows)


def _ratio(ours: float, theirs: float) -> str:
    if theirs <= 0:
        return ""
    return f"{ours / theirs:.2f}"


def _beside_peers(results: Results) -> str:
    return markdown_table(
        ["Scenario", "Route", "Gateway", "Figure", "Value"],
        (
            [*case, name, _cell(results, case, name)]
            for case, rounds in results.rounds.items()
            if SCENARIOS[case.scenario].peers
            for name in rounds[0]
        ),
    )


def _alone(results: Results) -> str:
    return markdown_table(
        ["Scenario", "Route", "Figure", US],
        (
            [case.scenario, case.route, name, _cell(results, case, name)]
            for case, rounds in results.rounds.items()
            if not (SCENARIOS[case.scenario].peers or case.scenario.startswith("size-"))
            for name in rounds[0]
        ),
    )


def _sizes(results: Results) -> str:
    rows = []
    for key, size in SIZES.items():
        pair = [Case(f"size-{key}-{factor}x", size.route, US) for factor in (1, 10)]
        label = f"{size.usual:,} and {size.usual * 10:,} {size.unit}"
        for name in dict.fromkeys(
            name for case in pair for name in results.rounds.get(case, [{}])[0]
        ):
            usual, tenfold = (results.median(case, name) for case in pair)
            growth = f"{tenfold / usual:.1f} ×" if usual and tenfold else ""
            rows.append(
                [label, name, *(_cell(results, case, name) for case in pair), growth]
            )
    return markdown_table(
        ["What grows", "Figure", "Usual", "Ten times", "Growth"], rows
    )


def _targets(results: Results) -> str:
    def verdict(ratio: Ratio, limit: float | None) -> str:
        if limit is None:
            return ""
        if ratio.meets(limit):
            return f"{limit:g}"
        return f"{limit:g}, **missed**"

    measured = ratios(results)
    table = markdown_table(
        ["Measure", "Against", "Load", "Ours", "Theirs", "Ratio", "Limit", "Goal"],
        (
            [
                ratio.target.subject,
                ratio.target.against,
                ratio.target.load.label,
                *map(number, (ratio.ours, ratio.theirs, ratio.value)),
                verdict(ratio, ratio.target.must),
                verdict(ratio, ratio.target.goal),
            ]
            for ratio in measured
        ),
    )
    if not table:
        return ""
    limited = [ratio for ratio in measured if ratio.target.must]
    within = sum(ratio.meets(ratio.target.must) for ratio in limited)
    at_goal = sum(ratio.meets(ratio.target.goal) for ratio in limited)
    return (
        f"{table}\n\nThis run measured {len(measured)} of the {len(TARGETS)} ratios. "
        f"Of the {len(limited)} with a limit, {within} are within it, "
        f"and {at_goal} reach the goal."
    )


def _cell(results: Results, case: Case, figure: str) -> str:
    if case in results.failures:
        return "failed"
    if case not in results.rounds:
        return ""
    values = [figures[figure] for figures in results.rounds[case]]
    median = number(results.median(case, figure))
    if len(values) == 1:
        return median
    return f"{median} ({number(min(values))} to {number(max(values))})"
