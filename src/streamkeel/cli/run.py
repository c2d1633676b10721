"""`streamkeel run`: a private gateway for the life of one command."""

import argparse
import logging
import os
import secrets
from collections import ChainMap
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import structs

from streamkeel.cli import own_login
from streamkeel.cli.examples import with_example
from streamkeel.clients.launch import Doorway, UpstreamKeys
from streamkeel.clients.launchers import prepare
from streamkeel.config import paths, settings
from streamkeel.config.choice import MODEL_HELP, split_target, with_model
from streamkeel.config.settings import Settings, SettingsError
from streamkeel.config.usual import usual_key_variable
from streamkeel.daemon import logs
from streamkeel.daemon.service import Service
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.bugs import log_bug
from streamkeel.platforms import commands, files, streams
from streamkeel.platforms.commands import Post
from streamkeel.platforms.folders import USUAL_STATE
from streamkeel.platforms.shells import variable_name
from streamkeel.providers.additions import variables_of
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import bind, url_of

CANNOT_EXECUTE, NOT_FOUND = 126, 127  # as a shell says it
ROTATE_BYTES = 5 * 2**20
_WATCH_SECONDS = 0.25
_KEY_VARIABLE = "STREAMKEEL_RUN_KEY"
logger = logging.getLogger("streamkeel")


def main(argv: list[str]) -> int:
    arguments = _parse(argv)
    command: list[str] = arguments.command
    logs.fill_standard_descriptors()
    key = "sk-streamkeel-" + secrets.token_hex(16)
    given = settings.load(arguments.config)
    goes_by_file = bool(given.upstreams) and not arguments.model
    if own_login.is_the_way(given, arguments.model, command, os.environ):
        given = own_login.with_own_login(given, os.environ)
    with with_example("run", argv):
        gateway = _PrivateGateway(with_model(given, arguments.model, os.environ), key)
    config = gateway.config
    if _is_missing(command[0]):
        _say(f"{command[0]}: command not found; install it, or give its path")
        return NOT_FOUND
    with bind("127.0.0.1:0") as listener:
        url = url_of(listener)
        keys = _upstream_keys(given, config)
        models = tuple(route.match for route in config.offered.values())
        command, env = prepare(command, os.environ, keys, Doorway(url, key, models))
        log_path, log = _open_log(arguments.log)
        page = f"{url}/#key={key}"
        if not arguments.quiet:
            if not goes_by_file:
                _say(_where_requests_go(config))
            _say_where_to_look(log_path, page)

        env["STREAMKEEL_STATUS_URL"] = page
        if given.client_key_env:  # the key of a daemon that shares these settings
            env.pop(variable_name(given.client_key_env.strip()), None)
        try:
            return commands.run_with(gateway, listener, log, command, env)
        except OSError as error:
            _say(f"{command[0]}: {error.strerror}")
            if isinstance(error, FileNotFoundError):
                return NOT_FOUND
            return CANNOT_EXECUTE


class _PrivateGateway:
    """Serves one command, under a key of its own, until that has ended."""

    def __init__(self, chosen: Settings, key: str) -> None:
        self._origin = chosen, key
        private = structs.replace(
            chosen, client_key_env=_KEY_VARIABLE, client_key_file=None
        )
        # No copy, as only os.environ ignores case on Windows.
        self.config = Config(private, ChainMap({_KEY_VARIABLE: key}, os.environ))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._origin

    def __call__(self, post: Post) -> None:
        with logs.to_stderr(self.config.settings.log.format, {}, stderr=post.log):
            try:
                trio.run(self._serve, post)
            except Exception as error:
                log_bug(error, "-")

    async def _serve(self, post: Post) -> None:
        service = Service(Gateway(self.config, Upstreams(os.environ)), [post.listener])
        logger.info(
            "listening on %s for process %d, as process %d",
            url_of(post.listener),
            post.pid,
            os.getpid(),
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(service.run)
            while post.is_alive():
                await trio.sleep(_WATCH_SECONDS)
            service.stop(0)
        logger.info("stopped, as process %d has ended", post.pid)


def _upstream_keys(given: Settings, config: Config) -> UpstreamKeys:
    """With those of the file's upstreams that `--model` has left out."""
    providers = config.providers.values()
    tables = [*given.upstreams.values(), *(each.settings for each in providers)]
    named = [name for table in tables for name in variables_of(table)]
    usual = [usual_key_variable(table, os.environ) for table in tables]
    return UpstreamKeys(
        variables=[*named, *filter(None, usual)],
        values=[secret for each in providers for secret in each.secrets],
        passes_credentials=config.passes_credentials,
    )


def _where_requests_go(config: Config) -> str:
    [provider] = config.providers.values()
    _, model = split_target(config.routes[-1].targets[0])
    place = provider.serving(model).base_url
    words = f"using {model or 'the model that the agent asks for'} at {place}"
    if provider.passes_credentials:
        return f"{words}, with the agent's own login; --model names another provider"
    if labels := [key.label for key in provider.pool.keys]:
        return f"{words}, with {', '.join(labels)}"
    return words


def _is_missing(program: str) -> bool:
    """For a path, the attempt to run it gives the better reason."""
    if os.path.dirname(program):
        return False
    return not commands.is_on_path(program)


def _say_where_to_look(log_path: Path, page: str) -> None:
    message = f"recoveries are logged in {log_path}"
    # The link holds the key, so it is for a person, and never for a captured log.
    if os.isatty(2):
        message += f"; status page: {page}"
    _say(message)


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="streamkeel run",
        usage="%(prog)s [--model PROVIDER[/MODEL]] [--config FILE] [--log FILE] "
        "[--quiet] -- COMMAND [ARGUMENT ...]",
        description="Run a command, such as claude, with a gateway of its own.",
    )
    parser.add_argument("--model", metavar="PROVIDER[/MODEL]", help=MODEL_HELP)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=settings.CONFIG_HELP
    )
    parser.add_argument(
        "--log",
        type=Path,
        metavar="FILE",
        help=f"instead of {USUAL_STATE / 'run.log'}",
    )
    parser.add_argument(
        "--quiet",
        action="store_true",
        help="do not say where requests, the log and the page are",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("name a command, as in: streamkeel run -- claude")
    return arguments


def _say(message: str) -> None:
    with suppress(OSError):
        streams.write(2, f"streamkeel: {logs.printable(message)}\n".encode())


def _open_log(given: Path | None) -> tuple[Path, int]:
    path = given or _default_log()
    try:
        if given is None:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(OSError):  # there is none, or on Windows a viewer holds it
                if path.stat().st_size > ROTATE_BYTES:
                    path.replace(path.with_suffix(".log.old"))
        return path, files.open_to_append(path)
    except OSError as error:
        raise SettingsError(
            f"cannot write the log {path}: {error.strerror}; name another with --log"
        ) from None


def _default_log() -> Path:
    folder = paths.state_folder()
    # Debian gives NO_HOME as the home of a service's user.
    if folder is None or folder.is_relative_to(settings.NO_HOME):
        raise SettingsError("there is no home folder for the log; use --log FILE")
    return folder / "run.log"
