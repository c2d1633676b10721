"""`streamkeel check`: is the file right, and does each target answer?"""

import argparse
import logging
import os
from fnmatch import fnmatchcase
from pathlib import Path

import trio

from streamkeel.cli.examples import with_example
from streamkeel.cli.findings import ReportLine
from streamkeel.cli.probe import probe_all
from streamkeel.cli.review import review
from streamkeel.config import settings
from streamkeel.config.choice import kind_named, split_target, with_model
from streamkeel.config.settings import Settings, split_address
from streamkeel.daemon.access import REQUIRE_KEY_HELP, KeyRule, SystemNeedsKey
from streamkeel.routing.config import Config


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    path = settings.file_in_use(arguments.config)
    given = settings.load(path)
    choice, asked = None, arguments.model
    if asked and _names_a_provider(asked, given):
        choice, asked = asked, None
    with with_example("check", argv):
        config = Config(with_model(given, choice, os.environ), os.environ)
    notes = _check_key(config, required=arguments.require_key)
    source = path or f"no file, so {choice or 'GEMINI_API_KEY'} and the defaults"
    lines = [ReportLine("ok", "settings", str(source)), *notes, *review(config)]
    for line in lines:
        line.show()
    logging.disable()  # the report says it all
    if not arguments.offline:
        for line in trio.run(probe_all, config, asked):
            line.show()
            lines.append(line)
    return int(any(line.level == "FAIL" for line in lines))


def _check_key(config: Config, *, required: bool) -> list[ReportLine]:
    host, _ = split_address(config.settings.listen)
    try:
        KeyRule([host], key_required=required).check(config)
    except SystemNeedsKey as error:
        return [ReportLine("note", "serve", f"it would not start: {error}")]
    return []


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="streamkeel check",
        description="Validate the settings, and ask each target for a one-word reply, "
        "with each of its keys.",
        epilog="Exit status: 0 if nothing failed, 1 if a check failed, "
        "2 if the settings cannot be used.",
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=settings.CONFIG_HELP
    )
    parser.add_argument(
        "--model",
        help="PROVIDER[/MODEL], as for `run`; or the model to ask for, where a route "
        "leaves that to the client",
    )
    parser.add_argument(
        "--offline", action="store_true", help="check the settings only"
    )
    parser.add_argument("--require-key", action="store_true", help=REQUIRE_KEY_HELP)
    return parser.parse_args(argv)


def _names_a_provider(name: str, given: Settings) -> bool:
    """A model's own name may look like one, as `mistral` or `openai/gpt-oss` does."""
    provider, model = split_target(name)
    if provider in given.upstreams:
        return True
    kinds = [upstream.kind for upstream in given.upstreams.values()]
    if kind_named(name) in kinds:
        return True
    if _is_left_to_the_client(name, given):
        return False
    return bool(model or kind_named(provider))


def _is_left_to_the_client(model: str, given: Settings) -> bool:
    if not given.routes:
        return bool(given.upstreams)
    fitting = (r for r in given.routes if fnmatchcase(model, r.match.strip()))
    return any(not split_target(t)[1] for route in fitting for t in route.targets)
