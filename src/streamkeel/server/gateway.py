"""The gateway's paths, and who may use each."""

import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio

from streamkeel.core.failure import Cause, HttpError
from streamkeel.core.frontend import Job
from streamkeel.net import pool
from streamkeel.net.connection import Connection
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.bugs import log_bug
from streamkeel.observe.monitor import Monitor
from streamkeel.observe.page import FILES, Page
from streamkeel.observe.status_line import serve_conversation
from streamkeel.observe.trace import Trace
from streamkeel.protocols.relay.frontend import RELAY
from streamkeel.protocols.relay.names import REPLIES
from streamkeel.routing.config import Config
from streamkeel.routing.health import Health
from streamkeel.server import guard
from streamkeel.server.far_end import FarEnd
from streamkeel.server.frontends import frontend_for
from streamkeel.server.generation import NO_DESCRIPTORS, Generation
from streamkeel.server.model_list import offered_models
from streamkeel.server.owner import Owner
from streamkeel.server.refusal import apologize, refuse

_OF_A_HELD_REPLY = ("POST", "GET", "DELETE")
_KEY_OF_NOBODY = os.urandom(32).hex()


class Endpoint(NamedTuple):
    method: str
    serve: Callable[[Connection, Config], Awaitable[None]]
    needs_key: bool = True
    needs_owner: bool = True  # where there is no key


