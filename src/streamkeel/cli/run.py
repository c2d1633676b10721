"""`streamkeel run`: a private gateway for the life of one command.

The gateway moves to the background and this process becomes the command. So the
terminal, job control, every signal and the exit status are the command's own, with
nothing to pass on or imitate.
"""

import argparse
import logging
import os
import secrets
import shutil
import signal
import socket
from collections.abc import Mapping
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
        config = _private(with_model(given, arguments.model, os.environ), key)
    if _is_missing(command[0]):
        _say(f"{command[0]}: command not found; install it, or give its path")
        return NOT_FOUND
    with bind("127.0.0.1:0") as listener:
        url = url_of(listener)
        keys = _upstream_keys(given, config)
        models = tuple(route.match for route in config.offered.values())
        command, env = prepare(command, os.environ, keys, Doorway(url, key, models))
        log_path, log = _open_log(arguments.log)
        _start_gateway(config, listener, log)
    page = f"{url}/#key={key}"
    if not arguments.quiet:
        if not goes_by_file:
            _say(_where_requests_go(config))
        _say_where_to_look(log_path, page)

    env["STREAMKEEL_STATUS_URL"] = page
    if given.client_key_env:  # the key of a daemon that shares these settings
        env.pop(given.client_key_env.strip(), None)
    return _become(command, env)


def _private(chosen: Settings, key: str) -> Config:
    private = structs.replace(
        chosen, client_key_env=_KEY_VARIABLE, client_key_file=None
    )
    return Config(private, {**os.environ, _KEY_VARIABLE: key})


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
    if "/" in program:
        return False
    return shutil.which(program) is None


def _say_where_to_look(log_path: Path, page: str) -> None:
    message = f"recoveries are logged in {log_path}"
    # The link holds the key, so it is for a person, and never for a captured log.
    if os.isatty(2):
        message += f"; status page: {page}"
    _say(message)


def _become(command: list[str], env: Mapping[str, str]) -> int:
    """Returns only if the command cannot run, with the status to exit with."""
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        _say(f"{command[0]}: {error.strerror}")
        if isinstance(error, FileNotFoundError):
            return NOT_FOUND
        return CANNOT_EXECUTE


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
        help="instead of ~/.local/state/streamkeel/run.log",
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
        os.write(2, f"streamkeel: {logs.printable(message)}\n".encode())


def _open_log(given: Path | None) -> tuple[Path, int]:
    path = given or _default_log()
    try:
        if given is None:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                if path.stat().st_size > ROTATE_BYTES:
                    path.replace(path.with_suffix(".log.old"))
        return path, os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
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


def _start_gateway(config: Config, listener: socket.socket, log: int) -> None:
    """As a grandchild in a new session.

    So no Ctrl-C reaches it, and the command has no child to wait for.
    """
    command_pid = os.getpid()
    if child := os.fork():
        with suppress(ChildProcessError):  # our parent may have left SIGCHLD ignored
            os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            _keep_only(listener, log)
            with logs.to_stderr(config.settings.log.format, {}):
                try:
                    trio.run(_serve_while_alive, command_pid, config, listener)
                except Exception as error:
                    log_bug(error, "-")
    finally:
        os._exit(0)


def _keep_only(listener: socket.socket, log: int) -> None:
    """The command's pipes end for their reader only when every holder has let go."""
    os.dup2(log, 2)
    os.closerange(0, 2)
    os.closerange(3, listener.fileno())
    os.closerange(listener.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    logs.fill_standard_descriptors()


async def _serve_while_alive(pid: int, config: Config, listener: socket.socket) -> None:
    service = Service(Gateway(config, Upstreams(os.environ)), [listener])
    logger.info(
        "listening on %s for process %d, as process %d",
        url_of(listener),
        pid,
        os.getpid(),
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(service.run)
        while _is_alive(pid):
            await trio.sleep(_WATCH_SECONDS)
        service.stop(0)
    logger.info("stopped, as process %d has ended", pid)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)  # it changed its user, as sudo does
    return True
