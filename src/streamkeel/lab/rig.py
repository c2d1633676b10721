"""The real gateway between a scripted upstream and a client, in one trio run.

They are joined by socket pairs, which deliver at once, so under `MockClock` an hour
takes milliseconds and every run is the same.
"""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TypeVar

import trio
import trio.testing

from streamkeel.config import settings
from streamkeel.core.failure import Json
from streamkeel.lab import client
from streamkeel.lab.dialects import DialectName
from streamkeel.lab.upstream import Script, ScriptedUpstream
from streamkeel.net.upstreams import Upstreams
from streamkeel.observe.trace import Trace
from streamkeel.platforms import sockets
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway

T = TypeVar("T")
KEY = "scripted-upstream-key"
MODELS = {
    "gemini": "gemini-3.8-flash",
    "anthropic": "claude-opus-5-6",
    "openai": "deepseek-reasoner",
    "responses": "gpt-6.3-astra",
}


def kind_of(dialect: str) -> str:
    """The `kind` of an upstream that speaks it."""
    if dialect == "responses":
        return "openai-responses"
    return dialect


def settings_for(
    url: str,
    dialect: DialectName = "gemini",
    more: str = "",
    *,
    top: str = "",
    model: str = "",
) -> str:
    """One upstream, "up", for every model.

    `top` holds top-level keys. `more` holds keys of the upstream, then other tables.
    """
    return f"""
        {top}
        [[routes]]
        match = "*"
        targets = ["up/{model or MODELS[dialect]}"]
        [upstreams.up]
        kind = "{kind_of(dialect)}"
        base_url = "{url}"
        api_key_env = "UPSTREAM_KEY"
        {more}
    """


def config_for(
    dialect: DialectName,
    more: str = "",
    *,
    model: str = "",
    url: str = "http://localhost",
) -> Config:
    text = settings_for(url, dialect, more, model=model)
    return Config(settings.parse(text), {"UPSTREAM_KEY": KEY})


class Rig:
    """A gateway to send requests to, and the scripted upstream behind it."""

    def __init__(
        self,
        nursery: trio.Nursery,
        config: Config,
        script: Script,
        env: Mapping[str, str],
    ) -> None:
        self.upstream = ScriptedUpstream(script)
        self.gateway = Gateway(config, Upstreams(env, self._dial))
        self.nursery = nursery

    async def _dial(self, host: str, port: int) -> socket.socket:
        """Every address leads to the scripted upstream. The Host header tells which."""
        return self._pair(self.upstream.handle)

    def _pair(
        self, handle: Callable[[socket.socket], Awaitable[None]]
    ) -> socket.socket:
        near, far = sockets.local_pair()
        self.nursery.start_soon(handle, far)
        return near

    def connect(self) -> socket.socket:
        return self._pair(self.gateway.handle)

    async def send(
        self,
        body: Json | bytes,
        headers: dict[str, str] | None = None,
        method: str = "POST",
        path: str = "/v1/messages",
    ) -> client.Seen:
        request = client.request_bytes(body, headers, method, path)
        return await client.exchange(self.connect(), request)

    @property
    def trace(self) -> Trace:
        """Of the request that ended last."""
        return self.gateway.monitor.recent[-1]


@asynccontextmanager
async def open_rig(
    config: Config, script: Script, env: Mapping[str, str] | None = None
) -> AsyncIterator[Rig]:
    """On the way out it waits for every task, so one that leaks shows as a hang."""
    async with trio.open_nursery() as nursery:
        rig = Rig(nursery, config, script, env or {})
        try:
            yield rig
            await trio.testing.wait_all_tasks_blocked(sockets.PAIR_SECONDS)
        finally:
            await rig.gateway.upstreams.close_idle()


def at_once(function: Callable[[], Awaitable[T]]) -> T:
    """Run on the mock clock, which jumps ahead whenever every task waits."""
    clock = trio.testing.MockClock(autojump_threshold=sockets.PAIR_SECONDS)
    return trio.run(function, clock=clock)
