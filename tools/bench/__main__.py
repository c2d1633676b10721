"""Measure streamkeel on loopback, beside its peers or another installation of itself.

With no option it measures both sides of every ratio, in about 15 minutes. -s, -g and -r
take a part of that, or with --all a part of all that can be measured.

Tables go to stdout and progress to stderr. The exit status is 1 if a gateway did not
start or a reply was not whole. A missed target is only reported.
"""

import argparse
import fnmatch
import json
import signal
import sys
from collections.abc import Collection
from pathlib import Path

from rig.children import raise_descriptor_limit

from . import chart, report, rounds, script, targets
from .gateways import BASELINE, GATEWAYS, US, installation
from .routes import DIALECTS, ROUTES
from .scenarios import BASELINE_SCENARIOS, SCENARIOS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    _add_choice(parser, "scenarios", SCENARIOS)
    _add_choice(parser, "gateways", GATEWAYS)
    _add_choice(parser, "routes", ROUTES)
    parser.add_argument(
        "-a", "--all", action="store_true", help="also what no ratio needs"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="another gives other prompts and replies"
    )
    parser.add_argument(
        "-n", "--rounds", type=int, choices=range(1, 26), default=3, metavar="1..25"
    )
    parser.add_argument(
        "--json", type=Path, metavar="FILE", help="save every round's figures"
    )
    parser.add_argument("--svg", type=Path, metavar="FILE", help="draw the ratios")
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="PYTHON",
        help="in place of the peers, measure the streamkeel that this Python imports. "
        f"By default: {', '.join(BASELINE_SCENARIOS)}, on {', '.join(DIALECTS)}",
    )
    return parser


def _options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if not options.baseline:
        return options
    if not options.baseline.is_file():
        parser.error(f"there is no Python at {options.baseline}")
    # Not resolved: a virtual environment's Python is a link that leads out of it.
    GATEWAYS[BASELINE] = installation(options.baseline.absolute())
    parser.set_defaults(scenarios=BASELINE_SCENARIOS, routes=DIALECTS, all=True)
    options = parser.parse_args()
    options.gateways = [US, BASELINE]
    return options


def _cases(options: argparse.Namespace) -> list[rounds.Case]:
    return [
        case
        for case in rounds.possible_cases()
        if case.scenario in options.scenarios
        if case.route in options.routes
        if case.gateway in options.gateways
        if options.all or case in targets.CASES
    ]


def main() -> int:
    parser = _parser()
    options = _options(parser)

    raise_descriptor_limit()  # a gateway needs two sockets for each stream
    # Unwind, so that the servers are stopped.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)

    cases = _cases(options)
    if not cases:
        parser.error("no ratio needs that; add --all, or choose what goes together")
    script.choose_inputs(options.seed)
    results = rounds.run(cases, options.rounds)
    print(report.markdown(results))
    if options.json:
        options.json.write_text(json.dumps(report.as_json(results), indent=1) + "\n")
    if options.svg:
        ratios = targets.ratios(results)
        if not any(ratio.target.must for ratio in ratios):
            sys.exit("no chart: this run did not measure both sides of any target")
        options.svg.write_text(chart.svg(ratios), encoding="utf-8")
    return 1 if results.failures else 0


def _add_choice(
    parser: argparse.ArgumentParser, option: str, names: Collection[str]
) -> None:
    def pick(patterns: str) -> list[str]:
        picked = []
        for pattern in patterns.split(","):
            if not (matches := fnmatch.filter(names, pattern)):
                raise argparse.ArgumentTypeError(
                    f"{pattern!r} is none of {', '.join(names)}"
                )
            picked += matches
        return list(dict.fromkeys(picked))

    text = f"names or globs, with commas between; any of: {', '.join(names)}"
    parser.add_argument(
        f"-{option[0]}", f"--{option}", type=pick, default=list(names), help=text
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
