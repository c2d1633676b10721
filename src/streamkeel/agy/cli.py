"""The command lines of `streamkeel agy` and `streamkeel-agy`."""

import argparse
import sys
from pathlib import Path
from typing import NoReturn

from streamkeel.agy import log
from streamkeel.config import settings
from streamkeel.platforms import HAS_POSIX_SIGNALS

_USAGE_ERROR = 2


def main(argv: list[str]) -> int:
    """`argv` is everything after the word `agy`."""
    split = len(argv)
    if "--" in argv:
        split = argv.index("--")
    parser = _parser()
    options = parser.parse_args(argv[:split])
    if options.command != "explain":
        return _launch(argv[split + 1 :], options.binary, options.config)
    if options.binary or "--" in argv:
        parser.error("explain does not run agy")
    return _explain(options)


def plain_main() -> NoReturn:
    """Every argument is agy's."""
    sys.exit(_launch(sys.argv[1:], None, None))


class _Parser(argparse.ArgumentParser):
    """Takes an argument that it does not know for one that was meant for agy."""

    def error(self, message: str) -> NoReturn:
        super().error(f"{message}; arguments for agy go after --")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="streamkeel agy",
        usage="%(prog)s [--binary PATH] [--config FILE] -- ARGS...\n"
        "       %(prog)s explain [--before COPY] [--config FILE] STREAM DATABASE",
        description="Run the Antigravity CLI with ARGS, "
        "so that an old error does not fail a healthy turn.",
    )
    parser.add_argument(
        "--binary",
        metavar="PATH",
        help="the real agy (default: from the settings, or PATH)",
    )
    commands = parser.add_subparsers(
        dest="command",
        prog=parser.prog,
        title="commands",
        parser_class=argparse.ArgumentParser,
    )
    explain = commands.add_parser("explain", help="judge a saved stream, rule by rule")
    explain.add_argument(
        "stream", type=Path, metavar="STREAM", help="agy's saved stream-json output"
    )
    explain.add_argument(
        "database", type=Path, metavar="DATABASE", help="the conversation's .db file"
    )
    explain.add_argument(
        "--before", type=Path, metavar="COPY", help="the database as the turn began"
    )
    # --config may come before or after `explain`.
    for command, default in ((parser, None), (explain, argparse.SUPPRESS)):
        command.add_argument(
            "--config",
            type=Path,
            default=default,
            metavar="FILE",
            help=settings.CONFIG_HELP,
        )
    return parser


# Each command imports only its own part, as every millisecond here delays agy's start.


def _launch(args: list[str], binary: str | None, config: Path | None) -> int:
    if not HAS_POSIX_SIGNALS:
        log.warn(
            "the launcher needs POSIX signals; on Windows, run it and agy under WSL"
        )
        return _USAGE_ERROR
    from streamkeel.agy.launcher import launch

    return launch(args, binary, config)


def _explain(options: argparse.Namespace) -> int:
    from streamkeel.agy.explain import InputError, explain

    try:
        agy_settings = settings.load(options.config).agy
        lines = explain(options.stream, options.database, options.before, agy_settings)
        print(*lines, sep="\n")
    except (InputError, settings.SettingsError) as error:
        log.warn(str(error))
        return _USAGE_ERROR
    return 0
