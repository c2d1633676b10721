"""A client, two gateways with a bad link between them, and a scripted provider."""

import itertools
import re
import socket
from contextlib import asynccontextmanager

import trio
import trio.testing

from streamkeel.config import settings
from streamkeel.lab import client
from streamkeel.lab.faulty_link import FaultyLink, Mishap
from streamkeel.lab.rig import KEY, open_rig, settings_for
from streamkeel.lab.upstream import in_turn
from streamkeel.net.upstreams import Upstreams
from streamkeel.routing.config import Config
from streamkeel.server.gateway import Gateway

FAR_KEY = "the-far-ends-key"
NEAR = """
    [upstreams.relay]
    kind = "streamkeel"
    base_url = "http://localhost:1"
    api_key_env = "FAR_KEY"
"""
_KEEPALIVE = re.compile(rb": keepalive\n\n|(\r\n)+|event: (ping|keepalive)\n.*\n\n")
OUTAGE = Mishap(bytes_up=0)


def far_config(dialect, more="", key=FAR_KEY):
    text = settings_for(
        "http://localhost", dialect, more, top='client_key_env = "OURS"'
    )
    return Config(settings.parse(text), {"UPSTREAM_KEY": KEY, "OURS": key})


def in_order(*mishaps):
    """One for each connection. The later ones are sound."""
    return itertools.chain(mishaps, itertools.repeat(Mishap())).__next__


class Pair:
    def __init__(self, rig, mishaps, near_settings, near_key):
        self.rig, self.provider = rig, rig.upstream
        self.link = FaultyLink(self._dial_far, mishaps)
        self.far_is_up = True
        self._far_tasks = []
        env = {"FAR_KEY": near_key, "OLD_KEY": "a-key-that-was-renewed"}
        config = Config(settings.parse(near_settings), env)
        self.near = Gateway(config, Upstreams({}, self._dial_link))

    @property
    def far(self):
        return self.rig.gateway

    def connect(self, handle):
        ours, theirs = socket.socketpair()
        self.rig.nursery.start_soon(handle, theirs)
        return ours

    async def _dial_link(self, host, port):
        if port != 1:  # another upstream of the near end
            return self.connect(self.provider.handle)
        if not self.far_is_up:
            raise ConnectionRefusedError(111, "Connection refused")
        return self.connect(self.link.handle)

    async def _dial_far(self):
        return self.connect(self._handle_far)

    async def _handle_far(self, sock):
        with trio.CancelScope() as scope:
            self._far_tasks.append(scope)
            await self.far.handle(sock)

    async def restart_far(self, down_for=0):
        """As at SIGTERM with no drain."""
        old, self.far_is_up = self.far, False
        for scope in self._far_tasks:
            scope.cancel()
        await trio.sleep(down_for)
        await old.upstreams.close_idle()
        self.rig.gateway = Gateway(old.config, old.upstreams)
        self.far_is_up = True

    def at(self, seconds, action, *arguments):
        async def later():
            await trio.sleep(seconds)
            await action(*arguments)

        self.rig.nursery.start_soon(later)

    async def send(self, body, headers=None, method="POST", path="/v1/messages"):
        request = client.request_bytes(body, headers, method, path)
        return await client.exchange(self.connect(self.near.handle), request)

    async def send_to_far(self, request):
        return await client.exchange(await self._dial_far(), request)

    @property
    def near_trace(self):
        return self.near.monitor.recent[-1]


@asynccontextmanager
async def open_pair(dialect, *plays, mishaps=None, far="", near="", near_key=FAR_KEY):
    async with open_rig(far_config(dialect, far), in_turn(*plays)) as rig:
        pair = Pair(rig, mishaps or in_order(), NEAR + near, near_key)
        yield pair
        await trio.testing.wait_all_tasks_blocked()
        await pair.near.upstreams.close_idle()


def as_the_client_reads_it(seen):
    """All of a response but its keepalives, and the ids that are new in each."""
    body = b"".join(data for _, data in seen.chunks if not _KEEPALIVE.fullmatch(data))
    body = re.sub(rb"[0-9a-f]{20}", b"ID", body)
    body = re.sub(rb'"(created|created_at|completed_at)":\d+', b"TIME", body)
    headers = {**seen.headers, "x-streamkeel-request-id": ""}
    return seen.status, headers, body, seen.complete
