"""The command line.

Each command imports only what it needs, to start quickly and stay small.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from streamkeel.platforms import signals, streams

# Each module has `main(argv) -> int`, and parses its own arguments.
_COMMANDS = {
    "run": ("cli.run", "run one command, such as claude, with a private gateway"),
    "serve": ("cli.serve", "run the gateway as a daemon"),
    "check": ("cli.check", "validate the settings and probe each upstream"),
    "pair": ("cli.pair", "set this machine up as the far end of a relay"),
    "usage": ("cli.usage", "show tokens and money spent, and what recovery cost"),
    "statusline": ("cli.statusline", "print a line for Claude Code's status line"),
    "demo": (
        "lab.demo",
        "show broken streams without and with the gateway; needs no key",
    ),
    "replay": (
        "lab.replay",
        "play a recorded stream through the gateway, with a fault at any byte",
    ),
    "agy": ("agy.cli", "run the Antigravity CLI without its stale errors"),
}
_NOTHING_TO_CLEAN_UP = ("check", "demo", "replay")
_INTERRUPTED = 128 + signal.SIGINT


def main() -> int:
    streams.prepare()
    if sys.argv[1:2] == ["statusline"]:  # it runs often, and needs no settings
        return _run("statusline")
    # httpx does without its own command line, which takes 5 MB where rich is installed.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from streamkeel.config.settings import SettingsError

    parser = _parser()
    arguments, unknown = parser.parse_known_args(sys.argv[1:2])
    if unknown:
        parser.error(
            "the command comes before its options, "
            "as in: streamkeel serve --config FILE"
        )
    if arguments.version:
        print(import_module("importlib.metadata").version("streamkeel"))
        return 0
    if arguments.command is None:
        parser.print_help()
        return 2
    try:
        if arguments.command in _NOTHING_TO_CLEAN_UP:
            with _exit_on_ctrl_c():
                return _run(arguments.command)
        return _run(arguments.command)
    except SettingsError as error:
        print(f"streamkeel: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:  # as under `| head`
        sys.stdout = None  # or Python would try to flush it at exit
        return signals.BROKEN_PIPE_STATUS


def _parser() -> argparse.ArgumentParser:
    commands = [f"  {name:12}{about}" for name, (_, about) in _COMMANDS.items()]
    parser = argparse.ArgumentParser(
        prog="streamkeel",
        description="A gateway for coding agents that mends cut streams, "
        "or ends them truthfully.",
        epilog="\n".join(["commands:", *commands]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument(
        "command",
        nargs="?",
        choices=_COMMANDS,
        metavar="COMMAND",
        help="each has its own --help",
    )
    return parser


def _run(command: str) -> int:
    module_name, _ = _COMMANDS[command]
    module = import_module(f"streamkeel.{module_name}")
    status = int(module.main(sys.argv[2:]))
    print(end="", flush=True)  # a broken pipe shows here, and not on the way out
    return status


@contextmanager
def _exit_on_ctrl_c() -> Iterator[None]:
    """Exit from the handler itself, as a KeyboardInterrupt can land anywhere.

    In a finalizer, Python prints it and carries on. On the way out of a nursery, it
    leaves trio's scopes corrupt.
    """
    previous = signal.getsignal(signal.SIGINT)
    if previous != signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, lambda *_: os._exit(_INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
