"""`streamkeel serve`: the gateway as a daemon, driven by signals."""

import argparse
import logging
import os
import signal
import socket
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from streamkeel.cli.examples import with_example
from streamkeel.config import settings
from streamkeel.config.choice import MODEL_HELP, with_model
from streamkeel.config.settings import RelaySettings, SettingsError
from streamkeel.daemon import failed_start, logs, systemd
from streamkeel.daemon.access import REQUIRE_KEY_HELP, KeyRule
from streamkeel.daemon.service import Service
from streamkeel.net.upstreams import Upstreams
from streamkeel.routing.config import Config
from streamkeel.server import tls
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import bind, host_of, url_of

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
logger = logging.getLogger("streamkeel")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="streamkeel serve",
        description="Run the gateway. SIGHUP reloads the settings; "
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
    inherited: list[socket.socket] = []
    try:
        inherited = systemd.inherited_listeners(os.environ)
        path = settings.file_in_use(arguments.config)
        with with_example("serve", argv):
            config = _config(path, arguments.model)
        listen_setting = None
        if inherited:
            listeners = inherited
        elif arguments.listen:
            listeners = [bind(arguments.listen)]
        else:
            listen_setting = config.settings.listen
            listeners = [bind(listen_setting)]
        hosts = [host_of(listener) for listener in listeners]
        key_rule = KeyRule(hosts, key_required=arguments.require_key)
        key_rule.check(config)
        if config.settings.relay.listen:
            listeners = [*listeners, _relay_listener(config.settings.relay)]
    except SettingsError as error:
        failed_start.report(error, os.environ)
        trio.run(failed_start.turn_away, inherited)
        return 2
    with logs.to_stderr(config.settings.log.format, os.environ) as log:
        daemon = _Daemon(
            config, path, arguments.model, listeners, listen_setting, key_rule, log
        )
        trio.run(daemon.run)
    return 0


def _config(path: Path | None, choice: str | None) -> Config:
    return Config(with_model(settings.load(path), choice, os.environ), os.environ)


def _relay_listener(relay: RelaySettings) -> socket.socket:
    assert relay.listen
    context = tls.server_context()
    tls.load_certificate(context, relay, os.environ)
    return tls.secured(bind(relay.listen), context)


class _Daemon:
    """A service that obeys signals, and keeps systemd informed.

    While it serves, SIGHUP reloads the settings and any other signal starts the drain.
    While it drains, SIGHUP is ignored and any other ends the drain.
    """

    def __init__(
        self,
        config: Config,
        path: Path | None,
        choice: str | None,  # of --model
        listeners: list[socket.socket],
        listen_setting: str | None,  # None if the address came from elsewhere
        key_rule: KeyRule,
        log: logs.LogHandler,
    ) -> None:
        self._path = path
        self._choice = choice
        self._listeners = listeners
        self._listen_setting = listen_setting
        self._relay_address = config.settings.relay.listen
        self._key_rule = key_rule
        self._log = log
        self._gateway = Gateway(config, Upstreams(os.environ), key_rule.owner)
        self._service = Service(self._gateway, listeners)
        self._systemd = systemd.Notifier(os.environ)

    async def run(self) -> None:
        # trio restores this on the way out, where a signal would spoil the exit.
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        with trio.open_signal_receiver(*_SIGNALS) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._obey, signals)
                nursery.start_soon(self._systemd.feed_watchdog)
                for listener in self._listeners:
                    logger.info(_greeting(listener, self._gateway.config))
                self._systemd.ready("serving")
                await self._service.run()
                nursery.cancel_scope.cancel()
        logger.info("stopped")

    async def _obey(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number != signal.SIGHUP:
                self._stop()
            elif not self._service.stopping:
                self._reload()

    def _stop(self) -> None:
        if self._service.stopping:
            self._service.stop(0)
            return
        drain = self._gateway.config.settings.timeouts.drain
        self._systemd.stopping(drain)
        logger.info(
            "stopping: %d open requests have %g s to finish; "
            "a second signal ends them now",
            self._gateway.open_requests,
            drain,
        )
        self._service.stop(drain)

    def _reload(self) -> None:
        self._systemd.reloading()
        try:
            config = self._read_config()
        except SettingsError as error:
            logger.error("reload failed, so the old settings stay: %s", error)
            self._systemd.ready("serving with the old settings: the last reload failed")
            return
        self._gateway.adopt(config)
        self._log.style = config.settings.log.format
        if self._listen_setting not in (None, config.settings.listen):
            logger.warning(
                "the change of `listen` needs a restart; still on %s",
                self._listen_setting,
            )
        if config.settings.relay.listen != self._relay_address:
            logger.warning("the change of `relay.listen` needs a restart")
        logger.info("reloaded the settings")
        self._systemd.ready("serving")

    def _read_config(self) -> Config:
        # Once the default file is in use, its loss is an error, not the defaults.
        path = settings.file_in_use(self._path)
        if path and path.is_fifo():  # a second read would block, or find it empty
            raise SettingsError(f"{path} is a pipe, which cannot be read again")
        config = _config(path, self._choice)
        self._key_rule.check(config)
        for listener in self._listeners:
            if isinstance(listener, ssl.SSLSocket) and config.settings.relay.listen:
                relay = config.settings.relay
                tls.load_certificate(listener.context, relay, os.environ)
        self._path = path
        return config


def _greeting(listener: socket.socket, config: Config) -> str:
    if listener.family == socket.AF_UNIX:
        return f"listening on the Unix socket {listener.getsockname()!r}"
    url = url_of(listener)
    if isinstance(listener, ssl.SSLSocket):
        return f"listening on {url} for the near ends of a relay"
    local = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return (
        f"listening on {url} - set ANTHROPIC_BASE_URL={local}{_key_advice(config)}; "
        f"the status page is {local}/"
    )


def _key_advice(config: Config) -> str:
    if config.passes_credentials:
        if config.client_key:
            return " and send the client key as x-streamkeel-key"
        return ""
    if config.client_key:
        return " and ANTHROPIC_AUTH_TOKEN to the client key"
    return " and ANTHROPIC_AUTH_TOKEN to any word"
