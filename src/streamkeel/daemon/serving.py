"""One process's turn at the listeners."""

import logging
import os
import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import trio

from streamkeel.config.settings import SettingsError
from streamkeel.daemon.access import KeyRule
from streamkeel.daemon.channel import Order
from streamkeel.daemon.listeners import Listener
from streamkeel.daemon.service import Service
from streamkeel.daemon.settings_source import SettingsSource
from streamkeel.daemon.systemd import Notifier
from streamkeel.net.upstreams import Upstreams
from streamkeel.platforms.sockets import is_tcp
from streamkeel.routing.config import Config
from streamkeel.server import tls
from streamkeel.server.gateway import Gateway
from streamkeel.server.listen import url_of

logger = logging.getLogger("streamkeel")


@dataclass
class Start:
    """What is settled at the start, and outlasts a reload."""

    source: SettingsSource
    listeners: Sequence[Listener]
    listen_setting: str | None  # None if the address came from elsewhere
    relay_setting: str | None
    key_rule: KeyRule


class Serving:
    """A service that obeys orders, and keeps the log and systemd informed.

    An order may come twice, as a signal and from the master, and is obeyed once.
    """

    def __init__(
        self,
        start: Start,
        config: Config,
        set_log_format: Callable[[str], None],
        systemd: Notifier,
    ) -> None:
        self._start = start
        self._set_log_format = set_log_format
        self._systemd = systemd
        self._sockets = [listener.socket for listener in start.listeners]
        upstreams = Upstreams(os.environ)
        self._gateway = Gateway(config, upstreams, start.key_rule.owner)
        self._service = Service(self._gateway, self._sockets)
        self._obeyed: set[Order] = set()
        self._may_begin = trio.Event()
        self._feeding = trio.CancelScope()
        self.is_ready = trio.Event()

    async def run(self) -> None:
        """It begins when it is told to, and returns once drained."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._feed_watchdog)
            await self._service.run(self._begin)
            nursery.cancel_scope.cancel()
        if Order.RETIRE in self._obeyed:
            logger.info("process %d has no more replies to finish", os.getpid())

    def obey(self, order: Order) -> None:
        if order is Order.RELOAD:
            return self._reload()
        if order in self._obeyed:
            return
        self._obeyed.add(order)
        self._may_begin.set()
        if order is Order.RETIRE:
            self._retire()
        elif order is Order.STOP:
            self._stop()
        elif order is Order.END:
            self._service.stop(0)

    async def _begin(self) -> None:
        self.is_ready.set()
        await self._may_begin.wait()
        if not self._is_in_office():
            return
        for sock in self._sockets:
            logger.info(_greeting(sock, self._gateway.config))
        self._systemd.ready("serving")

    def _is_in_office(self) -> bool:
        return self._obeyed <= {Order.SERVE}

    async def _feed_watchdog(self) -> None:
        with self._feeding:
            await self._systemd.feed_watchdog()

    def _retire(self) -> None:
        self._feeding.cancel()  # or it would hide that the new process is stuck
        logger.info(
            "process %d finishes its %d open requests",
            os.getpid(),
            self._gateway.open_requests,
        )
        self._service.retire()

    def _stop(self) -> None:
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
        if not self._is_in_office():
            return
        self._systemd.reloading()
        try:
            config = self._read_config()
        except SettingsError as error:
            logger.error("reload failed, so the old settings stay: %s", error)
            self._systemd.ready("serving with the old settings: the last reload failed")
            return
        self._gateway.adopt(config)
        self._set_log_format(config.settings.log.format)
        self._warn_of_new_addresses(config)
        logger.info("reloaded the settings")
        self._systemd.ready("serving")

    def _read_config(self) -> Config:
        config = self._start.source.read_again()
        self._start.key_rule.check(config)
        for sock in self._sockets:
            if isinstance(sock, ssl.SSLSocket) and config.settings.relay.listen:
                tls.load_certificate(sock.context, config.settings.relay, os.environ)
        return config

    def _warn_of_new_addresses(self, config: Config) -> None:
        listen = self._start.listen_setting
        if listen not in (None, config.settings.listen):
            logger.warning(
                "the change of `listen` needs a restart or an upgrade; still on %s",
                listen,
            )
        if config.settings.relay.listen != self._start.relay_setting:
            logger.warning("the change of `relay.listen` needs a restart or an upgrade")


def _greeting(listener: socket.socket, config: Config) -> str:
    if not is_tcp(listener):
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
