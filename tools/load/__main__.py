import argparse
import sys
from collections import defaultdict

from rig.children import raise_descriptor_limit

from . import descriptors, mixed, streams


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tools.load", description="Load and faults, on loopback."
    )
    parser.add_argument("--seed", type=int, default=1)
    checks = parser.add_subparsers(dest="check", required=True)
    many = checks.add_parser("streams", help=streams.__doc__)
    many.add_argument("--count", type=_positive, default=5000)
    many.add_argument(
        "--stall",
        type=_positive,
        metavar="SECONDS",
        default=10,
        help="until a stall is reset. Beyond 300, `timeouts.idle` ends it",
    )
    checks.add_parser("mixed", help=mixed.__doc__).add_argument(
        "--count", type=_positive, default=100_000
    )
    checks.add_parser("descriptors", help=descriptors.__doc__)
    given = parser.parse_args()

    sys.stdout.reconfigure(line_buffering=True)
    hard = raise_descriptor_limit()
    if given.check == "streams":
        if hard < (needed := 2 * given.count + 200):
            parser.error(
                f"this needs {needed} file descriptors, and `ulimit -Hn` is {hard}"
            )
        problems = streams.check(given.count, given.seed, given.stall)
    elif given.check == "mixed":
        problems = mixed.check(given.count, given.seed)
    else:
        problems = descriptors.check(given.seed)

    examples = defaultdict(list)
    for problem in problems:
        what, _, example = problem.partition(" | ")
        examples[what].append(example)
    for what, found in examples.items():
        if found[0]:
            what += f" ({len(found)} times, such as {found[0]})"
        print(f"FAILED: {what}")
    print("failed" if problems else "passed")
    return bool(problems)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it must be a whole number above 0")
    return int(text)


sys.exit(main())
