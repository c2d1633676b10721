"""`streamkeel serve`: the gateway as a daemon, driven by signals."""

import argparse
import os
import socket
from functools import partial
from pathlib import Path

import msgspec
import trio

from streamkeel.cli.examples import with_example
from streamkeel.config import settings
from streamkeel.config.choice import MODEL_HELP
from streamkeel.config.settings import RelaySettings, SettingsError
from streamkeel.daemon import channel, failed_start, logs, roles, systemd
from streamkeel.daemon.access import REQUIRE_KEY_HELP, KeyRule
from streamkeel.daemon.channel import ControlChannel, Handover, WorkerReport
from streamkeel.daemon.listeners import FROM_SYSTEMD, Inheritance, Listener, adopt
from streamkeel.daemon.master import Master
from streamkeel.daemon.serving import Serving, Start
from streamkeel.daemon.settings_source import SettingsSource
from streamkeel.routing.config import Config
from streamkeel.server import tls
from streamkeel.server.listen import host_of

_BAD_SETTINGS = 2


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="streamkeel serve",
        description="Run the gateway. SIGHUP reloads the settings; "
        "SIGUSR2 upgrades to what is installed now, and cuts no reply; "
        "SIGTERM lets replies finish, then exits.",
    )
    parser.add_argument("--model", metavar="PROVIDER[/MODEL]", help=MODEL_HELP)
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help=settings.CONFIG_HELP
    )
    parser.add_argument(
        "--listen", metavar="HOST:PORT", help="instead of `listen` in the settings"
    )
    parser.add_argument("--require-key", action="store_true", help=REQUIRE_KEY_HELP)
    arguments = parser.parse_args(argv)

    logs.fill_standard_descriptors()
    if given := os.environ.pop(channel.VARIABLE, None):
        return _as_worker(arguments, argv, msgspec.json.decode(given, type=Handover))
    return _as_master(arguments, argv)


def _as_master(arguments: argparse.Namespace, argv: list[str]) -> int:
    activated: list[socket.socket] = []
    try:
        activated = systemd.inherited_listeners(os.environ)
        inheritance = Inheritance(Listener(FROM_SYSTEMD, sock) for sock in activated)
        start, config = _start(arguments, argv, inheritance)
    except SettingsError as error:
        failed_start.report(error, os.environ)
        trio.run(failed_start.turn_away, activated)
        return _BAD_SETTINGS
    notifier = systemd.Notifier(os.environ)
    with logs.to_stderr(config.settings.log.format, os.environ) as log:
        own = Serving(start, config, partial(setattr, log, "style"), notifier)
        master = Master(own, start.listeners, start.source, log, notifier)
        del own, config  # which the master lets go when it has retired
        trio.run(roles.be_master, master)
    return master.exit_status


def _as_worker(arguments: argparse.Namespace, argv: list[str], given: Handover) -> int:
    master = ControlChannel(socket.socket(fileno=given.channel))
    if given.settings_file:
        arguments.config = Path(os.fsdecode(given.settings_file))
    try:
        start, config = _start(arguments, argv, Inheritance(adopt(given.listeners)))
    except SettingsError as error:
        master.send(WorkerReport.FAILED, [failed_start.explain(error, os.environ)])
        return _BAD_SETTINGS
    notifier = systemd.Notifier(os.environ, partial(master.send, WorkerReport.NOTIFY))
    with logs.to_stderr(config.settings.log.format, os.environ) as log:

        def set_log_format(name: str) -> None:
            log.style = name
            master.send(WorkerReport.LOG_FORMAT, [name])

        set_log_format(log.style)
        serving = Serving(start, config, set_log_format, notifier)
        trio.run(roles.be_worker, serving, start.listeners, master)
    return 0


def _start(
    arguments: argparse.Namespace, argv: list[str], inheritance: Inheritance
) -> tuple[Start, Config]:
    source = SettingsSource(arguments.config, arguments.model)
    with with_example("serve", argv):
        config = source.read()
    listen_setting = None
    listeners = inheritance.take_all(FROM_SYSTEMD)
    if not listeners:
        if not arguments.listen:
            listen_setting = config.settings.listen
        address = listen_setting or arguments.listen
        listeners = [inheritance.take_or_bind("listen", address)]
    hosts = [host_of(listener.socket) for listener in listeners]
    key_rule = KeyRule(hosts, key_required=arguments.require_key)
    key_rule.check(config)
    relay = config.settings.relay
    if relay.listen:
        listeners.append(_relay_listener(relay, inheritance))
    inheritance.close_the_rest()
    return Start(source, listeners, listen_setting, relay.listen, key_rule), config


def _relay_listener(relay: RelaySettings, inheritance: Inheritance) -> Listener:
    assert relay.listen
    context = tls.server_context()
    tls.load_certificate(context, relay, os.environ)
    name, sock = inheritance.take_or_bind("relay.listen", relay.listen)
    return Listener(name, tls.secured(sock, context))