class Gateway:
    """Admits each connection's request, and hands it to the endpoint for its path.

    With an `owner` and no client key, it answers only that user. A gateway that has
    real upstream keys and a listening socket needs one or the other.
    """

    def __init__(
        self, config: Config, upstreams: Upstreams, owner: Owner | None = None
    ) -> None:
        self.config = config  # a reload replaces it; a request keeps its own
        self.upstreams = upstreams
        self.health = Health()
        self.monitor = Monitor()
        self.page = Page(self.monitor, self.health, lambda: self.config)
        self.generation = Generation(upstreams, self.health, self.monitor)
        self.new_id: Callable[[], str] = lambda: os.urandom(10).hex()
        self.far_end = FarEnd(self.generation, lambda: self.new_id())
        self._owner = owner
        self._clients: set[Connection] = set()
        self._jobs = {
            Job.GENERATE: Endpoint("POST", self._generate),
            Job.COUNT: Endpoint("POST", self._count_tokens),
            Job.LIST_MODELS: Endpoint("GET", self._models),
        }
        self._endpoints = {
            "/healthz": Endpoint("GET", _healthz, needs_key=False, needs_owner=False),
            "/metrics": Endpoint("GET", self._metrics, needs_owner=False),
            "/conversation": Endpoint("GET", partial(serve_conversation, self.monitor)),
            "/events": Endpoint("GET", self.page.events),
            **dict.fromkeys(FILES, Endpoint("GET", self.page.file, needs_key=False)),
        }
        if config.settings.recording:
            self.generation.start_recording()

    @property
    def open_requests(self) -> int:
        return self.generation.budget.requests

    @property
    def has_work(self) -> bool:
        """A relay's upload, or a whole reply on a slow link, is no open request."""
        if self.open_requests:
            return True
        owed = (client for client in self._clients if client.is_owed)
        return not all(map(self.far_end.is_replaced, owed))

    def adopt(self, config: Config) -> None:
        """New settings. What was learnt of an upstream holds unless it has changed."""
        config.succeed(self.config)
        for name, old in self.config.providers.items():
            new = config.providers.get(name)
            if new is None or new.settings != old.settings:
                self.monitor.conditions.forget(name)
        self.config = config
        self.far_end.connections.close_all()  # the certificate may be a new one

    async def tend(self) -> None:
        """Let go of what has long been idle, until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.upstreams.tend)
            nursery.start_soon(self.far_end.replies.sweep_forever)

    async def handle(self, sock: socket.socket) -> None:
        """Serve one connection and close it. No error in it reaches the caller."""
        client = Connection(sock)
        self._clients.add(client)
        try:
            await self._serve(client)
            while await self.far_end.connections.has_more(client):
                pool.forget_losses()
                await self._serve(client)
        except OSError as error:  # the client left, unless we could not open a file
            if error.errno in NO_DESCRIPTORS:
                apologize(client, 503, "the gateway is out of file descriptors")
        except Exception as error:
            log_bug(error, "-")
            apologize(client, 500, Cause.BUG.phrase)
        except trio.Cancelled:
            if client.method:
                apologize(client, 503, Cause.SHUTDOWN.phrase)
            raise
        finally:
            self.far_end.connections.forget(client)
            await self._close(client)

    async def _serve(self, client: Connection) -> None:
        try:
            await client.read_head()
            config = self.config
            await self._admit(client, config).serve(client, config)
        except HttpError as error:
            refuse(client, error)

    async def _close(self, client: Connection) -> None:
        try:
            await client.close()
        except Exception as error:
            log_bug(error, "-")
        finally:
            self._clients.remove(client)
            if self.generation.recorder:
                await self.generation.recorder.finish(client)

    def _admit(self, client: Connection, config: Config) -> Endpoint:
        try:
            return self._endpoint(client, config)
        except HttpError as error:
            if _asks_for_a_reply(client):  # a wrong key gets its log line too
                trace = Trace(self.new_id(), trio.current_time())
                trace.outcome, trace.status = "refused", error.status
                self.monitor.closed(trace)
            raise

    def _endpoint(self, client: Connection, config: Config) -> Endpoint:
        self._check_for_loop(client)
        endpoint, key = self._endpoints.get(client.path), _key_for(client, config)
        if client.path != "/healthz":  # a load balancer's probe names any host
            guard.check_origin(client, key)
        if endpoint is None or endpoint.needs_key:
            guard.check_key(client, key)
        if endpoint is None or endpoint.needs_owner:
            self._check_owner(client, key)
        if client.path.startswith(REPLIES) and client.method in _OF_A_HELD_REPLY:
            return Endpoint(client.method, self._held_reply)
        if endpoint is None:
            endpoint = self._jobs[_job_of(client)]
        method = "GET" if client.method == "HEAD" else client.method
        if method != endpoint.method:
            error = HttpError(405, f"streamkeel: {client.path} takes {endpoint.method}")
            error.headers.append((b"allow", endpoint.method.encode()))
            raise error
        return endpoint

    def _check_for_loop(self, client: Connection) -> None:
        for name, value in client.headers:
            if name == b"via" and self.upstreams.via in value:
                advice = "correct the upstream's base_url"
                raise HttpError(508, f"streamkeel: {Cause.LOOP.phrase}; {advice}")

    def _check_owner(self, client: Connection, key: str | None) -> None:
        if self._owner is not None and key is None:
            self._owner.check(client)

    async def _generate(self, client: Connection, config: Config) -> None:
        frontend = frontend_for(client)
        await self.generation.answer(frontend, client, config, self.new_id())

    async def _count_tokens(self, client: Connection, config: Config) -> None:
        frontend = frontend_for(client)
        await self.generation.count(frontend, client, config)

    async def _models(self, client: Connection, config: Config) -> None:
        models = await offered_models(config, self.upstreams, client.headers)
        client.respond(200, frontend_for(client).word_models(client.path, models), [])

    async def _held_reply(self, client: Connection, config: Config) -> None:
        await self.far_end.serve(client, config, _key_for(client, config))

    async def _metrics(self, client: Connection, config: Config) -> None:
        from streamkeel.observe import metrics

        now, held = trio.current_time(), self.generation.budget.bytes
        body = metrics.render(self.monitor, self.health, config.providers, now, held)
        client.respond(200, body, [], metrics.CONTENT_TYPE)


async def _healthz(client: Connection, config: Config) -> None:
    client.respond(200, b'{"status":"ok"}', [])


def _key_for(client: Connection, config: Config) -> str | None:
    """The key that the request must carry. The relay's opens only the relay's paths."""
    relay_key = config.relay_key
    if relay_key and frontend_for(client) is RELAY:
        with suppress(HttpError):
            guard.check_key(client, relay_key)
            return relay_key
    if client.is_secure and config.client_key is None:
        return _KEY_OF_NOBODY  # whoever comes by TLS may be anywhere
    return config.client_key


def _job_of(client: Connection) -> Job:
    job = frontend_for(client).job(client.path)
    if job is None:
        raise _not_found(client.path)
    return job


def _asks_for_a_reply(client: Connection) -> bool:
    if client.path.startswith(REPLIES):
        return client.method == "POST"
    try:
        return _job_of(client) is Job.GENERATE
    except HttpError:
        return False


def _not_found(path: str) -> HttpError:
    problem = f"streamkeel: there is nothing at {path[:200]}"
    if path.startswith("/v1/v1/"):  # not a 404, whose text Claude Code hides
        return HttpError(400, f"{problem}; the base URL must not end in /v1")
    return HttpError(404, problem)
